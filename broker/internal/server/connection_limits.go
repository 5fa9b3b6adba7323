package server

import (
	"fmt"
	"math"
	"net/netip"
)

// ConnectionLimits bounds the number of clients' connections. Peers are not counted.
type ConnectionLimits struct {
	Total, PerAddress int
	// Overrides replaces PerAddress for some addresses.
	Overrides map[netip.Addr]int
	// CreationRate is max.connection.creation.rate, or nil if there is none.
	CreationRate *int
}

func noConnectionLimits() ConnectionLimits {
	return ConnectionLimits{Total: math.MaxInt, PerAddress: math.MaxInt}
}

// connectionCounts counts clients' open connections. It is guarded by Server.mu.
type connectionCounts struct {
	total int
	// byAddress holds no zeros, so that it does not grow with every address that has ever connected.
	byAddress map[netip.Addr]int
}

// tryAdd counts a new connection, or returns which limit it would exceed.
func (c *connectionCounts) tryAdd(addr netip.Addr, limits ConnectionLimits) error {
	perAddress, overridden := limits.Overrides[addr]
	if !overridden {
		perAddress = limits.PerAddress
	}
	switch {
	case c.total >= limits.Total:
		return fmt.Errorf("%d connections are open, all that max.connections and the limit on open files allow", c.total)
	case c.byAddress[addr] >= perAddress:
		return fmt.Errorf("%d connections from this address are open, all that max.connections.per.ip allows", c.byAddress[addr])
	}

	c.total++
	c.byAddress[addr]++
	return nil
}

func (c *connectionCounts) remove(addr netip.Addr) {
	c.total--
	c.byAddress[addr]--
	if c.byAddress[addr] == 0 {
		delete(c.byAddress, addr)
	}
}
