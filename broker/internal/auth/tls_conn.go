package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/klamm-mq/klamm/internal/keystore"
)

// TLSConn is a TLS connection that knows its client's principal, and whose Close does not wait for the other side.
type TLSConn struct {
	*tls.Conn
	owner *TLS
	raw   *tlsSocket
	// readErr was met after some bytes had been read. It is kept, since crypto/tls does not repeat every error.
	readErr error
}

// OnHeld has report called, on the reading goroutine, with the memory that received bytes take: those that were read ahead,
// and the unfinished message that crypto/tls holds. A client can make that message 256 KiB before it has said who it is.
func (c *TLSConn) OnHeld(report func(bytes int)) { c.raw.report = report }

// Read waits for one record, and adds as much as fits of those that came with it.
func (c *TLSConn) Read(p []byte) (int, error) {
	if c.readErr != nil {
		return 0, c.readErr
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.raw.backlog = 0
	}
	if err != nil {
		c.raw.reportHeld()
		return n, err
	}
	return n + c.ReadArrived(p[n:]), nil
}

// ReadArrived is Read for the records that have been taken from the socket already. It never waits for more, and so may
// return nothing. It leaves any error to the next Read. The handshake must be over.
func (c *TLSConn) ReadArrived(p []byte) (n int) {
	c.raw.arrivedOnly = true
	for n < len(p) && c.readErr == nil {
		got, err := c.Conn.Read(p[n:])
		if got > 0 {
			n, c.raw.backlog = n+got, 0
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		c.readErr = err
	}
	c.raw.arrivedOnly = false
	c.raw.reportHeld()
	return n
}

// Gather calls write, and sends the records of all that it writes to c in as few system calls as GatherSize allows. Calls
// must not overlap. After an error c must be closed.
func (c *TLSConn) Gather(write func() error) error {
	c.raw.startGathering()
	return c.raw.stopGathering(write())
}

// Close closes the connection underneath. Kafka's frames carry their lengths, so nobody needs a closing alert.
func (c *TLSConn) Close() error { return c.NetConn().Close() }

// Principal finishes the handshake, and returns the principal of the client's certificate, or Anonymous if it has none.
func (c *TLSConn) Principal(ctx context.Context) (string, error) {
	if err := c.HandshakeContext(ctx); err != nil {
		return "", err
	}
	c.raw.backlog = 0
	c.raw.reportHeld()
	return c.owner.principalOf(c.ConnectionState())
}

// Listener returns a listener of TLSConns. Its Accept does not wait for their handshakes.
func (t *TLS) Listener(plain net.Listener) net.Listener {
	return &tlsListener{Listener: plain, owner: t, config: t.serverConfig()}
}

// serverConfig returns settings that give each handshake the stores that are in use by then.
func (t *TLS) serverConfig() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return t.current().config, nil }}
}

type tlsListener struct {
	net.Listener
	owner  *TLS
	config *tls.Config
}

func (l *tlsListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	raw := newTLSSocket(conn)
	return &TLSConn{Conn: tls.Server(raw, l.config), owner: l.owner, raw: raw}, nil
}

// Client starts TLS on a connection to the broker at addr. The handshake runs with the first read or write.
func (t *TLS) Client(conn net.Conn, addr string) net.Conn {
	host, _, _ := net.SplitHostPort(addr)
	cfg := t.current().config.Clone()
	cfg.ServerName = host

	// crypto/tls can neither skip the host name alone nor explain a refusal, so verifyBroker does the whole check.
	cfg.InsecureSkipVerify = true
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		if err := t.verifyBroker(state.PeerCertificates, cfg.RootCAs, host); err != nil {
			t.dialLog.Warn().Err(err).Str("peer", addr).Msg("refused another broker's certificate")
			return err
		}
		return t.verifyPrincipal(state)
	}

	raw := newTLSSocket(conn)
	return &TLSConn{Conn: tls.Client(raw, cfg), owner: t, raw: raw}
}

// verifyBroker checks another broker's chain, and its host name unless ssl.endpoint.identification.algorithm is empty.
func (t *TLS) verifyBroker(chain []*x509.Certificate, trusted *x509.CertPool, host string) error {
	leaf := chain[0]
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: trusted, Intermediates: keystore.Pool(chain[1:])}); err != nil {
		return err
	}
	if t.settings.EndpointIdentification == "" {
		return nil
	}

	err := leaf.VerifyHostname(host)
	hasAltName := len(leaf.DNSNames) > 0 || len(leaf.IPAddresses) > 0
	if err != nil && !hasAltName {
		return fmt.Errorf("the certificate has only a common name (CN=%.100q). Java falls back on the CN, but Klamm does not: "+
			"issue it again with %s as a subjectAltName (SAN), or set ssl.endpoint.identification.algorithm to the empty value",
			leaf.Subject.CommonName, host)
	}
	return err
}

// HTTPConfig returns settings that serve this listener's certificate on an HTTP port. A client's certificate is at most
// asked for, so that a health check needs none. It is not verified in the handshake: Identify does that.
func (t *TLS) HTTPConfig(askForCertificate bool) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		cfg := t.current().config.Clone()
		cfg.ClientCAs = nil
		cfg.ClientAuth = tls.NoClientCert
		if askForCertificate {
			cfg.ClientAuth = tls.RequestClientCert
		}
		return cfg, nil
	}}
}

// Identify returns the principal that an HTTPS client's certificate would have on this listener. It returns false if the
// listener takes no certificates or does not trust this one.
func (t *TLS) Identify(state tls.ConnectionState) (principal string, ok bool) {
	cfg, chain := t.current().config, state.PeerCertificates
	if cfg.ClientAuth == tls.NoClientCert || len(chain) == 0 {
		return "", false
	}

	options := x509.VerifyOptions{
		Roots: cfg.ClientCAs, Intermediates: keystore.Pool(chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if _, err := chain[0].Verify(options); err != nil {
		return "", false
	}
	principal, err := t.principalOf(state)
	return principal, err == nil
}
