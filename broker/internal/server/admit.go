package server

import (
	"fmt"
	"net/netip"
)

// ConnectionLimits bounds clients' connections. Peers are not counted.
type ConnectionLimits struct {
	Total, PerAddress int
	// Overrides replaces PerAddress for some addresses.
	Overrides map[netip.Addr]int
}

// census counts clients' connections. It is guarded by Server.mu.
type census struct {
	total     int
	byAddress map[netip.Addr]int
}

func (n *census) admit(addr netip.Addr, limits ConnectionLimits) error {
	perAddress, overridden := limits.Overrides[addr]
	if !overridden {
		perAddress = limits.PerAddress
	}
	switch {
	case n.total >= limits.Total:
		return fmt.Errorf("%d connections are open, all that max.connections and the limit on open files allow", n.total)
	case n.byAddress[addr] >= perAddress:
		return fmt.Errorf("%d connections from this address are open, all that max.connections.per.ip allows", n.byAddress[addr])
	}
	n.total++
	n.byAddress[addr]++
	return nil
}

func (n *census) leave(addr netip.Addr) {
	n.total--
	if n.byAddress[addr]--; n.byAddress[addr] == 0 {
		delete(n.byAddress, addr)
	}
}
