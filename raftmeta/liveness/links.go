package liveness

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	pingInterval = 250 * time.Millisecond
	// PingTimeout is how long a ping may go unanswered before its link is no longer up.
	PingTimeout = 2 * time.Second
	// minUptime is how long a connection must last to reset the back-off, so that one which is closed at once is not redialed
	// in a tight loop.
	minUptime = 2 * rpc.MinBackoff
	// memberPollInterval is needed because Raft takes the members from a snapshot without telling anyone.
	memberPollInterval = time.Second
)

// Link is what a probe connection has shown of another node. The node is known to be dead once that connection has closed,
// and a redial is refused or is answered by another process. Silence alone proves nothing.
type Link struct {
	Up          bool      // The connection is open, and pings are answered.
	Addr        string    // It is where the node last answered.
	Incarnation [16]byte  // It is the process that last answered.
	LastHeard   time.Time // It is zero if the node has never answered.

	DeadIncarnation [16]byte  // It is the last process that is known to have ended.
	DiedAt          time.Time // It is when that was found out, and is zero if none has.
}

// Dead reports whether the last process that answered is known to have ended.
func (l Link) Dead() bool { return !l.DiedAt.IsZero() && l.DeadIncarnation == l.Incarnation }

// Links keeps a probe connection between each voter and every other node. Only voters are pinged on it. An observer's own pings
// show that it runs, so a voter merely holds the connection to it, to see that close, and pings it only once it falls silent.
type Links struct {
	peers   *rpc.Peers
	lease   *BrokerLease
	witness *Witness
	changed *notify.Signal // It is fired at each change of a link, and ends the wait for a redial.
	log     zerolog.Logger

	mu    sync.Mutex
	links map[rpc.Server]*Link // Only a link's own watcher writes to it, with mu held, so that watcher may read it without.
}

// NewLinks returns Links that know nothing until Run is called.
func NewLinks(peers *rpc.Peers, lease *BrokerLease, witness *Witness, changed *notify.Signal, log zerolog.Logger) *Links {
	return &Links{peers: peers, lease: lease, witness: witness, changed: changed, log: log, links: map[rpc.Server]*Link{}}
}

// To returns a copy of the link to a server, which is zero for one that is not watched.
func (ls *Links) To(s rpc.Server) Link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if link := ls.links[s]; link != nil {
		return *link
	}
	return Link{}
}

// Up reports whether the server answers pings.
func (ls *Links) Up(s rpc.Server) bool { return ls.To(s).Up }

// Dead reports whether the last process that answered as the server is known to have ended.
func (ls *Links) Dead(s rpc.Server) bool { return ls.To(s).Dead() }

// Watch says whom Links is to probe, and whom to tell.
type Watch struct {
	// Servers returns the nodes to probe. It should include the seeds that are no members: such a seed may belong to another
	// cluster, and nobody else would notice.
	Servers func() []rpc.Server
	IsVoter func(rpc.Server) bool
	// Died is called on a goroutine of its own each time that a process is found to have ended.
	Died func(rpc.Server)
	// Alongside runs for each server while that is probed, and must return when ctx ends.
	Alongside func(ctx context.Context, s rpc.Server)
}

// Run keeps one watcher for each of the servers until ctx ends, and returns when all that it has started have.
func (ls *Links) Run(ctx context.Context, watch Watch) {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()

	watchers := map[rpc.Server]context.CancelFunc{}
	for {
		changed := ls.changed.Next()
		wanted := map[rpc.Server]bool{}
		for _, server := range watch.Servers() {
			wanted[server] = true
			if watchers[server] != nil {
				continue
			}
			watchCtx, cancel := context.WithCancel(ctx)
			watchers[server] = cancel
			died := func() { goroutines.Go(func() { watch.Died(server) }) }
			goroutines.Go(func() { ls.watch(watchCtx, server, watch.IsVoter, died) })
			goroutines.Go(func() { watch.Alongside(watchCtx, server) })
		}

		for server, cancel := range watchers {
			if !wanted[server] {
				cancel()
				delete(watchers, server)
			}
		}
		if !retry.Sleep(ctx, changed, memberPollInterval) {
			return
		}
	}
}

