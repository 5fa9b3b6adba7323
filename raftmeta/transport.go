package raftmeta

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/protocol/peer"
)

const (
	raftRPCTimeout = 10 * time.Second
	raftPoolSize   = 2 // one connection for entries, one for heartbeats
)

var errSlowDisk = errors.New("the metadata log's disk is stalled")

// transport is Raft's own, on the peer port. It embeds the concrete type,
// because Raft turns pre-vote off for a transport that lacks its methods.
type transport struct {
	*raft.NetworkTransport
	node    *Node
	inbound *peer.Queue
	ready   chan struct{} // closed once node.raft is set
	rpcs    chan raft.RPC

	mu        sync.Mutex
	term      uint64
	followers map[raft.ServerID]progress // in that term
}

// progress is what a leader knows of a follower.
type progress struct {
	match, commit uint64
	contact       time.Time // when the last request that it answered was sent
	caughtUp      time.Time
}

func newTransport(n *Node, log hclog.Logger) *transport {
	t := &transport{node: n, inbound: peer.NewQueue(opaqueAddr(n.self.id())), ready: make(chan struct{}), rpcs: make(chan raft.RPC)}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: streamLayer{t.inbound, n}, Logger: log, Timeout: raftRPCTimeout, MaxPool: raftPoolSize,
		MaxRPCsInFlight: 1, // no pipeline: the controller has one entry in flight anyway
	})
	n.wg.Go(t.relay)
	return t
}

// SetHeartbeatHandler turns the heartbeat fast path off. It changes the term
// from a network goroutine, which lets a deposed leader write entries in its
// successor's term.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// Consumer gives Raft what relay passes on.
func (t *transport) Consumer() <-chan raft.RPC { return t.rpcs }

// relay hands the other nodes' requests to Raft, until the node closes.
func (t *transport) relay() {
	n := t.node
	select {
	case <-t.ready:
	case <-n.ctx.Done():
		return
	}
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			if err := n.checkHistory(rpc.Command); err != nil {
				n.stopForGood(err)
				return
			}
			n.ignoreMembership(rpc.Command)
			if req, ok := rpc.Command.(*raft.AppendEntriesRequest); ok {
				dropApplied(req, n.raft.AppliedIndex())
			}
			select {
			case t.rpcs <- rpc:
			case <-n.ctx.Done():
				return
			}
		case <-n.ctx.Done():
			return
		}
	}
}

// dropApplied spares Raft the comparison of entries that are committed, and so
// the same on every leader. It looks for them in its log alone, and would refuse
// for ever to overwrite an entry that directly follows a snapshot.
func dropApplied(req *raft.AppendEntriesRequest, applied uint64) {
	if req.PrevLogEntry > applied {
		return
	}
	count := uint64(len(req.Entries))
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+count) // what follows here may be stale
	req.Entries = req.Entries[min(applied-req.PrevLogEntry, count):]
	req.PrevLogEntry, req.PrevLogTerm = 0, 0
}

// AppendEntries retries for as long as the request is wanted. Raft's own
// retries back off to ten seconds, which a restarted node would have to wait out.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	<-t.ready
	if isHeartbeat(req) {
		return t.send(id, target, req, resp)
	}
	t.holdIfIdle(id, req)
	var retry backoff
	for {
		changed := t.node.changed.next()
		err := t.send(id, target, req, resp)
		if err == nil || !t.wanted(id, req.Term) || !retry.wait(t.node.ctx, changed) {
			return err
		}
	}
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

func (t *transport) wanted(id raft.ServerID, term uint64) bool {
	return t.node.leads(term) && slices.ContainsFunc(t.node.members(), func(m member) bool { return m.id() == id })
}

// holdIfIdle delays a request that tells the follower nothing new until there
// is news. Raft sends one every commitTimeout, which would keep an idle cluster busy.
func (t *transport) holdIfIdle(id raft.ServerID, req *raft.AppendEntriesRequest) {
	n := t.node
	advanced := n.advanced.next()
	p := t.progress(id, req.Term)
	if len(req.Entries) == 0 && p.match == n.stores.LastStored() && p.commit == n.raft.CommitIndex() {
		pause(n.ctx, advanced, raftTimeout)
	}
}

func (t *transport) send(id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	if t.node.stores.Slow() {
		return errSlowDisk // heartbeats need no disk, so they would keep a useless leader in office
	}
	sent := time.Now()
	if err := t.NetworkTransport.AppendEntries(id, target, req, resp); err != nil || resp.Term > req.Term {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if req.Term < t.term {
		return nil
	} else if req.Term > t.term {
		t.term, t.followers = req.Term, map[raft.ServerID]progress{}
	}
	p := t.followers[id]
	if sent.After(p.contact) {
		p.contact = sent
	}
	if resp.Success && !isHeartbeat(req) {
		p.match, p.commit = req.PrevLogEntry+uint64(len(req.Entries)), req.LeaderCommitIndex
	}
	if p.match >= t.node.stores.LastStored() {
		p.caughtUp = sent
	}
	t.followers[id] = p
	return nil
}

func (t *transport) progress(id raft.ServerID, term uint64) progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term != t.term {
		return progress{}
	}
	return t.followers[id]
}

// sinceQuorum returns how long ago a majority last took this node for the leader of that term.
func (t *transport) sinceQuorum(term uint64) time.Duration {
	var ages []time.Duration
	for _, voter := range t.node.voters() {
		if voter == t.node.self {
			ages = append(ages, 0)
		} else {
			ages = append(ages, time.Since(t.progress(voter.id(), term).contact))
		}
	}
	slices.Sort(ages)
	return ages[len(ages)/2]
}

// InstallSnapshot first waits for the follower to be there, since its data cannot be sent twice.
func (t *transport) InstallSnapshot(id raft.ServerID, target raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	n := t.node
	follower, _ := parseServer(id)
	for {
		changed := n.changed.next()
		if n.peers.link(follower).up || !t.wanted(id, req.Term) || !pause(n.ctx, changed, maxBackoff) {
			return t.NetworkTransport.InstallSnapshot(id, target, req, resp, data)
		}
	}
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestVote(id, target, req, resp) })
}

func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, target, req, resp) })
}

// pastStaleConns repeats a call that Raft makes only once, until it has used up
// any pooled connections from before the peer's last restart.
func pastStaleConns(call func() error) (err error) {
	for range raftPoolSize + 1 {
		if err = call(); err == nil {
			break
		}
	}
	return err
}

// streamLayer gives Raft the connections of its channel.
type streamLayer struct {
	*peer.Queue
	node *Node
}

func (s streamLayer) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	n := s.node
	to, ok := parseServer(address)
	if !ok {
		return nil, fmt.Errorf("%q is not the name of a server", address)
	}
	if to == n.self { // see succeed
		ours, theirs := net.Pipe()
		s.Offer(n.ctx, n.peers.track(n.identity(), theirs))
		return n.peers.track(n.identity(), ours), nil
	}
	conn, answered, err := n.peers.dial(n.ctx, to, n.peers.resolve(to), peer.Raft)
	if err != nil {
		return nil, err
	}
	return n.peers.track(answered, conn), nil
}
