package raftmeta

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	boltFile = "raft.db"
	// The file is rewritten once free pages take up more than half of it, and at least minFreeToShrink bytes.
	minFreeToShrink = 4 << 20
	rewriteTxBytes  = 8 << 20
)

// errKeyNotFound has the text by which Raft knows it.
var errKeyNotFound = errors.New("not found")

// boltStore keeps Raft's log and votes in raft.db, laid out as by hashicorp/raft-boltdb. It adds a seal, a checksum for
// each entry and a mark outside the file, all of which that library ignores.
type boltStore struct {
	dir     string
	log     zerolog.Logger
	db      atomic.Pointer[bbolt.DB] // replaced when the file is rewritten
	mark    *recordFile              // nil if the store is read-only
	writing chan struct{}            // held for each write
}

func openBolt(path string, options bbolt.Options) (db *bbolt.DB, err error) {
	options.Timeout = time.Second // without one a second process would wait for the lock for ever
	err = catchDamage(func() error {
		db, err = bbolt.Open(path, 0o600, &options)
		return err
	})
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) || errors.Is(err, bolterrors.ErrVersionMismatch) {
		return nil, damage("%s: %v", boltFile, err)
	}
	return db, err
}

// readBoltStore opens the file for reading. It checks only that reading will come to an end.
func readBoltStore(dir string) (*boltStore, error) {
	path := filepath.Join(dir, boltFile)
	if info, err := os.Stat(path); err == nil && info.Size() < 2*minPageSize {
		return nil, errCutShort() // It lacks one of the two meta pages with which every bolt file begins.
	}
	db, err := openBolt(path, bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	b := &boltStore{dir: dir, writing: make(chan struct{}, 1)}
	b.db.Store(db)
	if err := b.view(checkPages); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return b, nil
}

// verify fails if the file is not what was last written.
func (b *boltStore) verify(mark writeMark) error {
	return b.view(func(tx *bbolt.Tx) error {
		s, err := verifySeal(tx)
		if err != nil {
			return err
		}
		return mark.check(markOf(tx, s))
	})
}

func markOf(tx *bbolt.Tx, s seal) writeMark {
	mark := writeMark{writes: s.writes}
	if values := tx.Bucket([]byte(valuesBucket)); values != nil {
		mark.identity = string(values.Get([]byte(keyIdentity)))
	}
	return mark
}

// openBoltStore checks the file and then rewrites it. That gives its free pages back, and leaves behind any damage to
// what no checksum covers, such as the list of those pages.
func openBoltStore(dir string, log zerolog.Logger) (*boltStore, error) {
	mark, err := readMark(dir)
	if errors.Is(err, errBadRecord) {
		log.Warn().Str("file", markPath(dir)).Msg("the file is damaged, so this start cannot tell whether the metadata has gone back")
	} else if err != nil {
		return nil, err
	}
	b, err := readBoltStore(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && mark.writes > 0:
		return nil, damage("%s is missing", boltFile)
	case errors.Is(err, fs.ErrNotExist):
		return createBoltStore(dir, log, 0, nil)
	case err != nil:
		return nil, err
	}
	b.log = log
	err = b.verify(mark)
	if err == nil {
		err = b.openForWriting()
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *boltStore) openForWriting() error {
	if err := b.shrink(); err != nil {
		return err
	}
	if old := b.db.Load(); old.IsReadOnly() { // there was no room for a copy
		if err := old.Close(); err != nil {
			return err
		}
		db, err := openBolt(filepath.Join(b.dir, boltFile), bbolt.Options{})
		if err != nil {
			return err
		}
		b.db.Store(db)
	}
	return b.openMark()
}

func (b *boltStore) openMark() (err error) {
	b.mark, err = openRecordFile(markPath(b.dir))
	return err
}

// createBoltStore replaces raft.db by a file that holds only the given values, and counts its writes on from a number.
func createBoltStore(dir string, log zerolog.Logger, writes uint64, values map[string][]byte) (*boltStore, error) {
	b := &boltStore{dir: dir, log: log, writing: make(chan struct{}, 1)}
	db, err := b.build(func(db *bbolt.DB) error {
		return db.Update(func(tx *bbolt.Tx) error {
			sealed := &sealedTx{Tx: tx, seal: seal{writes: writes}}
			err := storeSeal(tx, sealed.seal)
			for key, value := range values {
				err = errors.Join(err, sealed.put(valuesBucket, []byte(key), value))
			}
			return errors.Join(err, storeSeal(tx, sealed.seal))
		})
	})
	if err != nil {
		return nil, err
	}
	b.db.Store(db)
	if err := errors.Join(syncDir(dir), syncDir(filepath.Dir(dir)), b.openMark()); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// build fills a file under another name and renames it to raft.db, because bolt cannot open one whose first write was
// torn. The caller syncs the directory. After an error raft.db is as it was.
func (b *boltStore) build(fill func(*bbolt.DB) error) (*bbolt.DB, error) {
	path := filepath.Join(b.dir, boltFile)
	temporary := path + ".new"
	if err := os.RemoveAll(temporary); err != nil {
		return nil, err
	}
	db, err := openBolt(temporary, bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(temporary))
	}
	err = fill(db)
	if err == nil {
		err = db.Sync()
	}
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close(), os.RemoveAll(temporary))
	}
	db.NoSync, db.NoGrowSync = false, false
	return db, nil
}

