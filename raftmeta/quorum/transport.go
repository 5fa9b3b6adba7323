package quorum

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

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	raftRPCTimeout = 10 * time.Second
	// raftPoolSize keeps one connection to each follower for entries, and one for heartbeats.
	raftPoolSize = 2
)

var errSlowDisk = errors.New("the metadata log's disk is stalled")

// transport is Raft's own, on the peer port. It also records what each follower has answered, which Raft does not show.
// It embeds the concrete type, because Raft turns pre-vote off for a transport that lacks that type's methods.
type transport struct {
	*raft.NetworkTransport
	quorum  *Quorum
	inbound *peer.Queue
	ready   chan struct{} // It is closed once quorum.raft is set.
	checked chan raft.RPC // ServeRaft passes the other nodes' requests on through it.

	mu        sync.Mutex // It guards the fields below.
	term      uint64     // It is the latest term in which this node has led.
	followers map[raft.ServerID]followerState
}

// followerState is what a leader knows of a follower, from the answers in one term.
type followerState struct {
	matchIndex  uint64 // The follower's log equals the leader's up to here.
	commitIndex uint64 // The follower has been told that the log is committed up to here.
	// lastContact is when the last request that it answered was sent. The time of the answer would overstate how lately
	// the follower took this node for its leader.
	lastContact  time.Time
	lastCaughtUp time.Time
}

func newTransport(q *Quorum, logger hclog.Logger) *transport {
	t := &transport{quorum: q, inbound: peer.NewQueue(nameAddr(q.self.Name())), ready: make(chan struct{}), checked: make(chan raft.RPC)}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: streamLayer{t.inbound, q}, Logger: logger, Timeout: raftRPCTimeout, MaxPool: raftPoolSize,
		MaxRPCsInFlight: 1, // A pipeline would gain nothing, since the controller has one entry in flight.
	})
	return t
}

// SetHeartbeatHandler turns Raft's fast path for heartbeats off. That path changes the term from a network goroutine, which
// lets a deposed leader write entries in its successor's term (TestDeposedLeaderKeepsItsTermUntilItsLoopRuns).
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// Consumer gives Raft the requests that ServeRaft has checked.
func (t *transport) Consumer() <-chan raft.RPC { return t.checked }

