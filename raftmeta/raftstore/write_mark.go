package raftstore

import (
	"encoding/binary"
	"path/filepath"
)

// markFile lies outside Raft's directory, so that an old copy of that directory does not bring an old mark along.
const markFile = "metadata-mark"

// writeMark counts the writes that raft.db is known to have made durable. It is stored after each, and before the write
// is acknowledged. So raft.db has gone back if it holds fewer: it is an old copy, or bolt has passed over a damaged
// meta page and opened the transaction before.
type writeMark struct {
	writes   uint64
	identity string // It is the KeyIdentity of the store that is counted, and is empty until that has one.
}

func markPath(dir string) string { return filepath.Join(filepath.Dir(dir), markFile) }

func (m writeMark) encode() []byte {
	return append(binary.BigEndian.AppendUint64(nil, m.writes), m.identity...)
}

// readMark returns a zero mark if there is none.
func readMark(dir string) (writeMark, error) {
	payload, err := readRecordFile(markPath(dir))
	if err != nil || payload == nil {
		return writeMark{}, err
	}
	if len(payload) < 8 {
		return writeMark{}, errBadRecord
	}
	return writeMark{binary.BigEndian.Uint64(payload), string(payload[8:])}, nil
}

// check fails if the store is older than the mark.
func (m writeMark) check(store writeMark) error {
	// Only a rejoin changes an identity. The node checks later in its start that the store has the right one.
	otherStore := m.identity != "" && store.identity != "" && m.identity != store.identity
	if otherStore || store.writes >= m.writes {
		return nil
	}
	return Damagef("%s has gone back from write %d to write %d, so it is an old copy or has lost its newest transaction",
		boltFile, m.writes, store.writes)
}
