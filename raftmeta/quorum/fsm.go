package quorum

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// ErrDiverged says that this node has committed an entry which its cluster does not have, or lacks one that it has.
var ErrDiverged = errors.New("this node's metadata log has diverged from its cluster's")

// fsm is Raft's state machine: it applies each committed entry to the image. Raft calls it from one goroutine.
type fsm struct {
	quorum *Quorum
	// configIndex is the index of the last change of members that was applied from the log.
	configIndex atomic.Uint64
	// halted is set by a command that could not be applied. Going on past it would make this node's metadata differ from
	// the others'.
	halted error
	// restoredIndex is that of the last snapshot that was installed.
	restoredIndex uint64
}

// Apply implements raft.FSM. It returns nil or an error.
func (f *fsm) Apply(entry *raft.Log) any {
	cfg := &f.quorum.cfg
	defer cfg.Advanced.Fire()
	if f.halted != nil {
		return f.halted
	}

	next, err := cfg.Images.Current().Apply(entry.Index, entry.Term, entry.Data)
	f.quorum.progress.noteCommitted(rpc.Position{Index: entry.Index, Term: entry.Term})
	switch {
	case err == nil:
		cfg.Images.Publish(next)
	case errors.Is(err, image.ErrStale):
		// Every node alike skips a command that was decided on an older image. But one that was decided on a newer image
		// than this node's shows that the others have applied an entry which this node has not.
		if command, _ := image.DecodeCommand(entry.Data); command.Base > next.Index() {
			f.halted = fmt.Errorf("%w: entry %d builds on entry %d, which this node has not applied",
				ErrDiverged, entry.Index, command.Base)
			cfg.StopForGood(f.halted)
		}
	default:
		f.halted = err
		cfg.Fail(err)
	}
	return err
}

// StoreConfiguration implements raft.ConfigurationStore. It is told of each committed change of members.
func (f *fsm) StoreConfiguration(index uint64, configuration raft.Configuration) {
	f.quorum.progress.noteVoters(configuration)
	f.configIndex.Store(index)
	f.quorum.cfg.Advanced.Fire()
	f.quorum.cfg.Changed.Fire()
}

// Snapshot implements raft.FSM. An image never changes, so it can be written out while later entries are applied.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	return snapshot{f.quorum.cfg.Images.Current()}, f.halted
}

// Restore implements raft.FSM.
func (f *fsm) Restore(source io.ReadCloser) error {
	cfg := &f.quorum.cfg
	img, err := image.ReadSnapshot(source)
	if errors.Is(err, image.ErrUnknownFormat) {
		// Any other error may pass with another snapshot, but this one needs a newer release.
		f.halted = err
		cfg.Fail(err)
	}
	if err != nil {
		return err
	}

	if img.Index() == f.restoredIndex && f.restoredIndex > 0 {
		cfg.Log.Warn().Uint64("index", f.restoredIndex).
			Msg("the same metadata snapshot was installed again; if this goes on, empty this node's data directory")
	}

	// Raft has stored the snapshot by now, and does not call StoreConfiguration for the changes of members within it.
	if err := f.quorum.noteNewestSnapshot(); err != nil {
		return err
	}
	f.restoredIndex = img.Index()
	cfg.Images.Publish(img)
	cfg.Changed.Fire()
	return nil
}

type snapshot struct{ image *image.Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error { return s.image.WriteSnapshot(sink) }
func (snapshot) Release()                               {}
