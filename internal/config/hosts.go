package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// lookupTimeout bounds how long a start, or a live change, waits for the name service.
const lookupTimeout = 3 * time.Second

// hostName requires a letter, so that a mistyped IP address is refused and not looked up.
var hostName = lazyRegexp(`^[\w.-]*[a-zA-Z][\w.-]*$`)

// lookUp returns the addresses of a host name, or the address that host spells out.
func lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, err
}

// parseConnectionLimits returns the counts of max.connections.per.ip.overrides, by address and by host name.
func parseConnectionLimits(value string) (connectionLimits, error) {
	limits := connectionLimits{byAddress: map[netip.Addr]int{}, byHost: map[string]int{}}
	for _, item := range splitList(strings.TrimSuffix(value, ",")) {
		// The count follows the last colon, since an IPv6 address has colons of its own.
		i := strings.LastIndexByte(item, ':')
		host := strings.Trim(item[:max(i, 0)], "[] ")
		addr, addrErr := netip.ParseAddr(host)
		count, err := strconv.ParseUint(strings.TrimSpace(item[i+1:]), 10, 31)
		switch {
		case err == nil && addrErr == nil:
			limits.byAddress[addr.Unmap()] = int(count)
		case err == nil && hostName().MatchString(host):
			limits.byHost[host] = int(count)
		default:
			return connectionLimits{}, fmt.Errorf("%q is not an IP address or a host name, a colon and a count", item)
		}
	}
	return limits, nil
}

// connectionLimits is max.connections.per.ip.overrides before its host names have been looked up.
type connectionLimits struct {
	byAddress map[netip.Addr]int
	byHost    map[string]int
}

// WithHostsResolved returns b with the host names of max.connections.per.ip.overrides looked up, which may take seconds.
// If the error names some that could not be, the result still has the others.
func (b *Broker) WithHostsResolved(ctx context.Context) (*Broker, error) {
	limits, _ := parseConnectionLimits(b.value("max.connections.per.ip.overrides"))
	if len(limits.byHost) == 0 {
		return b, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()

	// A Broker is immutable, so the addresses go into a copy. Names that were looked up before keep their addresses.
	resolved := *b
	resolved.hosts = map[string][]netip.Addr{}
	maps.Copy(resolved.hosts, b.hosts)
	var errs []error
	for _, host := range slices.Sorted(maps.Keys(limits.byHost)) {
		if resolved.hosts[host] != nil {
			continue
		}
		addrs, err := lookUp(ctx, host)
		if err != nil {
			errs = append(errs, fmt.Errorf("max.connections.per.ip.overrides: %w", err))
		}
		resolved.hosts[host] = addrs
	}
	resolved.MaxConnectionsPerIPOverrides = limits.resolve(resolved.hosts)
	return &resolved, errors.Join(errs...)
}

// resolve returns the counts by address. An address that is spelled out wins over a name for it.
func (l connectionLimits) resolve(hosts map[string][]netip.Addr) map[netip.Addr]int {
	counts := map[netip.Addr]int{}
	for _, host := range slices.Sorted(maps.Keys(l.byHost)) {
		for _, addr := range hosts[host] {
			counts[addr] = l.byHost[host]
		}
	}
	maps.Copy(counts, l.byAddress)
	return counts
}
