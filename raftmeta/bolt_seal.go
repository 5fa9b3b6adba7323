package raftmeta

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// The buckets of raft.db, as hashicorp/raft-boltdb names them.
const (
	logsBucket   = "logs"
	valuesBucket = "conf"
)

const (
	keySeal  = "Seal"
	sealSize = 24
)

// errDamaged marks stored metadata that is not what was written last.
var errDamaged = errors.New("is damaged")

// seal is stored with every transaction of raft.db, because bolt has no checksum for its data.
type seal struct {
	writes uint64 // counts the transactions, and goes on counting when the file is rewritten
	// txID is bolt's number for the transaction. If the file has a later one, a release that knows no seals has
	// written to it since, and the digest does not apply.
	txID   uint64
	digest uint64 // the sum of the checksums of all other keys and values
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
		return seal{}, damage("the seal of %s has a wrong checksum", boltFile)
	}
	return seal{binary.BigEndian.Uint64(payload), binary.BigEndian.Uint64(payload[8:]), binary.BigEndian.Uint64(payload[16:])}, nil
}

func damage(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errDamaged, fmt.Sprintf(format, args...))
}

// pairDigest uses another polynomial than a value's own CRC-32C, which would cancel out.
func pairDigest(key, value []byte) uint64 {
	return uint64(crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value))
}

// digestOf reads the whole file. It also looks each key up, which follows the inner pages that a cursor passes over.
func digestOf(tx *bbolt.Tx) (digest uint64, err error) {
	err = tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
		if bucket == nil || string(name) != logsBucket && string(name) != valuesBucket {
			return damage("%s has an unknown bucket", boltFile)
		}
		return bucket.ForEach(func(key, value []byte) error {
			if value == nil || !bytes.Equal(bucket.Get(key), value) {
				return damage("the keys of %s are out of order", boltFile)
			}
			if string(key) != keySeal {
				digest += pairDigest(key, value)
			}
			return nil
		})
	})
	return digest, err
}

// The layout of a bolt page, from bolt's internal/common/page.go. Numbers are in the machine's byte order.
const (
	minPageSize       = 4096
	pageHeaderSize    = 16
	pageFlagsAt       = 8
	pageCountAt       = 10
	pageOverflowAt    = 12 // It counts the further pages that a large node runs on into.
	branchPageFlag    = 1
	branchElementSize = 16
	branchChildAt     = 8
)

// checkPages makes sure that bolt can follow every page that is in use. It must come before any other read, because bolt
// trusts its file: a page past the end makes it fault, and a cycle makes a cursor run until memory is exhausted.
func checkPages(tx *bbolt.Tx) error {
	file, err := os.Open(tx.DB().Path())
	if err != nil {
		return err
	}
	defer file.Close()

	// The root bucket lists the others, so it has to be sound before they can be found.
	if err := checkIsTree(tx, file, uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error { return checkIsTree(tx, file, uint64(bucket.Root())) })
}

// checkIsTree fails if a page below root is reached twice, or is not wholly in the file. Bolt does not show a page's
// children, so they are read from the file.
func checkIsTree(tx *bbolt.Tx, file *os.File, root uint64) error {
	if root == 0 {
		return nil // A small bucket is stored inline, and has no page.
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	page := make([]byte, tx.DB().Info().PageSize)
	pagesAllocated := uint64(tx.Size()) / uint64(len(page))
	pagesInFile := uint64(info.Size()) / uint64(len(page))

	seen := map[uint64]bool{}
	for pending := []uint64{root}; len(pending) > 0; pending = pending[1:] {
		id := pending[0]
		if seen[id] || id >= pagesAllocated {
			return damage("the pages of %s do not form a tree", boltFile)
		}
		seen[id] = true

		if id >= pagesInFile {
			return errCutShort()
		}
		if _, err := file.ReadAt(page, int64(id)*int64(len(page))); err != nil {
			return err
		}
		if id+uint64(binary.NativeEndian.Uint32(page[pageOverflowAt:])) >= pagesInFile {
			return errCutShort()
		}
		pending = append(pending, childrenOf(page)...)
	}
	return nil
}

// childrenOf returns the pages that a branch page points to. A leaf has none.
func childrenOf(page []byte) (children []uint64) {
	if binary.NativeEndian.Uint16(page[pageFlagsAt:])&branchPageFlag == 0 {
		return nil
	}
	count := min(int(binary.NativeEndian.Uint16(page[pageCountAt:])), (len(page)-pageHeaderSize)/branchElementSize)
	for i := range count {
		children = append(children, binary.NativeEndian.Uint64(page[pageHeaderSize+i*branchElementSize+branchChildAt:]))
	}
	return children
}

func errCutShort() error { return damage("%s is cut short", boltFile) }

// verifySeal checks the whole file against its seal, and returns a seal whose digest is that of the file.
func verifySeal(tx *bbolt.Tx) (seal, error) {
	s, err := readSeal(tx)
	if err != nil {
		return s, err
	}
	digest, err := digestOf(tx)
	if err != nil {
		return s, err
	}
	sealed := s != seal{} && s.txID == uint64(tx.ID())
	if sealed && digest != s.digest {
		return s, damage("the content of %s has a wrong checksum", boltFile)
	}
	s.digest = digest
	return s, nil
}

// catchDamage turns a panic into an error. Bolt maps its file and trusts it, so a bad one makes it panic or fault.
func catchDamage(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case runtime.Error: // Its own text, such as that of a nil pointer, would read like a bug in the broker.
			err = damage("a page of %s is missing or malformed", boltFile)
		default:
			err = damage("%v", cause)
		}
	}()
	return read()
}

// sealedTx is a transaction that keeps the digest up to date.
type sealedTx struct {
	*bbolt.Tx
	seal seal
}

func (tx *sealedTx) put(bucket string, key, value []byte) error {
	b := tx.Bucket([]byte(bucket))
	if old := b.Get(key); old != nil {
		tx.seal.digest -= pairDigest(key, old)
	}
	tx.seal.digest += pairDigest(key, value)
	return b.Put(key, value)
}

func (tx *sealedTx) delete(bucket string, key []byte) error {
	b := tx.Bucket([]byte(bucket))
	tx.seal.digest -= pairDigest(key, b.Get(key))
	return b.Delete(key)
}

// storeSeal also makes the buckets of a new file.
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
