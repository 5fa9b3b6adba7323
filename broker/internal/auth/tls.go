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

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
)

// TLS holds one listener's certificates, and reads their files again when they change.
type TLS struct {
	settings config.Security
	log      zerolog.Logger
	rules    principalRules
	// admit, if set, has the last word on the other side's principal, whichever side dialled.
	admit  func(principal string) error
	loaded atomic.Pointer[loadedTLS]
}

type loadedTLS struct {
	config *tls.Config
	stamp  string // of the files that were last tried
	// failed has them tried again, as the cause, such as their owner, may go without a change to the stamp.
	failed bool
}

// NewTLS reads the stores. admit may be nil.
func NewTLS(settings config.Security, admit func(principal string) error, log zerolog.Logger) (*TLS, error) {
	rules, err := parsePrincipalRules(settings.PrincipalMappingRules)
	if err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	t := &TLS{settings: settings, log: log, rules: rules, admit: admit}
	first := &loadedTLS{stamp: t.stamp()}
	if first.config, err = t.load(); err != nil {
		return nil, err
	}
	t.loaded.Store(first)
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

func (t *TLS) current() *tls.Config {
	old := t.loaded.Load()
	stamp := t.stamp()
	tried := &loadedTLS{config: old.config, stamp: stamp}
	if stamp == old.stamp && !old.failed || !t.loaded.CompareAndSwap(old, tried) {
		return old.config
	}
	next, err := t.load()
	if err != nil {
		if stamp != old.stamp {
			t.log.Error().Err(err).Str("listener", t.settings.Listener).Msg("keeping the old certificates")
		}
		t.loaded.CompareAndSwap(tried, &loadedTLS{config: old.config, stamp: stamp, failed: true})
		return old.config
	}
	t.loaded.CompareAndSwap(tried, &loadedTLS{config: next, stamp: stamp})
	t.log.Info().Str("listener", t.settings.Listener).Msg("loaded new certificates")
	return next
}

func (t *TLS) load() (*tls.Config, error) {
	s := &t.settings
	certificate, err := loadKeystore(s)
	if err != nil {
		return nil, fmt.Errorf("key store: %w", err)
	}
	trusted, err := loadTruststore(s)
	if err != nil {
		return nil, fmt.Errorf("trust store: %w", err)
	}
	c := &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: trusted, ClientCAs: trusted, DynamicRecordSizingDisabled: true}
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
	return c, chooseSuites(c, s)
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
	return &tlsListener{l, t, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return t.current(), nil }}}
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
	c := t.current().Clone()
	c.ServerName, _, _ = net.SplitHostPort(addr)
	if t.settings.EndpointIdentification == "" {
		admit := c.VerifyConnection
		c.InsecureSkipVerify = true // crypto/tls cannot skip the name alone
		c.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil || admit == nil {
				return err
			}
			return admit(state)
		}
	}
	raw := &backlogConn{Conn: conn}
	return &TLSConn{tls.Client(raw, c), t, raw}
}
