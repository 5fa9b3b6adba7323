package simnet

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"
)

const firstEphemeralPort = 32768

// Host is one run of a process on a named machine.
type Host struct {
	net  *Network
	name string

	ip        netip.Addr
	listeners map[uint16]*listener
	conns     map[*conn]struct{}
	ports     int // It counts the ephemeral ports that have been handed out.
	paused    bool
	pausedAt  time.Time
	dead      bool // The process has ended, for good.
	off       bool // The machine is gone too, so nothing refuses a dial.
}

// Name is what other hosts dial.
func (h *Host) Name() string { return h.name }

// IP is the address that the name resolves to now.
func (h *Host) IP() string {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	return h.ip.String()
}

// NewIP moves the name to an address never used before. Open connections go
// silent, and so do dials to the old address.
func (h *Host) NewIP() {
	h.net.change(func() {
		h.ip = h.net.nextIPLocked()
		for c := range h.conns {
			c.in.vanishLocked()
			c.out.vanishLocked()
		}
	})
}

// Pause is SIGSTOP as the network sees it: the host's reads, writes, accepts
// and dials block, and it sends nothing, while others can still connect to it
// and fill its buffers. Its timers go on running.
func (h *Host) Pause() {
	h.net.change(func() {
		if !h.paused && !h.dead {
			h.paused, h.pausedAt = true, time.Now()
		}
	})
}

// Resume undoes Pause.
func (h *Host) Resume() { h.net.change(func() { h.paused = false }) }

// Kill is the death of the process: peers read what it had written and then
// the end of the stream, and their dials are refused.
func (h *Host) Kill() { h.net.change(h.dieLocked) }

// PowerOff is the death of the machine: bytes on their way are lost and peers
// hear nothing. They find out on writing once the machine is back, or after
// KeepAliveTimeout.
func (h *Host) PowerOff() {
	h.net.change(func() {
		h.off = true
		for c := range h.conns {
			c.out.vanishLocked()
		}
		h.dieLocked()
	})
}

func (h *Host) dieLocked() {
	h.dead, h.paused = true, false
	for _, l := range h.listeners {
		l.closeLocked()
	}
	for c := range h.conns {
		c.closeLocked()
	}
}

func (h *Host) ephemeralPortLocked() uint16 {
	for {
		port := uint16(firstEphemeralPort + h.ports%firstEphemeralPort)
		h.ports++
		if h.listeners[port] == nil {
			return port
		}
	}
}

// Listen binds a port of the host, whatever the host part of addr says. Port 0
// picks a free one.
func (h *Host) Listen(addr string) (net.Listener, error) {
	_, port, err := splitAddr(addr)
	if err != nil {
		return nil, opError("listen", err)
	}
	h.net.mu.Lock()
	defer h.net.mu.Unlock()

	if h.dead {
		return nil, opError("listen", syscall.ENETDOWN)
	}
	if port == 0 {
		port = h.ephemeralPortLocked()
	}
	if h.listeners[port] != nil {
		return nil, opError("listen", syscall.EADDRINUSE)
	}
	l := &listener{host: h, port: port, wake: make(chan struct{}, 1)}
	h.listeners[port] = l
	return l, nil
}

// DialContext is Dial in the shape of net.Dialer's method.
func (h *Host) DialContext(ctx context.Context, _, addr string) (net.Conn, error) {
	return h.Dial(ctx, addr)
}

// Dial connects to a name or an IP address. It takes one round trip, and hangs
// while the target cannot be reached. Loopback means this host.
func (h *Host) Dial(ctx context.Context, addr string) (net.Conn, error) {
	name, port, err := splitAddr(addr)
	if err != nil {
		return nil, opError("dial", err)
	}

	// Even a name that does not resolve takes its time, or a client that retries at once would stop the virtual clock.
	ip, roundTrip, resolveErr := h.resolve(name)
	timer := time.NewTimer(roundTrip)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
		return nil, opError("dial", ctx.Err())
	}
	if resolveErr != nil {
		return nil, opError("dial", resolveErr)
	}

	timer.Reset(KeepAliveTimeout)
	for {
		c, changed, err := h.connect(netip.AddrPortFrom(ip, port))
		if err != nil {
			return nil, opError("dial", err)
		}
		if c != nil {
			return c, nil
		}
		select {
		case <-changed:
		case <-timer.C:
			return nil, opError("dial", syscall.ETIMEDOUT)
		case <-ctx.Done():
			return nil, opError("dial", ctx.Err())
		}
	}
}

// resolve fails for an unknown name, but not for an IP address that no host has: a dial to that hangs.
func (h *Host) resolve(name string) (ip netip.Addr, roundTrip time.Duration, err error) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	ip, err = netip.ParseAddr(name)
	var target *Host
	switch {
	case name == "localhost" || ip.IsLoopback():
		target = h
	case err == nil:
		target = n.hostAtLocked(ip)
	default:
		target = n.hosts[name]
	}

	if target != nil {
		return target.ip, n.latencyLocked(h, target) + n.latencyLocked(target, h), nil
	}
	if err != nil {
		err = &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	return ip, 2 * DefaultLatency, err
}

func (n *Network) hostAtLocked(ip netip.Addr) *Host {
	for _, h := range n.hosts {
		if h.ip == ip {
			return h
		}
	}
	return nil
}

// connect gives a connection, an error, or a channel to wait on before trying again.
func (h *Host) connect(to netip.AddrPort) (*conn, <-chan struct{}, error) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.dead {
		return nil, nil, syscall.ENETDOWN
	}
	target := n.hostAtLocked(to.Addr())
	nobodyThere := target == nil || target.off
	if h.paused || nobodyThere || n.isCutEitherWayLocked(h, target) {
		return nil, n.changed, nil
	}
	l := target.listeners[to.Port()]
	if l == nil {
		return nil, nil, syscall.ECONNREFUSED
	}
	if len(l.queue) >= backlog {
		return nil, n.changed, nil
	}

	client := newPairLocked(h, target, to)
	l.queue = append(l.queue, client.peer)
	notify(l.wake)
	return client, nil, nil
}

func splitAddr(addr string) (string, uint16, error) {
	name, digits, err := net.SplitHostPort(addr)
	if err != nil {
		return "", 0, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	return name, uint16(port), err
}

func opError(op string, err error) error { return &net.OpError{Op: op, Net: "tcp", Err: err} }

// notify leaves one signal in a channel with room for one, and never blocks.
func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
