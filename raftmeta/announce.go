package raftmeta

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Before a broker acknowledges a change to a client, it announces the change's index to the other brokers. Each answers
// once it has acted on that index. One that is too slow for that answers all the same, and is behind until it has
// caught up: it holds its clients' requests back. Either way, no client sees the old state on a broker that answered.
const (
	// announceTimeout is the most that a silent broker delays an acknowledgement.
	announceTimeout = time.Second
	// applyTimeout is how long a broker tries to act on an announced index before it answers that it is behind.
	applyTimeout = announceTimeout / 2
	// stuckAfter is how much longer it may lack that index before it gives its partitions to brokers that can serve them.
	stuckAfter = time.Second
)

// announcements is what this node has told the other brokers, and what it was told and has missed.
type announcements struct {
	missed   atomic.Uint64 // the highest index that this broker answered for without having acted on it
	answered signal

	mu           sync.Mutex
	awaited      uint64 // the oldest missed index that Raft may have yet to deliver
	awaitedSince time.Time
	targets      map[int32]*announceTarget
	senders      sync.WaitGroup // added to only with mu held, and while the node's context is live
}

// announceTarget is one broker in one state. A broker that restarts or is unfenced starts with a clean record.
type announceTarget struct {
	broker           *image.Broker
	wanted, answered uint64
	silentSince      time.Time // zero while no announcement is under way
}

// Announce returns once no live broker will answer a client from an image older than index. It waits a second at
// most, and not at all for a broker that has been silent for that long.
func (n *Node) Announce(ctx context.Context, index uint64) {
	ctx, cancel := n.bind(ctx)
	defer cancel()
	began := time.Now()
	for _, target := range n.startAnnouncing(index) {
		for {
			answered := n.announcements.answered.next()
			left := min(n.announcements.patienceWith(target, index), announceTimeout-time.Since(began))
			if left <= 0 || !pause(ctx, answered, left) {
				break
			}
		}
	}
}

// startAnnouncing returns the brokers to wait for. A fenced broker is told too, since clients may still ask it.
func (n *Node) startAnnouncing(index uint64) (live []*announceTarget) {
	a, img := &n.announcements, n.Images().Current()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.targets == nil {
		a.targets = map[int32]*announceTarget{}
	}
	maps.DeleteFunc(a.targets, func(id int32, t *announceTarget) bool { return img.Broker(id) != t.broker })
	for _, b := range img.Brokers() {
		if b.ID == n.self.NodeID || n.ctx.Err() != nil {
			continue
		}
		target := a.targets[b.ID]
		if target == nil {
			target = &announceTarget{broker: b}
			a.targets[b.ID] = target
		}
		target.wanted = max(target.wanted, index)
		if target.answered < index && target.silentSince.IsZero() {
			target.silentSince = time.Now()
			a.senders.Go(func() { n.announceTo(target) })
		}
		if !b.Fenced {
			live = append(live, target)
		}
	}
	return live
}

// awaitSenders must come after the node's context has ended.
func (a *announcements) awaitSenders() {
	a.mu.Lock()
	a.targets = nil
	a.mu.Unlock()
	a.senders.Wait()
}

// patienceWith returns how much longer the target's answer for index is worth waiting for.
func (a *announcements) patienceWith(target *announceTarget, index uint64) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if target.answered >= index || target.silentSince.IsZero() {
		return 0
	}
	return announceTimeout - time.Since(target.silentSince)
}

// announceTo sends the newest index until the target has answered for it, so concurrent changes share an exchange.
func (n *Node) announceTo(target *announceTarget) {
	a := &n.announcements
	defer a.answered.fire()
	to := server{NodeID: target.broker.ID, DirectoryID: target.broker.DirectoryID}
	var retry backoff
	for {
		reachable := n.worthAnnouncingTo(target.broker, to)
		index, due := a.nextFor(target, reachable)
		if !due {
			return
		}
		ctx, cancel := context.WithTimeout(n.ctx, attemptTimeout)
		// Any reply will do. An older release refuses the request, and is not waited for.
		_, err := n.exchange(ctx, route{to, n.peers.resolve(to)}, &request{Announce: index})
		cancel()
		if err == nil {
			a.recordAnswer(target, index)
		} else {
			retry.wait(n.ctx, nil)
		}
	}
}

func (n *Node) worthAnnouncingTo(b *image.Broker, at server) bool {
	if n.ctx.Err() != nil {
		return false
	}
	link, now := n.peers.link(at), n.Images().Current().Broker(b.ID)
	if link.up {
		return now != nil && now.Epoch == b.Epoch
	}
	return now == b && !b.Fenced && link.dead != b.Incarnation
}

// nextFor returns the index to announce, or ends the target's announcing.
func (a *announcements) nextFor(target *announceTarget, reachable bool) (index uint64, due bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !reachable || target.answered >= target.wanted {
		target.silentSince = time.Time{}
		return 0, false
	}
	return target.wanted, true
}

func (a *announcements) recordAnswer(target *announceTarget, index uint64) {
	a.mu.Lock()
	target.answered = index
	target.silentSince = time.Now()
	a.mu.Unlock()
	a.answered.fire()
}

// hearAnnouncement returns when the announcer may acknowledge the change at index.
func (n *Node) hearAnnouncement(ctx context.Context, index uint64) {
	if !n.Behind() {
		ctx, cancel := context.WithTimeout(ctx, applyTimeout)
		defer cancel()
		if n.awaitActedOn(ctx, index) == nil {
			return
		}
		if n.session.serving.Load() {
			n.log.Warn().Uint64("index", index).Msg("this broker's metadata is behind; clients' requests wait until it has caught up")
		}
	}
	a := &n.announcements
	a.mu.Lock()
	defer a.mu.Unlock()
	a.missed.Store(max(a.missed.Load(), index))
}

// stuckBehind reports whether Raft has stopped delivering to a broker that is behind. One that is merely busy with a
// large change is not stuck, since the others would be too. Each heartbeat calls it, which keeps awaited up to date.
func (n *Node) stuckBehind() bool {
	a, delivered := &n.announcements, n.Images().Current().Index()
	a.mu.Lock()
	defer a.mu.Unlock()
	if delivered >= a.awaited {
		a.awaited = a.missed.Load()
		a.awaitedSince = time.Now()
	}
	return delivered < a.awaited && time.Since(a.awaitedSince) >= stuckAfter
}

// Behind reports whether this broker knows of an acknowledged change that it has yet to act on.
func (n *Node) Behind() bool { return n.announcements.missed.Load() > n.actedOn().Current().Index() }

// AwaitAcknowledged waits until this broker has acted on the acknowledged changes that it knows of now.
func (n *Node) AwaitAcknowledged(ctx context.Context) error {
	return n.awaitActedOn(ctx, n.announcements.missed.Load())
}
