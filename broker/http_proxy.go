package broker

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// proxiedKey is the context key of what a trusted proxy has said of a request, which is whether the browser reached it over TLS.
type proxiedKey struct{}

// withProxyHeaders returns the request as its client has sent it, if it comes from one of http.trusted.proxies. Anyone else could
// use the same headers to pose as another host.
func withProxyHeaders(r *http.Request, trusted []netip.Prefix) *http.Request {
	isTrusted := func(addr netip.Addr) bool {
		return slices.ContainsFunc(trusted, func(network netip.Prefix) bool { return network.Contains(addr.Unmap().WithZone("")) })
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // An address that cannot be parsed is in no network.
	hops, schemes := headerList(r, "X-Forwarded-For"), headerList(r, "X-Forwarded-Proto")
	if !isTrusted(from.Addr()) || hops == nil && schemes == nil {
		return r
	}

	// Each proxy appends whom it has heard from. So the list can be believed from its end, up to the first host that is not trusted.
	client := from.Addr()
	for _, hop := range slices.Backward(hops) {
		if !isTrusted(client) {
			break
		}
		client = parseHop(hop)
	}

	// A client can put a scheme before the proxy's own, but not after it.
	overTLS := schemes != nil && strings.EqualFold(schemes[len(schemes)-1], "https")
	r = r.WithContext(context.WithValue(r.Context(), proxiedKey{}, overTLS))
	r.RemoteAddr = netip.AddrPortFrom(client, 0).String()
	return r
}

func headerList(r *http.Request, name string) (items []string) {
	for _, line := range r.Header.Values(name) {
		for item := range strings.SplitSeq(line, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

// parseHop takes an address with or without a port. Any other text gives the unspecified address, which is nobody's.
func parseHop(hop string) netip.Addr {
	if withPort, err := netip.ParseAddrPort(hop); err == nil {
		return withPort.Addr()
	}
	if addr, err := netip.ParseAddr(strings.Trim(hop, "[]")); err == nil {
		return addr
	}
	return netip.IPv4Unspecified()
}

// isProxied reports whether a trusted proxy has passed the request on. A certificate on its connection is then the proxy's.
func isProxied(r *http.Request) bool { return r.Context().Value(proxiedKey{}) != nil }

// isOverTLS reports whether the client's own connection has TLS.
func isOverTLS(r *http.Request) bool {
	if overTLS, proxied := r.Context().Value(proxiedKey{}).(bool); proxied {
		return overTLS
	}
	return tlsStateOf(r) != nil
}
