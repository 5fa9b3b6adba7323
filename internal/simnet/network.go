package simnet

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// DefaultLatency is above zero because work takes no virtual time: a
	// request loop over an instant link would stop the clock.
	DefaultLatency = 500 * time.Microsecond
	// BufferBytes is how much one direction holds before Write blocks.
	BufferBytes = 256 << 10
	// KeepAliveTimeout is how long a vanished peer goes unnoticed, as with
	// Go's default TCP keep-alive.
	KeepAliveTimeout = 150 * time.Second

	// backlog is how many connections may await Accept. Further dials hang, as they do on Linux.
	backlog = 128
)

// route is one direction between two host names.
type route struct{ from, to string }

// Network is a set of hosts and the links between them.
type Network struct {
	mu         sync.Mutex
	hosts      map[string]*Host    // It holds the latest run of each name, dead or alive.
	cuts       map[route]time.Time // It holds when each cut began.
	latency    map[route]time.Duration
	rules      []*Rule // The slice is replaced and never edited, so that writers can run the filters unlocked.
	lastIP     netip.Addr
	lastConnID int
	changed    chan struct{} // It is closed and replaced whenever a fault starts or ends.
}

// New returns an empty network. Under synctest, call it inside the bubble.
func New() *Network {
	return &Network{
		hosts:   map[string]*Host{},
		cuts:    map[route]time.Time{},
		latency: map[route]time.Duration{},
		lastIP:  netip.AddrFrom4([4]byte{10, 0, 0, 0}),
		changed: make(chan struct{}),
	}
}

// Host returns the running host of that name. If there is none, or it was
// killed or powered off, it starts a new one, which keeps the old one's IP
// address. The old value stays dead, so what is left of a crashed process
// cannot reach the network.
func (n *Network) Host(name string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.hosts[name]
	if old != nil && !old.dead {
		return old
	}

	h := &Host{net: n, name: name, listeners: map[uint16]*listener{}, conns: map[*conn]struct{}{}}
	if old != nil {
		h.ip = old.ip
	} else {
		h.ip = n.nextIPLocked()
	}
	n.hosts[name] = h
	n.changedLocked()
	return h
}

// Cut silently stops traffic from one host to another, in that direction only.
// Bytes wait until Heal. Dials between the two hang, whichever side dials.
func (n *Network) Cut(from, to string) {
	n.change(func() {
		if _, cut := n.cuts[route{from, to}]; !cut {
			n.cuts[route{from, to}] = time.Now()
		}
	})
}

// Isolate cuts both directions between a host and each of the others.
func (n *Network) Isolate(host string, others ...string) {
	for _, other := range others {
		n.Cut(host, other)
		n.Cut(other, host)
	}
}

// Heal undoes one Cut.
func (n *Network) Heal(from, to string) {
	n.change(func() { delete(n.cuts, route{from, to}) })
}

// HealAll undoes every Cut and SetLatency.
func (n *Network) HealAll() {
	n.change(func() {
		clear(n.cuts)
		clear(n.latency)
	})
}

// SetLatency sets the delay of bytes written from now on in one direction.
func (n *Network) SetLatency(from, to string, d time.Duration) {
	n.change(func() { n.latency[route{from, to}] = d })
}

// Reset breaks every connection between two hosts and drops the bytes in it.
func (n *Network) Reset(a, b string) {
	n.change(func() {
		for _, r := range []route{{a, b}, {b, a}} {
			h := n.hosts[r.from]
			if h == nil {
				continue
			}
			for c := range h.conns {
				if c.peer.host.name == r.to {
					c.resetLocked()
				}
			}
		}
	})
}

// change runs f under the lock, and then wakes whatever it may have affected.
func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.changedLocked()
}

// changedLocked makes everything that waits look again.
func (n *Network) changedLocked() {
	close(n.changed)
	n.changed = make(chan struct{})
	for _, h := range n.hosts {
		for c := range h.conns {
			c.wakeLocked()
		}
	}
}

func (n *Network) nextIPLocked() netip.Addr {
	n.lastIP = n.lastIP.Next()
	return n.lastIP
}

func (n *Network) latencyLocked(from, to *Host) time.Duration {
	if d, ok := n.latency[route{from.name, to.name}]; ok {
		return d
	}
	return DefaultLatency
}

// isCutEitherWayLocked reports whether an exchange that needs both directions, such as a handshake, would hang.
func (n *Network) isCutEitherWayLocked(a, b *Host) bool {
	_, there := n.cuts[route{a.name, b.name}]
	_, back := n.cuts[route{b.name, a.name}]
	return there || back
}
