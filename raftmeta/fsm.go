package raftmeta

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// fsm applies the log to the image. Raft calls it from one goroutine.
type fsm struct {
	node   *Node
	images *image.Feed
	// configIndex is that of the last change of members applied from the log.
	configIndex atomic.Uint64
	// halted is set by a command that could not be applied. Going on past it
	// would make this node's metadata differ from the others'.
	halted   error
	restored uint64
}

// Apply returns nil or an error.
func (f *fsm) Apply(entry *raft.Log) any {
	defer f.node.advanced.fire()
	if f.halted != nil {
		return f.halted
	}
	next, err := f.images.Current().Apply(entry.Index, entry.Term, entry.Data)
	f.node.memo.noteCommitted(position{entry.Index, entry.Term})
	switch {
	case err == nil:
		f.images.Publish(next)
	case errors.Is(err, image.ErrStale):
		// A command is decided on an image that holds only committed entries, so every node has applied those.
		if command, _ := image.DecodeCommand(entry.Data); command.Base > next.Index() {
			f.halted = fmt.Errorf("%w: entry %d builds on entry %d, which this node has not applied", errDiverged, entry.Index, command.Base)
			f.node.stopForGood(f.halted)
		}
	default:
		f.halted = err
		f.node.fail(err)
	}
	return err
}

func (f *fsm) StoreConfiguration(index uint64, configuration raft.Configuration) {
	f.node.memo.noteVoters(countVoters(membersOf(configuration)))
	f.configIndex.Store(index)
	f.node.advanced.fire()
	f.node.changed.fire()
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	return snapshot{f.images.Current()}, f.halted
}

func (f *fsm) Restore(source io.ReadCloser) error {
	img, err := image.ReadSnapshot(source)
	if errors.Is(err, image.ErrUnknownFormat) {
		f.halted = err
		f.node.fail(err)
	}
	if err != nil {
		return err
	}
	if img.Index() == f.restored && f.restored > 0 {
		f.node.log.Warn().Uint64("index", f.restored).
			Msg("the same metadata snapshot was installed again; if this goes on, empty this node's data directory")
	}
	f.restored = img.Index()
	f.images.Publish(img)
	f.node.changed.fire()
	return nil
}

type snapshot struct{ image *image.Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error { return s.image.WriteSnapshot(sink) }
func (snapshot) Release()                               {}
