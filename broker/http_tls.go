package broker

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/klamm-mq/klamm/broker/internal/auth"
)

// tlsHandshakeRecord is the first byte that a TLS client sends. No HTTP method starts with it.
const tlsHandshakeRecord = 0x16

// httpTLS returns the TLS settings of the HTTP port at addr, or nil if it has none.
func (b *Broker) httpTLS(addr string) (*tls.Config, error) {
	host, _, _ := net.SplitHostPort(addr)
	stores := b.clientTLS()
	// Unless the setting says otherwise, the port has TLS if a client listener does and the port can be reached from elsewhere.
	offByDefault := stores == nil || isLoopback(host)
	if b.static.HTTPSSLEnable == "false" || b.static.HTTPSSLEnable == "" && offByDefault {
		return nil, nil
	}

	if stores == nil {
		settings := b.static.Security("SSL")
		settings.Listener = httpPortName
		settings.ClientAuth = "none"
		own, err := b.loadTLS(settings, nil)
		if err != nil {
			return nil, fmt.Errorf("http.ssl.enable: %w", err)
		}
		stores = own
	}
	takesCertificates := slices.ContainsFunc(b.listeners, func(l listener) bool { return l.tls != nil && l.clientAuth != "none" })
	return stores.HTTPConfig(takesCertificates), nil
}

// clientTLS returns the stores of the first client listener that has TLS, or nil.
func (b *Broker) clientTLS() *auth.TLS {
	for _, l := range b.listeners {
		if l.tls != nil {
			return l.tls
		}
	}
	return nil
}

// refusePlain answers a request that came without TLS to a port that has it, and reports whether it did so. It sends no redirect,
// with which a scraper would go on sending its password in clear and nobody would notice.
func (b *Broker) refusePlain(w http.ResponseWriter, r *http.Request) bool {
	// Metrics hold no records, so a scrape that needs no login may go on without TLS unless the setting asks for it.
	openScrape := r.URL.Path == "/metrics" && !b.authenticatesClients() && b.static.HTTPSSLEnable == ""
	if openScrape || tlsStateOf(r) != nil {
		return false
	}
	http.Error(w, "this page needs TLS: use https:// with the same address (see http.ssl.enable)", http.StatusForbidden)
	return true
}

// tlsOrPlainListener serves TLS and plain HTTP on one port, so that health checks need no certificates.
type tlsOrPlainListener struct {
	net.Listener
	config *tls.Config
}

func (l tlsOrPlainListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &tlsOrPlainConn{peekedConn: peekedConn{conn, bufio.NewReader(conn)}, config: l.config}, nil
}

// peekedConn is a connection whose first byte can be looked at.
type peekedConn struct {
	net.Conn
	input *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.input.Read(p) }

// tlsOrPlainConn looks for TLS at its first read. That wait is under the server's ReadTimeout, and does not hold up Accept.
type tlsOrPlainConn struct {
	peekedConn
	config *tls.Config
	// chosen needs no lock, since net/http never reads from two goroutines at once.
	chosen bool
	// secured stays nil for plain HTTP.
	secured atomic.Pointer[tls.Conn]
}

func (c *tlsOrPlainConn) Read(p []byte) (int, error) {
	if !c.chosen {
		first, err := c.input.Peek(1)
		if err != nil {
			return 0, err
		}
		c.chosen = true
		if first[0] == tlsHandshakeRecord {
			c.secured.Store(tls.Server(c.peekedConn, c.config))
		}
	}
	return c.outermost().Read(p)
}

func (c *tlsOrPlainConn) Write(p []byte) (int, error) { return c.outermost().Write(p) }

func (c *tlsOrPlainConn) Close() error { return c.outermost().Close() }

func (c *tlsOrPlainConn) outermost() net.Conn {
	if secured := c.secured.Load(); secured != nil {
		return secured
	}
	return c.peekedConn
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	ctx = context.WithValue(ctx, lastLoginKey{}, new(atomic.Pointer[httpLogin]))
	return context.WithValue(ctx, connKey{}, conn)
}

// tlsStateOf returns nil if the request came in clear. net/http fills in Request.TLS only if it knows of TLS before it reads.
func tlsStateOf(r *http.Request) *tls.ConnectionState {
	conn, ok := r.Context().Value(connKey{}).(*tlsOrPlainConn)
	if !ok || conn.secured.Load() == nil {
		return nil
	}
	return new(conn.secured.Load().ConnectionState())
}
