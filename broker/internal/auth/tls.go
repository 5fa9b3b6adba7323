package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
)

// TLS holds one listener's certificates, and reads their files again when they change.
type TLS struct {
	settings config.Security
	log      zerolog.Logger
	// dialLog drops most lines, since a broker that cannot reach another tries again at once.
	dialLog zerolog.Logger
	rules   principalRules
	// admit, if set, has the last word on the other side's principal, whichever side dialled.
	admit  func(principal string) error
	loaded atomic.Pointer[loadedTLS]
}

// stores is what a key store and a trust store held at one time.
type stores struct {
	config  *tls.Config
	trusted []*x509.Certificate
}

type loadedTLS struct {
	*stores
	stamp string // of the files that were last tried
	// failed has them tried again, as the cause, such as their owner, may go without a change to the stamp.
	failed bool
}

// NewTLS reads the stores. admit may be nil.
func NewTLS(settings config.Security, admit func(principal string) error, log zerolog.Logger) (*TLS, error) {
	rules, err := parsePrincipalRules(settings.PrincipalMappingRules)
	if err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	log = log.With().Str("listener", settings.Listener).Logger()
	t := &TLS{
		settings: settings, rules: rules, admit: admit,
		log: log, dialLog: log.Sample(&zerolog.BurstSampler{Burst: 2, Period: time.Minute}),
	}
	stamp := t.stamp()
	own, trusted, err := t.readStores()
	if err != nil {
		return nil, err
	}
	first, err := t.configure(own, trusted)
	if err != nil {
		return nil, err
	}
	// A broker with an expired certificate starts all the same, so that its other listeners serve until the file is replaced.
	if err := checkValidity(own, time.Now()); err != nil {
		log.Error().Err(err).Msg("clients will refuse this certificate")
	}
	t.loaded.Store(&loadedTLS{stores: first, stamp: stamp})
	return t, nil
}

func (t *TLS) stamp() (stamp string) {
	for _, path := range []string{t.settings.KeystoreLocation, t.settings.TruststoreLocation} {
		if info, err := os.Stat(path); err == nil {
			stamp += fmt.Sprintln(info.ModTime().UnixNano(), info.Size())
		}
	}
	return stamp
}

// current returns the stores in use, after reading their files again if those have changed.
func (t *TLS) current() *stores {
	old := t.loaded.Load()
	stamp := t.stamp()
	tried := &loadedTLS{stores: old.stores, stamp: stamp}
	if stamp == old.stamp && !old.failed || !t.loaded.CompareAndSwap(old, tried) {
		return old.stores
	}
	next, err := t.reload(old.stores)
	t.loaded.CompareAndSwap(tried, &loadedTLS{stores: next, stamp: stamp, failed: err != nil})
	switch {
	case err == nil:
		t.log.Info().Time("expires", next.config.Certificates[0].Leaf.NotAfter).Msg("loaded new certificates")
	case stamp != old.stamp:
		t.log.Error().Err(err).Msg("keeping the old certificates")
	}
	return next
}

// reload returns the stores to use from now on, and why they are not wholly the new ones.
func (t *TLS) reload(old *stores) (*stores, error) {
	own, trusted, err := t.readStores()
	if err != nil {
		return old, err
	}
	// The new trust store applies even if the new certificate is refused, so that a withdrawn authority stays out.
	invalid := checkValidity(own, time.Now())
	if invalid != nil {
		own = old.config.Certificates[0]
	}
	next, err := t.configure(own, trusted)
	if err != nil {
		return old, err
	}
	return next, invalid
}

func (t *TLS) readStores() (own tls.Certificate, trusted []*x509.Certificate, err error) {
	own, err = loadKeystore(&t.settings)
	if err != nil {
		return own, nil, fmt.Errorf("key store: %w", err)
	}
	trusted, err = loadTruststore(&t.settings)
	if err != nil {
		return own, nil, fmt.Errorf("trust store: %w", err)
	}
	return own, trusted, nil
}

func (t *TLS) configure(own tls.Certificate, trusted []*x509.Certificate) (*stores, error) {
	s := &t.settings
	c := &tls.Config{Certificates: []tls.Certificate{own}, DynamicRecordSizingDisabled: true}
	if trusted != nil {
		c.RootCAs = poolOf(trusted)
		c.ClientCAs = c.RootCAs
	}
	c.ClientAuth = map[string]tls.ClientAuthType{"required": tls.RequireAndVerifyClientCert, "requested": tls.VerifyClientCertIfGiven}[s.ClientAuth]
	if c.ClientAuth != tls.NoClientCert && trusted == nil {
		return nil, errors.New("ssl.client.auth needs ssl.truststore.location or ssl.truststore.certificates")
	}
	if t.admit != nil {
		c.VerifyConnection = func(state tls.ConnectionState) error {
			principal, err := t.principal(state)
			if err != nil {
				return err
			}
			return t.admit(principal)
		}
	}
	return &stores{c, trusted}, chooseSuites(c, s)
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}

