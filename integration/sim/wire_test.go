//go:build synctests

package sim

import (
	"bytes"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
)

// Use this file to stop one kind of message and let the others pass. Give hold or intercept a function that recognizes the packet, call
// awaitMatch to be sure that the rule has caught one, and release the rule to let it go. To cut whole links, use cluster.net.

// handshakeWrites is how often each side writes before a peer connection
// carries its channel. The dialer's last write names the channel.
const handshakeWrites = 3

// packet is a write with what is known of its connection.
type packet struct {
	simnet.Packet
	channel peer.Channel // zero during a handshake; Kafka on the client port too
	api     kmsg.Key     // on the Kafka channel, of the last request
}

func (p packet) is(api kmsg.Key) bool { return p.channel == peer.Kafka && p.api == api }

func (p packet) proposesISR() bool {
	return p.channel == peer.Control && !p.Reply && bytes.Contains(p.Data, []byte(`"AlterISR"`))
}

func (p packet) announces() bool {
	return p.channel == peer.Control && !p.Reply && bytes.Contains(p.Data, []byte(`"Announce"`))
}

// carriesEntry recognises an AppendEntries whose MessagePack list holds one entry.
func (p packet) carriesEntry() bool {
	return p.channel == peer.Raft && !p.Reply && bytes.Contains(p.Data, []byte("Entries\x91"))
}

// between reports whether p goes from one node to another. nil is any host.
func (p packet) between(from, to *node) bool {
	return (from == nil || p.From == from.name) && (to == nil || p.To == to.name)
}

// wire tells the network's filters what each connection carries.
type wire struct {
	mu    sync.Mutex
	conns map[int]*connState
	rules []*simnet.Rule
}

type connState struct {
	requests, replies int
	channel           peer.Channel
	api               kmsg.Key
}

func (w *wire) follow(p simnet.Packet) simnet.Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.conns[p.Conn]
	if s == nil {
		if w.conns == nil {
			w.conns = map[int]*connState{}
		}
		s = &connState{}
		if p.Port == clientPort {
			s = &connState{requests: handshakeWrites, replies: handshakeWrites, channel: peer.Kafka}
		}
		w.conns[p.Conn] = s
	}
	if p.Reply {
		s.replies++
		return simnet.Pass
	}
	s.requests++
	switch {
	case s.requests == handshakeWrites:
		s.channel = peer.Channel(p.Data[2])
	case s.channel == peer.Kafka:
		s.api = kmsg.Key(binary.BigEndian.Uint16(p.Data[4:]))
	}
	return simnet.Pass
}

func (w *wire) describe(p simnet.Packet) packet {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.conns[p.Conn]
	if s.requests <= handshakeWrites || p.Reply && s.replies <= handshakeWrites {
		return packet{Packet: p}
	}
	return packet{p, s.channel, s.api}
}

func (w *wire) releaseAll() {
	w.mu.Lock()
	rules := w.rules
	w.rules = nil
	w.mu.Unlock()
	for _, r := range rules {
		r.Release()
	}
}

// intercept applies verdict to matching packets until it is released or the cluster heals.
func (c *cluster) intercept(verdict simnet.Verdict, match func(packet) bool) *simnet.Rule {
	rule := c.net.Intercept(func(p simnet.Packet) simnet.Verdict {
		if match(c.wire.describe(p)) {
			return verdict
		}
		return simnet.Pass
	})
	c.wire.mu.Lock()
	defer c.wire.mu.Unlock()
	c.wire.rules = append(c.wire.rules, rule)
	return rule
}

func (c *cluster) hold(match func(packet) bool) *simnet.Rule { return c.intercept(simnet.Hold, match) }

// awaitMatch waits until the rule has caught something.
func (c *cluster) awaitMatch(what string, rule *simnet.Rule) {
	c.t.Helper()
	c.eventually(what, func() error { return unless(rule.Matched() > 0, "no such packet") })
}

// stallFollower holds n's fetches, and waits until the last one that got out
// has been answered. The node stays alive in the controller's eyes.
func (c *cluster) stallFollower(n *node) *simnet.Rule {
	c.t.Helper()
	c.logf("stall the fetches of %v", n)
	rule := c.hold(func(p packet) bool { return p.is(kmsg.Fetch) && !p.Reply && p.between(n, nil) })
	sleep(c.ctx, fetchWait+pollInterval)
	return rule
}

// withholdWatermark lets the follower take the next records and report them,
// and holds every reply to it from then on, so that its high watermark lags.
func (c *cluster) withholdWatermark(leader, follower *node) *simnet.Rule {
	var got, reported atomic.Bool
	return c.hold(func(p packet) bool {
		switch {
		case !p.is(kmsg.Fetch):
		case !p.Reply && p.between(follower, leader):
			reported.Store(got.Load())
		case p.Reply && p.between(leader, follower):
			got.CompareAndSwap(false, bytes.Contains(p.Data, []byte(rawProducerKind)))
			return reported.Load()
		}
		return false
	})
}
