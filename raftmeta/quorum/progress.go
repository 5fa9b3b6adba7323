package quorum

import (
	"encoding/json"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// progress is what a node remembers beyond Raft's own state. It is stored as JSON, so the field names are a format.
//
// All of it only ever rises, and Raft is safe without it. So it is stored without a sync: with an earlier version, the node
// merely notices fewer old copies.
type progress struct {
	// Committed is the last entry that this node has known to be committed. Raft forgets that at every start.
	Committed rpc.Position
	// MostVoters is the largest number of voters that the quorum has had.
	MostVoters int
	// Peers says how far each other member has got, by node ID. Only voters are told.
	Peers map[int32]peer.Progress
}

// progressKeeper holds the progress in memory, and signals each change.
type progressKeeper struct {
	changed notify.Signal

	mu      sync.Mutex
	current progress // Its map is replaced and never written to, so a copy can be read without the lock.
}

func (k *progressKeeper) get() progress {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.current
}

func (k *progressKeeper) update(change func(*progress)) {
	k.mu.Lock()
	change(&k.current)
	k.mu.Unlock()
	k.changed.Fire()
}

// noteCommitted ignores the earlier entries that Raft replays after a start.
func (k *progressKeeper) noteCommitted(entry rpc.Position) {
	k.update(func(p *progress) {
		if entry.Index > p.Committed.Index {
			p.Committed = entry
		}
	})
}

func (k *progressKeeper) noteVoters(configuration raft.Configuration) {
	voters := len(votersAmong(MembersOf(configuration)))
	k.update(func(p *progress) { p.MostVoters = max(p.MostVoters, voters) })
}

// Committed returns the last entry that this node has known to be committed, in this run or an earlier one.
func (q *Quorum) Committed() rpc.Position { return q.progress.get().Committed }

// PeerProgress returns how far a node has told this one that it has got. It is zero if the node has not said.
func (q *Quorum) PeerProgress(nodeID int32) peer.Progress { return q.progress.get().Peers[nodeID] }

// NotePeerProgress records a node's report, and forgets the other nodes that are no longer members.
func (q *Quorum) NotePeerProgress(nodeID int32, reported peer.Progress) {
	members := q.Members()
	q.progress.update(func(p *progress) {
		// Reports may overtake each other. Only a node with a new disk starts again from less.
		if old := p.Peers[nodeID]; old.DirectoryID == reported.DirectoryID {
			reported.Term = max(reported.Term, old.Term)
			reported.Index = max(reported.Index, old.Index)
		}

		peers := map[int32]peer.Progress{}
		for _, member := range members {
			if known, ok := p.Peers[member.NodeID]; ok {
				peers[member.NodeID] = known
			}
		}
		peers[nodeID] = reported
		p.Peers = peers
	})
}

// loadProgress runs before Raft starts. The newest snapshot makes up for some of a record that is old or lost.
func (q *Quorum) loadProgress() error {
	var stored progress
	data, err := q.cfg.Stores.LoadProgress()
	if err == nil && data != nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		q.cfg.Log.Warn().Err(err).
			Msg("cannot read raft/" + raftstore.ProgressFile + ", so this node has forgotten how far the others had got")
		stored = progress{}
	}
	q.progress.current = stored
	return q.noteNewestSnapshot()
}

// noteNewestSnapshot takes in what the entries that a snapshot replaces would have told this node.
func (q *Quorum) noteNewestSnapshot() error {
	snapshots, err := q.cfg.Stores.List()
	if len(snapshots) > 0 {
		q.progress.noteCommitted(rpc.Position{Index: snapshots[0].Index, Term: snapshots[0].Term})
		q.progress.noteVoters(snapshots[0].Configuration)
	}
	return err
}

// SaveProgress stores the progress after each change until the node stops, and then once more. Changes that come during a
// write share the next one.
func (q *Quorum) SaveProgress() {
	failing := false
	for {
		changed := q.progress.changed.Next()
		stopped := q.ctx.Err() != nil

		data, err := json.Marshal(q.progress.get())
		if err == nil {
			err = q.cfg.Stores.SaveProgress(data)
		}
		if err != nil && !failing {
			q.cfg.Log.Warn().Err(err).Msg("cannot write raft/" + raftstore.ProgressFile)
		}
		failing = err != nil

		if stopped {
			return
		}
		select {
		case <-changed:
		case <-q.ctx.Done():
		}
	}
}