// shrink replaces the file by a copy without free pages. If no copy can be written, the old file stays in use.
func (b *boltStore) shrink() error {
	old := b.db.Load()
	db, err := b.build(func(db *bbolt.DB) error {
		var s seal
		err := b.view(func(tx *bbolt.Tx) (err error) {
			s, err = verifySeal(tx)
			return err
		})
		if err != nil {
			return err
		}
		if err := catchDamage(func() error { return bbolt.Compact(db, old, rewriteTxBytes) }); err != nil {
			return err
		}
		return db.Update(func(tx *bbolt.Tx) error { return storeSeal(tx, s) })
	})
	if errors.Is(err, errDamaged) {
		return err
	}
	if err != nil {
		b.log.Warn().Err(err).Msg("could not rewrite " + boltFile + " without its free pages")
		return nil
	}
	b.db.Store(db)
	return errors.Join(syncDir(b.dir), old.Close())
}

// Close closes the files.
func (b *boltStore) Close() error {
	err := b.db.Load().Close()
	if b.mark != nil {
		err = errors.Join(err, b.mark.Close())
	}
	return err
}

func (b *boltStore) view(read func(*bbolt.Tx) error) error {
	for {
		db := b.db.Load()
		err := catchDamage(func() error { return db.View(read) })
		if replaced := errors.Is(err, bolterrors.ErrDatabaseNotOpen) && db != b.db.Load(); !replaced {
			return err
		}
	}
}

func (b *boltStore) update(change func(*sealedTx) error) error {
	b.writing <- struct{}{}
	defer func() { <-b.writing }()
	var mark writeMark
	err := b.db.Load().Update(func(tx *bbolt.Tx) error {
		s, err := readSeal(tx)
		if err == nil && s.txID != uint64(tx.ID()-1) { // an earlier release wrote last, and the start could not rewrite the file
			s.digest, err = digestOf(tx)
		}
		if err != nil {
			return err
		}
		s.writes++
		sealed := &sealedTx{Tx: tx, seal: s}
		if err := change(sealed); err != nil {
			return err
		}
		mark = markOf(tx, s)
		return storeSeal(tx, sealed.seal)
	})
	if err != nil {
		return err
	}
	return b.mark.write(mark.encode())
}

func indexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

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
			return damage("entry %d of %s has a wrong checksum", index, boltFile)
		}
		return nil
	})
}

// encodeEntry puts a CRC-32C after the MessagePack, so that damage while the node runs is not sent to its followers.
func encodeEntry(entry *raft.Log) ([]byte, error) {
	var data []byte
	handle := &codec.MsgpackHandle{BasicHandle: codec.BasicHandle{TimeNotBuiltin: true}}
	if err := codec.NewEncoderBytes(&data, handle).Encode(entry); err != nil {
		return nil, err
	}
	return binary.BigEndian.AppendUint32(data, crc32c(data)), nil
}

// decodeEntry also takes an entry with no checksum, as level 1 allows.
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

func (b *boltStore) maybeShrink() error {
	b.writing <- struct{}{}
	defer func() { <-b.writing }()
	var size int64
	err := b.view(func(tx *bbolt.Tx) error {
		size = tx.Size()
		return nil
	})
	if free := int64(b.db.Load().Stats().FreeAlloc); err != nil || free < max(minFreeToShrink, size/2) {
		return err
	}
	return b.shrink()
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
		return 0, damage("the value %s of %s has %d bytes", key, boltFile, len(value))
	}
	return binary.BigEndian.Uint64(value), nil
}
