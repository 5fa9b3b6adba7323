package broker

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// A wrong advertised address is the most common mistake in setting up Kafka. This file detects the cases that it can, and
// corrects or logs them.

// localNetwork is what a broker knows of the network around it, from which it tells the addresses that a client can reach.
type localNetwork struct {
	// own has this host's addresses, each with the length of its network.
	own       []netip.Prefix
	container bool
	// hidden is set in a container that its host reaches through published ports only.
	hidden bool
}

func inspectNetwork(container bool) localNetwork {
	v := localNetwork{container: container}
	// If the addresses cannot be read, no client counts as being on the same network.
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			v.own = append(v.own, prefix)
		}
	}
	if container {
		kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
		users, _ := os.ReadFile("/proc/self/uid_map")
		v.hidden = hidesContainers(string(kernel), string(users))
	}
	return v
}

// hidesContainers recognises Docker Desktop by its kernel, and a rootless engine by its user namespace.
func hidesContainers(kernel, uidMap string) bool {
	ids := strings.Fields(uidMap)
	dockerDesktop := strings.Contains(kernel, "linuxkit") || strings.Contains(kernel, "microsoft")
	rootless := len(ids) > 1 && ids[1] != "0"
	return dockerDesktop || rootless
}

func (v localNetwork) isOwn(ip netip.Addr) bool {
	return ip.IsLoopback() || slices.ContainsFunc(v.own, func(p netip.Prefix) bool { return p.Addr() == ip })
}

// isElsewhere reports that "localhost" cannot lead a client at ip to this broker. A client
// of a container's published port comes from the network's first address, or from outside it.
func (v localNetwork) isElsewhere(ip netip.Addr) bool {
	if !ip.IsValid() || v.isOwn(ip) {
		return false
	}
	return !v.container || slices.ContainsFunc(v.own, func(p netip.Prefix) bool {
		return p.Contains(ip) && ip != p.Masked().Addr().Next()
	})
}

// onAccept returns what a listener does for each new connection. It warns, once, if a client from elsewhere is told to connect
// to loopback. To a client on the host of a hidden container it has the broker advertise the published port on loopback.
func (b *Broker) onAccept(l listener) func(*server.Session) {
	warn := sync.OnceFunc(func() {
		b.log.Warn().Str("listener", l.endpoint.Listener).
			Msgf("a client on another host or in another container was told to connect to %s, "+
				"which is not this broker there: change advertised.listeners, or add a listener for such clients", l.connectAddr())
	})
	return func(s *server.Session) {
		remote, _ := s.RemoteAddr.(*net.TCPAddr)
		ip := remote.AddrPort().Addr().Unmap()
		elsewhere := b.network.isElsewhere(ip)
		switch {
		case elsewhere && isLoopback(l.endpoint.Host):
			warn()
		case !elsewhere && l.endpoint.Host == "" && b.network.hidden:
			s.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(l.endpoint.Port)}
		}
	}
}

// checkReach warns of advertised addresses that cannot work, whoever connects.
func (b *Broker) checkReach(l listener, img *image.Image) {
	log := b.log.With().Str("listener", l.endpoint.Listener).Logger()
	bound, _ := l.Addr().(*net.TCPAddr)
	if bound.AddrPort().Addr().IsLoopback() {
		ip := net.ParseIP(l.endpoint.Host)
		if b.network.container {
			log.Warn().Msgf("%s is on the container's loopback, which no published port and no other container reaches: "+
				"leave the host out in listeners", bound)
		} else if ip != nil && !ip.IsLoopback() {
			log.Warn().Msgf("clients are told to connect to %s, but the broker listens only on %s: change listeners or --listen",
				l.connectAddr(), bound)
		}
	}

	for _, other := range img.Brokers() {
		endpoint, _ := other.Endpoint(l.endpoint.Listener)
		if other.ID != b.static.NodeID && endpoint == l.endpoint {
			log.Warn().Msgf("node %d advertises %s too, and clients can reach only one broker there: change advertised.listeners",
				other.ID, l.connectAddr())
		}
	}
}
