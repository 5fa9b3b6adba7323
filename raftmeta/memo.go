package raftmeta

import (
	"encoding/json"
	"maps"
	"sync"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

// memo is what a node remembers beyond Raft's own state. All of it only ever rises, and Raft is safe without it, so it
// is stored without a sync: an earlier version merely notices less.
type memo struct {
	// Committed is the last entry that this node has known to be committed. Raft forgets that at every start.
	Committed position
	// MostVoters is the largest number of voters that the quorum has had.
	MostVoters int
	// Peers says how far each other member has got, by node ID. Only voters are told.
	Peers map[int32]peer.Progress
}

// position is an index of the log, and a term.
type position struct{ Index, Term uint64 }

// memoKeeper holds the memo, and has it stored after each change.
type memoKeeper struct {
	changed signal

	mu   sync.Mutex
	memo memo // its map is replaced, never written to
}

func (k *memoKeeper) get() memo {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.memo
}

func (k *memoKeeper) edit(change func(*memo)) {
	k.mu.Lock()
	change(&k.memo)
	k.mu.Unlock()
	k.changed.fire()
}

func (k *memoKeeper) noteCommitted(p position) {
	k.edit(func(m *memo) {
		if p.Index > m.Committed.Index {
			m.Committed = p
		}
	})
}

func (k *memoKeeper) noteVoters(count int) {
	k.edit(func(m *memo) { m.MostVoters = max(m.MostVoters, count) })
}

// notePeer also forgets the nodes that are no longer wanted.
func (k *memoKeeper) notePeer(id int32, p peer.Progress, wanted func(id int32) bool) {
	k.edit(func(m *memo) {
		if old := m.Peers[id]; old.DirectoryID == p.DirectoryID {
			p.Term, p.Index = max(p.Term, old.Term), max(p.Index, old.Index)
		}
		peers := map[int32]peer.Progress{}
		maps.Copy(peers, m.Peers)
		peers[id] = p
		maps.DeleteFunc(peers, func(id int32, _ peer.Progress) bool { return !wanted(id) })
		m.Peers = peers
	})
}

// loadMemo runs before Raft starts.
func (n *Node) loadMemo() error {
	var stored memo
	data, err := n.stores.LoadProgress()
	if err == nil && data != nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		n.log.Warn().Err(err).Msg("cannot read raft/" + raftstore.ProgressFile + ", so this node has forgotten how far the others had got")
		stored = memo{}
	}
	n.memo.memo = stored
	snapshots, err := n.stores.List()
	if len(snapshots) > 0 {
		n.memo.noteCommitted(position{snapshots[0].Index, snapshots[0].Term})
		n.memo.noteVoters(countVoters(membersOf(snapshots[0].Configuration)))
	}
	return err
}

// storeMemo runs until the node stops, and then stores the memo once more.
func (n *Node) storeMemo() {
	for failing := false; ; {
		changed, stopped := n.memo.changed.next(), n.ctx.Err() != nil
		data, err := json.Marshal(n.memo.get())
		if err == nil {
			err = n.stores.SaveProgress(data)
		}
		if err != nil && !failing {
			n.log.Warn().Err(err).Msg("cannot write raft/" + raftstore.ProgressFile)
		}
		failing = err != nil
		if stopped {
			return
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		}
	}
}