// watch dials one server, pings it until the connection breaks, and dials again. The outcome of that redial tells a process
// that has ended from one that is merely out of reach.
func (ls *Links) watch(ctx context.Context, server rpc.Server, isVoter func(rpc.Server) bool, died func()) {
	link := &Link{}
	ls.update(func() { ls.links[server] = link })
	defer ls.update(func() {
		if ls.links[server] == link { // The server may have been removed and added again, and so have a new watcher.
			delete(ls.links, server)
		}
	})

	backoff := rpc.NewBackoff()
	for {
		changed := ls.changed.Next()
		route := ls.peers.Resolve(server)
		conn, answered, err := ls.peers.Dial(ctx, route, peer.Probe)
		if link.provenDeadBy(route.Addr, answered, err) {
			ls.update(func() {
				link.DeadIncarnation = link.Incarnation
				link.DiedAt = time.Now()
			})
			ls.log.Info().Int32("peer", server.NodeID).Msg("a peer has stopped")
			died()
		}

		if err == nil {
			connectedAt := time.Now()
			ls.pingUntilBroken(ctx, link, conn, route, answered.Incarnation, isVoter)
			changed = nil // This link's own changes have fired it, and must not cut the back-off short.
			if time.Since(connectedAt) > minUptime {
				backoff.Reset()
			}
		}
		if !backoff.Wait(ctx, changed) {
			return
		}
	}
}

// provenDeadBy reports whether the outcome of a dial is the first proof that the process which last answered has ended.
func (l Link) provenDeadBy(dialed string, answered peer.Identity, err error) bool {
	if l.Addr == "" || l.Dead() {
		return false
	}
	if err == nil {
		return answered.Incarnation != l.Incarnation
	}
	// Either nothing listens at its address any more, or something else does. A timeout would prove nothing.
	refused := errors.Is(err, syscall.ECONNREFUSED) || peer.IsRefusal(err)
	return refused && dialed == l.Addr
}

// pingUntilBroken keeps the link up until the connection closes or falls silent.
func (ls *Links) pingUntilBroken(
	ctx context.Context, link *Link, conn net.Conn, route rpc.Route, incarnation [16]byte, isVoter func(rpc.Server) bool,
) {
	defer conn.Close()
	unwatch := context.AfterFunc(ctx, func() { conn.Close() })
	defer unwatch()

	unpin := ls.peers.Pin(route, incarnation, conn)
	ls.update(func() {
		link.Up = true
		link.Addr = route.Addr
		link.Incarnation = incarnation
		link.LastHeard = time.Now()
		if link.Dead() {
			// The process answers after all, so it was something between the two that refused, such as a proxy.
			link.DeadIncarnation = [16]byte{}
			link.DiedAt = time.Time{}
		}
	})

	buf := make([]byte, 1)
	// The interval counts from the sending. With the round trip added, a distant broker would keep losing its lease between two
	// answers (TestDistantBrokerKeepsItsLease).
	for sentAt := time.Now(); awaitNextPing(conn, buf, sentAt.Add(pingInterval)); {
		sentAt = time.Now()
		if isVoter(route.Server) || !ls.witness.hearsPingsOf(route.Server.NodeID, incarnation) {
			if !ping(conn, buf) {
				break
			}
			ls.lease.NotePingAnswered(route.Server.NodeID, sentAt)
		}
		ls.mu.Lock()
		link.LastHeard = time.Now()
		ls.mu.Unlock()
	}

	if ctx.Err() == nil {
		ls.peers.HangUp(incarnation)
	}
	unpin()
	ls.update(func() { link.Up = false })
}

// awaitNextPing waits until it is due, and reports whether the connection is still open. It does the waiting in a read, so
// that it sees the connection close at once.
func awaitNextPing(conn net.Conn, buf []byte, due time.Time) bool {
	if conn.SetDeadline(due) != nil {
		return false
	}
	_, err := conn.Read(buf)
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// ping has one byte echoed, and reports whether that worked.
func ping(conn net.Conn, buf []byte) bool {
	if conn.SetDeadline(time.Now().Add(PingTimeout)) != nil {
		return false
	}
	if _, err := conn.Write(buf); err != nil {
		return false
	}
	_, err := io.ReadFull(conn, buf)
	return err == nil
}

// update makes a change under the lock, and wakes those who wait for one.
func (ls *Links) update(change func()) {
	ls.mu.Lock()
	change()
	ls.mu.Unlock()
	ls.changed.Fire()
}
