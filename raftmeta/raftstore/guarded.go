package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// A write that takes too long is answered in three steps.
const (
	// After stalledWrite a leader asks another voter to take over.
	stalledWrite = 2 * time.Second
	// After SlowWrite a leader stops its heartbeats, so that another takes over.
	SlowWrite = 5 * time.Second
	// After HungWrite the node gives up.
	HungWrite = time.Minute
)

// Guarded stands between Raft and its stores. It stops the node when a write fails or hangs, or a read meets damage.
//
// It also makes a vote and a bootstrap one write each. Raft makes two, and a crash between them would leave a vote for
// the wrong candidate, or a term without a log on which no cluster can be founded.
type Guarded struct {
	Stores
	fail     func(error)
	appended func()

	// Only Raft's main goroutine uses these.
	term      uint64
	candidate []byte

	lastStored atomic.Uint64
	voteTerm   atomic.Uint64
	stalls     atomic.Int32          // It counts the writes that have been under way for longer than stalledWrite.
	slow       atomic.Int32          // It counts those under way for longer than SlowWrite.
	broken     atomic.Pointer[error] // It is the error of the write that failed, if one has.
}

// Guard wraps the stores. It calls fail to stop the node, and appended after each append to the log.
func Guard(stores Stores, fail func(error), appended func()) (*Guarded, error) {
	last, logErr := stores.LastIndex()
	snapshots, snapshotErr := stores.List()
	term, termErr := ignoreNotFound(stores.GetUint64([]byte(keyTerm)))
	vote, voteErr := Lookup(stores, keyVote)
	if err := errors.Join(logErr, snapshotErr, termErr, voteErr); err != nil {
		return nil, fmt.Errorf("read the metadata store: %w", err)
	}
	if len(snapshots) > 0 {
		last = max(last, snapshots[0].Index)
		term = max(term, snapshots[0].Term)
	}

	g := &Guarded{Stores: stores, fail: fail, appended: appended}
	g.lastStored.Store(last)
	g.term = max(term, min(last, 1)) // Term 1 is never stored, since any log implies it.
	if len(vote) >= 8 {
		g.voteTerm.Store(binary.BigEndian.Uint64(vote))
		g.candidate = vote[8:]
	}
	return g, nil
}

// LastStored returns the index that was last written, without reading the store. It is 0 only if the node has no history.
func (g *Guarded) LastStored() uint64 { return g.lastStored.Load() }

// VoteTerm returns the term of the last vote that this node has cast.
func (g *Guarded) VoteTerm() uint64 { return g.voteTerm.Load() }

// Stalled reports whether a write has been under way for so long that a controller had better make way.
func (g *Guarded) Stalled() bool { return g.stalls.Load() > 0 }

// Slow reports whether a write has been under way for longer than SlowWrite.
func (g *Guarded) Slow() bool { return g.slow.Load() > 0 }

// write runs one write under a timer. It never retries, because after a failed fsync the next one can succeed with the
// data gone.
func (g *Guarded) write(do func() error) error {
	if err := g.broken.Load(); err != nil {
		return *err
	}

	done := make(chan struct{})
	timer := time.AfterFunc(stalledWrite, func() { g.watch(done) })
	err := do()
	timer.Stop()
	close(done)

	if err != nil {
		err = fmt.Errorf("write the metadata log: %w", err)
		g.broken.Store(&err)
		g.fail(err)
	}
	return err
}

// watch follows a write that has stalled until it is done, and stops the node if it never is.
func (g *Guarded) watch(done <-chan struct{}) {
	g.stalls.Add(1)
	defer g.stalls.Add(-1)
	if endsWithin(done, SlowWrite-stalledWrite) {
		return
	}

	g.slow.Add(1)
	defer g.slow.Add(-1)
	if !endsWithin(done, HungWrite-SlowWrite) {
		g.fail(fmt.Errorf("a write to the metadata log has hung for %v", HungWrite))
	}
}

// endsWithin counts short waits, so that a process that was suspended is not taken for a hung disk.
func endsWithin(done <-chan struct{}, limit time.Duration) bool {
	for range limit / time.Second {
		select {
		case <-done:
			return true
		case <-time.After(time.Second):
		}
	}
	return false
}

// stopOnDamage ends the node, where Raft would only retry. The next start repairs the damage, or says how to.
func (g *Guarded) stopOnDamage(err error) error {
	if errors.Is(err, ErrDamaged) {
		g.fail(fmt.Errorf("the stored metadata %w", err))
	}
	return err
}

// GetLog implements raft.LogStore.
func (g *Guarded) GetLog(index uint64, log *raft.Log) error {
	return g.stopOnDamage(g.Stores.GetLog(index, log))
}

// Open implements raft.SnapshotStore.
func (g *Guarded) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := g.Stores.Open(id)
	return meta, state, g.stopOnDamage(err)
}

// StoreLog implements raft.LogStore.
func (g *Guarded) StoreLog(log *raft.Log) error { return g.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore.
func (g *Guarded) StoreLogs(logs []*raft.Log) error {
	if err := g.write(func() error { return g.Stores.StoreLogs(logs) }); err != nil {
		return err
	}
	g.lastStored.Store(logs[len(logs)-1].Index)
	g.appended()
	return nil
}

// DeleteRange implements raft.LogStore.
func (g *Guarded) DeleteRange(first, last uint64) error {
	return g.write(func() error { return g.Stores.DeleteRange(first, last) })
}

// GetUint64 implements raft.StableStore. The two terms come from memory, since neither is always stored under its key.
func (g *Guarded) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyTerm:
		return g.term, nil
	case keyVoteTerm:
		return g.voteTerm.Load(), nil
	}
	return g.Stores.GetUint64(key)
}

// SetUint64 implements raft.StableStore.
func (g *Guarded) SetUint64(key []byte, value uint64) error {
	store := func() error { return g.Stores.SetUint64(key, value) }
	switch string(key) {
	case keyTerm:
		// Term 1 is the bootstrap's, and any log implies it.
		if value != g.term && value > 1 {
			_ = g.write(store) // Raft would panic on an error, and the failure has already silenced the node.
		}
		g.term = value
		return nil
	case keyVoteTerm:
		g.voteTerm.Store(value) // It is stored with the candidate, whom Raft sets next.
		return nil
	}
	return g.write(store)
}

// Get implements raft.StableStore.
func (g *Guarded) Get(key []byte) ([]byte, error) {
	if string(key) == keyVoteCandidate {
		return g.candidate, nil
	}
	return g.Stores.Get(key)
}

// Set implements raft.StableStore. A candidate is stored in one value with the term of the vote.
func (g *Guarded) Set(key, value []byte) error {
	if string(key) == keyVoteCandidate {
		g.candidate = value
		key = []byte(keyVote)
		value = append(binary.BigEndian.AppendUint64(nil, g.voteTerm.Load()), value...)
	}
	return g.write(func() error { return g.Stores.Set(key, value) })
}
