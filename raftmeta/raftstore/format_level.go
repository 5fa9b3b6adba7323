package raftstore

import (
	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// WithFormatLevel has the data directory's format level raised before Raft stores anything of a higher one. An earlier
// release therefore refuses the directory when it opens it, and not halfway through a start.
func WithFormatLevel(stores Stores, raise func(format.Level) error) Stores {
	return formatStores{stores, raise}
}

type formatStores struct {
	Stores
	raise func(format.Level) error
}

// raiseFor raises the level to that of an encoded command or snapshot. A level that this build does not know is left to
// the state machine, which stops the node on it.
func (s formatStores) raiseFor(encoded []byte) error {
	if level := image.EncodedLevel(encoded); level.Known() {
		return s.raise(level)
	}
	return nil
}

func (s formatStores) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

func (s formatStores) StoreLogs(logs []*raft.Log) error {
	for _, log := range logs {
		if log.Type != raft.LogCommand {
			continue
		}
		if err := s.raiseFor(log.Data); err != nil {
			return err
		}
	}
	return s.Stores.StoreLogs(logs)
}

func (s formatStores) Create(
	version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.Stores.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		return nil, err
	}
	return &formatSink{SnapshotSink: sink, stores: s}, nil
}

// formatSink keeps a snapshot's first bytes, which name its level. A snapshot counts only once it is closed.
type formatSink struct {
	raft.SnapshotSink
	stores formatStores
	head   []byte
}

func (s *formatSink) Write(p []byte) (int, error) {
	s.head = append(s.head, p[:min(len(p), image.EnvelopeSize-len(s.head))]...)
	return s.SnapshotSink.Write(p)
}

func (s *formatSink) Close() error {
	if err := s.stores.raiseFor(s.head); err != nil {
		_ = s.Cancel()
		return err
	}
	return s.SnapshotSink.Close()
}
