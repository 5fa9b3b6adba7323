package raftstore

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"go.etcd.io/bbolt"
)

// These are the buckets of raft.db, as hashicorp/raft-boltdb names them.
const (
	logsBucket   = "logs"
	valuesBucket = "conf"
)

// sealSize is that of the three numbers in an encoded seal.
const sealSize = 24

// seal is stored with every transaction of raft.db, because bolt has no checksum for its data.
type seal struct {
	// writes counts the transactions, and goes on counting when the file is rewritten.
	writes uint64
	// txID is bolt's number for the transaction. If the file has a later one, a release that knows no seals has
	// written to it since, and the digest does not apply.
	txID uint64
	// digest is the sum of the checksums of all other keys and values, so a write can update it without reading them.
	digest uint64
}

func (s seal) encode() []byte {
	var payload []byte
	for _, n := range []uint64{s.writes, s.txID, s.digest} {
		payload = binary.BigEndian.AppendUint64(payload, n)
	}
	return encodeRecord(payload)
}

// readSeal returns a zero seal if the file has none.
func readSeal(tx *bbolt.Tx) (seal, error) {
	values := tx.Bucket([]byte(valuesBucket))
	if values == nil {
		return seal{}, nil
	}
	stored := values.Get([]byte(keySeal))
	if stored == nil {
		return seal{}, nil
	}
	payload, err := decodeRecord(stored)
	if err != nil || len(payload) != sealSize {
		return seal{}, Damagef("the seal of %s has a wrong checksum", boltFile)
	}
	return seal{
		writes: binary.BigEndian.Uint64(payload),
		txID:   binary.BigEndian.Uint64(payload[8:]),
		digest: binary.BigEndian.Uint64(payload[16:]),
	}, nil
}

// pairDigest is the checksum of one key and its value. A value may end in its own CRC-32C, and the CRC-32C of such a value
// is the same whatever it holds, so another polynomial is used here.
func pairDigest(key, value []byte) uint64 {
	return uint64(crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value))
}

// digestOf computes the digest from the whole file. It also looks each key up, because only a lookup depends on
// the keys in the inner pages.
func digestOf(tx *bbolt.Tx) (digest uint64, err error) {
	err = tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		known := string(name) == logsBucket || string(name) == valuesBucket
		if bucket == nil || !known {
			return Damagef("%s has an unknown bucket", boltFile)
		}
		return bucket.ForEach(func(key, value []byte) error {
			if value == nil || !bytes.Equal(bucket.Get(key), value) {
				return Damagef("the keys of %s are out of order", boltFile)
			}
			if string(key) != keySeal { // The seal cannot cover itself, and has a checksum of its own.
				digest += pairDigest(key, value)
			}
			return nil
		})
	})
	return digest, err
}

// verifySeal checks the whole file against its seal, and returns a seal whose digest is that of the file.
func verifySeal(tx *bbolt.Tx) (seal, error) {
	stored, err := readSeal(tx)
	if err != nil {
		return stored, err
	}
	digest, err := digestOf(tx)
	if err != nil {
		return stored, err
	}

	sealApplies := stored != seal{} && stored.txID == uint64(tx.ID())
	if sealApplies && digest != stored.digest {
		return stored, Damagef("the content of %s has a wrong checksum", boltFile)
	}
	stored.digest = digest
	return stored, nil
}

// sealedTx is a transaction that keeps the digest up to date.
type sealedTx struct {
	*bbolt.Tx
	seal seal
}

// put sets a key, and replaces its old value's share of the digest by the new one's.
func (tx *sealedTx) put(bucket string, key, value []byte) error {
	b := tx.Bucket([]byte(bucket))
	if old := b.Get(key); old != nil {
		tx.seal.digest -= pairDigest(key, old)
	}
	tx.seal.digest += pairDigest(key, value)
	return b.Put(key, value)
}

// delete removes a key that exists, and its share of the digest.
func (tx *sealedTx) delete(bucket string, key []byte) error {
	b := tx.Bucket([]byte(bucket))
	tx.seal.digest -= pairDigest(key, b.Get(key))
	return b.Delete(key)
}

// storeSeal writes the seal under the transaction's number. It also makes the buckets of a new file.
func storeSeal(tx *bbolt.Tx, s seal) error {
	if _, err := tx.CreateBucketIfNotExists([]byte(logsBucket)); err != nil {
		return err
	}
	values, err := tx.CreateBucketIfNotExists([]byte(valuesBucket))
	if err != nil {
		return err
	}
	s.txID = uint64(tx.ID())
	return values.Put([]byte(keySeal), s.encode())
}