func chooseSuites(c *tls.Config, s *config.Security) error {
	offered := map[uint16]bool{tls.VersionTLS12: len(s.CipherSuites) == 0, tls.VersionTLS13: len(s.CipherSuites) == 0}
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(s.CipherSuites, suite.Name) {
			c.CipherSuites, offered[slices.Max(suite.SupportedVersions)] = append(c.CipherSuites, suite.ID), true
		}
	}
	c.MinVersion, c.MaxVersion = tls.VersionTLS13, tls.VersionTLS12
	if offered[tls.VersionTLS12] && slices.Contains(s.EnabledProtocols, "TLSv1.2") {
		c.MinVersion = tls.VersionTLS12
	}
	if offered[tls.VersionTLS13] && slices.Contains(s.EnabledProtocols, "TLSv1.3") {
		c.MaxVersion = tls.VersionTLS13
	}
	if c.MinVersion > c.MaxVersion {
		return errors.New("ssl.enabled.protocols and ssl.cipher.suites leave no safe suite of TLS 1.2 or 1.3")
	}
	return nil
}

func (t *TLS) principal(state tls.ConnectionState) (string, error) {
	if len(state.PeerCertificates) == 0 {
		return Anonymous, nil
	}
	subject, err := distinguishedName(state.PeerCertificates[0].RawSubject)
	if err != nil {
		return "", err
	}
	name, err := t.rules.apply(subject)
	return UserPrefix + name, err
}

// TLSConn is a TLS connection whose Close does not wait for the other side to read.
type TLSConn struct {
	*tls.Conn
	tls *TLS
	raw *backlogConn
}

// backlogConn counts the bytes that have gone into TLS since anything came out.
type backlogConn struct {
	net.Conn
	bytes  int
	report func(bytes int)
}

func (c *backlogConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.set(c.bytes + n)
	return n, err
}

func (c *backlogConn) set(bytes int) {
	if c.bytes = bytes; c.report != nil {
		c.report(bytes)
	}
}

// OnBacklog has the reading goroutine told how much of an unfinished message is held. That can be 256 KiB.
func (c *TLSConn) OnBacklog(report func(bytes int)) { c.raw.report = report }

func (c *TLSConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.raw.set(0)
	}
	return n, err
}

// Close closes the connection underneath. Kafka's frames carry their lengths, so nobody needs a closing alert.
func (c *TLSConn) Close() error { return c.NetConn().Close() }

// Principal finishes the handshake and returns who the client's certificate says that it is.
func (c *TLSConn) Principal(ctx context.Context) (string, error) {
	if err := c.HandshakeContext(ctx); err != nil {
		return "", err
	}
	c.raw.set(0)
	return c.tls.principal(c.ConnectionState())
}

// Listener returns a listener of TLSConns. Accept does not wait for their handshakes.
func (t *TLS) Listener(l net.Listener) net.Listener {
	current := func(*tls.ClientHelloInfo) (*tls.Config, error) { return t.current().config, nil }
	return &tlsListener{l, t, &tls.Config{GetConfigForClient: current}}
}

type tlsListener struct {
	net.Listener
	tls    *TLS
	config *tls.Config
}

func (l *tlsListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	raw := &backlogConn{Conn: conn}
	return &TLSConn{tls.Server(raw, l.config), l.tls, raw}, nil
}

// Client starts TLS on a connection to another broker. The handshake runs with the first read or write.
func (t *TLS) Client(conn net.Conn, addr string) net.Conn {
	c := t.current().config.Clone()
	host, _, _ := net.SplitHostPort(addr)
	admit := c.VerifyConnection
	c.ServerName = host
	c.InsecureSkipVerify = true // crypto/tls can neither skip the name alone nor explain a refusal, so verifyBroker checks instead.
	c.VerifyConnection = func(state tls.ConnectionState) error {
		if err := t.verifyBroker(state.PeerCertificates, c.RootCAs, host); err != nil {
			t.dialLog.Warn().Err(err).Str("peer", addr).Msg("refused another broker's certificate")
			return err
		}
		if admit == nil {
			return nil
		}
		return admit(state)
	}
	raw := &backlogConn{Conn: conn}
	return &TLSConn{tls.Client(raw, c), t, raw}
}

func (t *TLS) verifyBroker(chain []*x509.Certificate, trusted *x509.CertPool, host string) error {
	leaf := chain[0]
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: trusted, Intermediates: poolOf(chain[1:])}); err != nil {
		return err
	}
	if t.settings.EndpointIdentification == "" {
		return nil
	}
	err := leaf.VerifyHostname(host)
	if err != nil && len(leaf.DNSNames) == 0 && len(leaf.IPAddresses) == 0 {
		return fmt.Errorf("the certificate has only a common name (CN=%.100q). Java falls back on the CN, but Klamm does not: "+
			"issue it again with %s as a subjectAltName (SAN), or set ssl.endpoint.identification.algorithm to the empty value",
			leaf.Subject.CommonName, host)
	}
	return err
}

// HTTPConfig returns settings that serve this listener's certificate on an HTTP port. A client's certificate is only asked for,
// so that a health check needs none, and it is not verified: that is left to Identify.
func (t *TLS) HTTPConfig(askForCertificate bool) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		c := t.current().config.Clone()
		c.ClientCAs = nil
		c.ClientAuth = tls.NoClientCert
		if askForCertificate {
			c.ClientAuth = tls.RequestClientCert
		}
		return c, nil
	}}
}

// Identify returns who a client that has shown these certificates would be on this listener, or false if they count for nothing here.
func (t *TLS) Identify(state tls.ConnectionState) (principal string, ok bool) {
	c, chain := t.current().config, state.PeerCertificates
	if c.ClientAuth == tls.NoClientCert || len(chain) == 0 {
		return "", false
	}
	options := x509.VerifyOptions{
		Roots: c.ClientCAs, Intermediates: poolOf(chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if _, err := chain[0].Verify(options); err != nil {
		return "", false
	}
	principal, err := t.principal(state)
	return principal, err == nil
}
