package raftstore

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// indexKey is big-endian, so that bolt keeps the entries in the order of the log.
func indexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// edgeIndex returns the index at one end of the log, or 0 if the log is empty.
func (b *boltStore) edgeIndex(edge func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = b.view(func(tx *bbolt.Tx) error {
		if key, _ := edge(tx.Bucket([]byte(logsBucket)).Cursor()); key != nil {
			index = binary.BigEndian.Uint64(key)
		}
		return nil
	})
	return index, err
}

// FirstIndex implements raft.LogStore.
func (b *boltStore) FirstIndex() (uint64, error) { return b.edgeIndex((*bbolt.Cursor).First) }

// LastIndex implements raft.LogStore.
func (b *boltStore) LastIndex() (uint64, error) { return b.edgeIndex((*bbolt.Cursor).Last) }

// GetLog implements raft.LogStore.
func (b *boltStore) GetLog(index uint64, entry *raft.Log) error {
	return b.view(func(tx *bbolt.Tx) error {
		stored := tx.Bucket([]byte(logsBucket)).Get(indexKey(index))
		if stored == nil {
			return raft.ErrLogNotFound
		}
		if err := decodeEntry(stored, entry); err != nil || entry.Index != index {
			return Damagef("entry %d of %s has a wrong checksum", index, boltFile)
		}
		return nil
	})
}

// encodeEntry puts a CRC-32C after the MessagePack, so that damage while the node runs is not sent to its followers.
func encodeEntry(entry *raft.Log) ([]byte, error) {
	var data []byte
	handle := new(codec.MsgpackHandle)
	handle.TimeNotBuiltin = true
	if err := codec.NewEncoderBytes(&data, handle).Encode(entry); err != nil {
		return nil, err
	}
	return binary.BigEndian.AppendUint32(data, crc32c(data)), nil
}

// decodeEntry also takes an entry with no checksum, since the first release writes none.
func decodeEntry(stored []byte, entry *raft.Log) error {
	rest := bytes.NewBuffer(stored)
	if err := codec.NewDecoder(rest, &codec.MsgpackHandle{}).Decode(entry); err != nil {
		return err
	}
	encoded := stored[:len(stored)-rest.Len()]
	if rest.Len() > 0 && !bytes.Equal(rest.Bytes(), binary.BigEndian.AppendUint32(nil, crc32c(encoded))) {
		return errBadRecord
	}
	return nil
}

// StoreLog implements raft.LogStore.
func (b *boltStore) StoreLog(entry *raft.Log) error { return b.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (b *boltStore) StoreLogs(entries []*raft.Log) error {
	return b.update(func(tx *sealedTx) error {
		for _, entry := range entries {
			data, err := encodeEntry(entry)
			if err != nil {
				return fmt.Errorf("encode entry %d: %w", entry.Index, err)
			}
			if err := tx.put(logsBucket, indexKey(entry.Index), data); err != nil {
				return err
			}
		}
		return nil
	})
}

// DeleteRange implements raft.LogStore.
func (b *boltStore) DeleteRange(first, last uint64) error {
	err := b.update(func(tx *sealedTx) error {
		// The keys are collected first, because a deletion under a cursor makes it skip a key.
		var keys [][]byte
		cursor := tx.Bucket([]byte(logsBucket)).Cursor()
		for key, _ := cursor.Seek(indexKey(first)); key != nil && binary.BigEndian.Uint64(key) <= last; key, _ = cursor.Next() {
			keys = append(keys, key)
		}
		for _, key := range keys {
			if err := tx.delete(logsBucket, key); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return b.maybeShrink()
}

// Set implements raft.StableStore.
func (b *boltStore) Set(key, value []byte) error {
	return b.update(func(tx *sealedTx) error { return tx.put(valuesBucket, key, append([]byte{}, value...)) })
}

// Get implements raft.StableStore.
func (b *boltStore) Get(key []byte) (value []byte, err error) {
	err = b.view(func(tx *bbolt.Tx) error {
		value = bytes.Clone(tx.Bucket([]byte(valuesBucket)).Get(key))
		if value == nil {
			return errKeyNotFound
		}
		return nil
	})
	return value, err
}

// SetUint64 implements raft.StableStore.
func (b *boltStore) SetUint64(key []byte, value uint64) error {
	return b.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 implements raft.StableStore.
func (b *boltStore) GetUint64(key []byte) (uint64, error) {
	value, err := b.Get(key)
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, Damagef("the value %s of %s has %d bytes", key, boltFile, len(value))
	}
	return binary.BigEndian.Uint64(value), nil
}
