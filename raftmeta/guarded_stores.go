package raftmeta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// Keys of the stable store. The first three are Raft's own.
const (
	keyTerm          = "CurrentTerm"
	keyVoteTerm      = "LastVoteTerm"
	keyVoteCandidate = "LastVoteCand"
	keyVote          = "Vote"
	keyIdentity      = "Identity"
)

const (
	// After stalledWrite a leader asks another voter to take over.
	stalledWrite = 2 * time.Second
	// After slowWrite a leader stops its heartbeats, so that another takes over.
	slowWrite = 5 * time.Second
	// After hungWrite the node gives up.
	hungWrite = time.Minute
)

// guardedStores stands between Raft and its stores. It makes a vote and a
// bootstrap one write each, where Raft makes two that a crash could part, and
// it stops the node when a write fails or hangs.
type guardedStores struct {
	Stores
	fail     func(error)
	appended func()

	// Only Raft's main goroutine uses these.
	term      uint64
	candidate []byte

	last     atomic.Uint64 // the index last written; 0 only if the node has no history
	voteTerm atomic.Uint64 // of the last vote cast
	slow     atomic.Int32  // writes under way for longer than slowWrite
	stalls   atomic.Int32  // writes under way for longer than stalledWrite
	broken   atomic.Pointer[error]
}

func guard(stores Stores, fail func(error), appended func()) (*guardedStores, error) {
	g := &guardedStores{Stores: stores, fail: fail, appended: appended}
	last, logErr := stores.LastIndex()
	snapshots, snapshotErr := stores.List()
	term, termErr := optional(stores.GetUint64([]byte(keyTerm)))
	vote, voteErr := optional(stores.Get([]byte(keyVote)))
	if err := errors.Join(logErr, snapshotErr, termErr, voteErr); err != nil {
		return nil, fmt.Errorf("read the metadata store: %w", err)
	}
	if len(snapshots) > 0 {
		last, term = max(last, snapshots[0].Index), max(term, snapshots[0].Term)
	}
	g.last.Store(last)
	g.term = max(term, min(last, 1))
	if len(vote) >= 8 {
		g.voteTerm.Store(binary.BigEndian.Uint64(vote))
		g.candidate = vote[8:]
	}
	return g, nil
}

func optional[T any](value T, err error) (T, error) {
	if errors.Is(err, errKeyNotFound) {
		return value, nil
	}
	return value, err
}

// write never retries: after a failed fsync the next one can succeed with the data gone.
func (g *guardedStores) write(do func() error) error {
	if err := g.broken.Load(); err != nil {
		return *err
	}
	done := make(chan struct{})
	watchdog := time.AfterFunc(stalledWrite, func() { g.watch(done) })
	err := do()
	watchdog.Stop()
	close(done)
	if err != nil {
		err = fmt.Errorf("write the metadata log: %w", err)
		g.broken.Store(&err)
		g.fail(err)
	}
	return err
}

// stalled reports whether a write has been under way for so long that a controller had better make way.
func (g *guardedStores) stalled() bool {
	return g.stalls.Load() > 0
}

// watch follows a write that has stalled until it is done, and stops the node if it never is.
func (g *guardedStores) watch(done <-chan struct{}) {
	g.stalls.Add(1)
	defer g.stalls.Add(-1)
	if endsWithin(done, slowWrite-stalledWrite) {
		return
	}

	g.slow.Add(1)
	defer g.slow.Add(-1)
	if !endsWithin(done, hungWrite-slowWrite) {
		g.fail(fmt.Errorf("a write to the metadata log has hung for %v", hungWrite))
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
func (g *guardedStores) stopOnDamage(err error) error {
	if errors.Is(err, errDamaged) {
		g.fail(fmt.Errorf("the stored metadata %w", err))
	}
	return err
}

func (g *guardedStores) GetLog(index uint64, log *raft.Log) error {
	return g.stopOnDamage(g.Stores.GetLog(index, log))
}

func (g *guardedStores) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := g.Stores.Open(id)
	return meta, state, g.stopOnDamage(err)
}

func (g *guardedStores) StoreLog(log *raft.Log) error { return g.StoreLogs([]*raft.Log{log}) }

func (g *guardedStores) StoreLogs(logs []*raft.Log) error {
	if err := g.write(func() error { return g.Stores.StoreLogs(logs) }); err != nil {
		return err
	}
	g.last.Store(logs[len(logs)-1].Index)
	g.appended()
	return nil
}

func (g *guardedStores) DeleteRange(first, last uint64) error {
	return g.write(func() error { return g.Stores.DeleteRange(first, last) })
}

func (g *guardedStores) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyTerm:
		return g.term, nil
	case keyVoteTerm:
		return g.voteTerm.Load(), nil
	}
	return g.Stores.GetUint64(key)
}

func (g *guardedStores) SetUint64(key []byte, value uint64) error {
	store := func() error { return g.Stores.SetUint64(key, value) }
	switch string(key) {
	case keyTerm:
		// Term 1 is the bootstrap's, and any log implies it.
		if value != g.term && value > 1 {
			_ = g.write(store) // Raft would panic; the failure has already silenced the node
		}
		g.term = value
		return nil
	case keyVoteTerm:
		g.voteTerm.Store(value) // stored with the candidate, who comes next
		return nil
	}
	return g.write(store)
}

func (g *guardedStores) Get(key []byte) ([]byte, error) {
	if string(key) == keyVoteCandidate {
		return g.candidate, nil
	}
	return g.Stores.Get(key)
}

func (g *guardedStores) Set(key, value []byte) error {
	if string(key) == keyVoteCandidate {
		g.candidate = value
		key, value = []byte(keyVote), append(binary.BigEndian.AppendUint64(nil, g.voteTerm.Load()), value...)
	}
	return g.write(func() error { return g.Stores.Set(key, value) })
}