// AppendEntries retries for as long as this node leads and the follower is a member. Raft's own retries back off to ten
// seconds, which a restarted node would have to wait out.
func (t *transport) AppendEntries(
	id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse,
) error {
	<-t.ready
	if isHeartbeat(req) {
		return t.appendOnce(id, target, req, resp)
	}

	t.delayIfIdle(id, req)
	backoff := rpc.NewBackoff()
	for {
		changed := t.quorum.cfg.Changed.Next()
		err := t.appendOnce(id, target, req, resp)
		if err == nil || !t.replicatesTo(id, req.Term) || !backoff.Wait(t.quorum.ctx, changed) {
			return err
		}
	}
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

// replicatesTo reports whether this node still leads in that term, and the follower is still a member.
func (t *transport) replicatesTo(id raft.ServerID, term uint64) bool {
	return t.quorum.Leads(term) && slices.ContainsFunc(t.quorum.Members(), func(m Member) bool { return raftID(m.Server) == id })
}

// delayIfIdle holds back a request that tells the follower nothing new, until there is news. Raft sends one every
// commitTimeout, which would keep an idle cluster busy. Heartbeats go separately, and are not held back.
func (t *transport) delayIfIdle(id raft.ServerID, req *raft.AppendEntriesRequest) {
	q := t.quorum
	advanced := q.cfg.Advanced.Next()
	state := t.followerByID(id, req.Term)
	upToDate := state.matchIndex == q.cfg.Stores.LastStored() && state.commitIndex == q.raft.CommitIndex()
	if len(req.Entries) == 0 && upToDate {
		retry.Sleep(q.ctx, advanced, ElectionTimeout)
	}
}

func (t *transport) appendOnce(
	id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse,
) error {
	if t.quorum.cfg.Stores.Slow() {
		return errSlowDisk // Heartbeats need no disk, so they would keep a leader in office that can commit nothing.
	}
	sentAt := time.Now()
	if err := t.NetworkTransport.AppendEntries(id, target, req, resp); err != nil {
		return err
	}
	if resp.Term <= req.Term {
		t.recordAnswer(id, req, resp.Success, sentAt)
	}
	return nil
}

// recordAnswer notes that a follower has taken this node for the leader of the request's term.
func (t *transport) recordAnswer(id raft.ServerID, req *raft.AppendEntriesRequest, appended bool, sentAt time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if req.Term < t.term {
		return
	}
	if req.Term > t.term {
		t.term = req.Term
		t.followers = map[raft.ServerID]followerState{}
	}

	state := t.followers[id]
	if sentAt.After(state.lastContact) {
		state.lastContact = sentAt
	}
	if appended && !isHeartbeat(req) {
		state.matchIndex = req.PrevLogEntry + uint64(len(req.Entries))
		state.commitIndex = req.LeaderCommitIndex
	}
	if state.matchIndex >= t.quorum.cfg.Stores.LastStored() {
		state.lastCaughtUp = sentAt
	}
	t.followers[id] = state
}

// follower returns a zero state if the server has not answered this node in that term.
func (t *transport) follower(s rpc.Server, term uint64) followerState {
	return t.followerByID(raftID(s), term)
}

func (t *transport) followerByID(id raft.ServerID, term uint64) followerState {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term != t.term {
		return followerState{}
	}
	return t.followers[id]
}

// sinceMajorityAnswered returns how long ago a majority of the voters last took this node for the leader of that term.
func (t *transport) sinceMajorityAnswered(term uint64) time.Duration {
	var ages []time.Duration
	for _, voter := range t.quorum.Voters() {
		if voter == t.quorum.self {
			ages = append(ages, 0)
		} else {
			ages = append(ages, time.Since(t.follower(voter, term).lastContact))
		}
	}
	slices.Sort(ages)
	return ages[len(ages)/2]
}

// InstallSnapshot first waits for the follower to answer pings. It cannot retry as AppendEntries does, because its data can
// be read only once.
func (t *transport) InstallSnapshot(
	id raft.ServerID, target raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader,
) error {
	q := t.quorum
	follower, _ := rpc.ParseServer(id)
	for {
		changed := q.cfg.Changed.Next()
		worthWaiting := !q.cfg.Probes.Up(follower) && t.replicatesTo(id, req.Term)
		if !worthWaiting || !retry.Sleep(q.ctx, changed, rpc.MaxBackoff) {
			return t.NetworkTransport.InstallSnapshot(id, target, req, resp, data)
		}
	}
}

// RequestVote implements raft.Transport.
func (t *transport) RequestVote(
	id raft.ServerID, target raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse,
) error {
	return retryOnStaleConns(func() error { return t.NetworkTransport.RequestVote(id, target, req, resp) })
}

// RequestPreVote implements raft.WithPreVote.
func (t *transport) RequestPreVote(
	id raft.ServerID, target raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse,
) error {
	return retryOnStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, target, req, resp) })
}

// retryOnStaleConns repeats a call that Raft makes only once in an election. The pool may hold connections from before the
// peer's last restart, and each failure uses one of them up.
func retryOnStaleConns(call func() error) (err error) {
	for range raftPoolSize + 1 {
		err = call()
		if err == nil {
			break
		}
	}
	return err
}

// streamLayer gives Raft the connections of its channel of the peer port.
type streamLayer struct {
	*peer.Queue
	quorum *Quorum
}

// Dial implements raft.StreamLayer. The address is a server's name.
func (s streamLayer) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	q := s.quorum
	to, ok := rpc.ParseServer(address)
	if !ok {
		return nil, fmt.Errorf("%q is not the name of a server", address)
	}
	if to == q.self {
		// A node starts an early election by sending TimeoutNow to itself.
		dialed, accepted := q.cfg.Peers.Pipe()
		s.Offer(q.ctx, accepted)
		return dialed, nil
	}
	return q.cfg.Peers.DialTracked(q.ctx, q.cfg.Peers.Resolve(to), peer.Raft)
}

// nameAddr is a server's name as a net.Addr, which is how Raft learns this node's own address.
type nameAddr string

func (nameAddr) Network() string  { return "klamm" }
func (a nameAddr) String() string { return string(a) }
