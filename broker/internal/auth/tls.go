package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
)

// TLS holds one listener's certificates, and reads their files again when they change. It is safe for concurrent use.
type TLS struct {
	settings config.Security
	log      zerolog.Logger
	// dialLog drops most lines, since a broker that cannot reach another tries again at once.
	dialLog zerolog.Logger
	rules   principalRules
	// checkPeer, if set, can refuse the other side by its principal, whichever side dialled.
	checkPeer func(principal string) error
	loaded    atomic.Pointer[loadedStores]
}

// stores is what a key store and a trust store held at one time.
type stores struct {
	config      *tls.Config
	trusted     []*x509.Certificate
	authorities authorities
}

// loadedStores is the stores in use, and the outcome of the last attempt to read their files.
type loadedStores struct {
	*stores
	// fileStamp identifies the state of the files at that attempt.
	fileStamp string
	// failed has the files read again even if their stamp stays, since a cause such as a wrong owner does not show in it.
	failed bool
}

// NewTLS reads a listener's stores. checkPeer may be nil.
func NewTLS(settings config.Security, checkPeer func(principal string) error, log zerolog.Logger) (*TLS, error) {
	rules, err := parsePrincipalRules(settings.PrincipalMappingRules)
	if err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	log = log.With().Str("listener", settings.Listener).Logger()
	t := &TLS{
		settings: settings, rules: rules, checkPeer: checkPeer,
		log: log, dialLog: log.Sample(&zerolog.BurstSampler{Burst: 2, Period: time.Minute}),
	}

	// The stamp is taken first, so that a file which changes during the read is read again.
	stamp := t.fileStamp()
	own, trusted, err := t.readStores()
	if err != nil {
		return nil, err
	}
	first, err := t.newStores(own, trusted)
	if err != nil {
		return nil, err
	}

	// A broker with an expired certificate starts all the same, so that its other listeners serve until the file is replaced.
	if err := checkValidity(own, time.Now()); err != nil {
		log.Error().Err(err).Msg("clients will refuse this certificate")
	}
	t.loaded.Store(&loadedStores{stores: first, fileStamp: stamp})
	return t, nil
}

// fileStamp returns a text that changes when one of the store files does.
func (t *TLS) fileStamp() (stamp string) {
	for _, path := range []string{t.settings.KeystoreLocation, t.settings.KeystoreKeyLocation, t.settings.TruststoreLocation} {
		if info, err := os.Stat(path); err == nil {
			stamp += fmt.Sprintln(info.ModTime().UnixNano(), info.Size())
		}
	}
	return stamp
}

// current returns the stores in use, after reading their files again if those have changed. Every handshake calls it, so
// no goroutine has to watch the files.
func (t *TLS) current() *stores {
	old, stamp := t.loaded.Load(), t.fileStamp()
	changed := stamp != old.fileStamp
	if !changed && !old.failed {
		return old.stores
	}

	// The caller that wins the swap reads the files. The others go on with the old stores meanwhile.
	reloading := &loadedStores{stores: old.stores, fileStamp: stamp}
	if !t.loaded.CompareAndSwap(old, reloading) {
		return old.stores
	}
	next, err := t.reload(old.stores)
	t.loaded.CompareAndSwap(reloading, &loadedStores{stores: next, fileStamp: stamp, failed: err != nil})

	switch {
	case err == nil:
		t.log.Info().Time("expires", next.config.Certificates[0].Leaf.NotAfter).Msg("loaded new certificates")
	case changed:
		t.log.Error().Err(err).Msg("keeping the old certificates")
	}
	return next
}

// reload returns the stores to use from now on. With an error, they are wholly or partly the old ones.
func (t *TLS) reload(old *stores) (*stores, error) {
	own, trusted, err := t.readStores()
	if err != nil {
		return old, err
	}

	// The new trust store applies even if the new certificate is refused, so that a withdrawn authority stays out.
	validityErr := checkValidity(own, time.Now())
	if validityErr != nil {
		own = old.config.Certificates[0]
	}
	next, err := t.newStores(own, trusted)
	if err != nil {
		return old, err
	}
	next.authorities.follow(old.authorities)
	return next, validityErr
}

func (t *TLS) readStores() (own tls.Certificate, trusted []*x509.Certificate, err error) {
	own, err = keystore.KeyPair(&t.settings, os.ReadFile)
	if err != nil {
		return own, nil, fmt.Errorf("key store: %w", err)
	}
	trusted, err = keystore.Trusted(&t.settings, os.ReadFile)
	if err != nil {
		return own, nil, fmt.Errorf("trust store: %w", err)
	}
	return own, trusted, nil
}

// newStores builds the TLS settings around a key pair and the trusted certificates, which are nil without a trust store.
func (t *TLS) newStores(own tls.Certificate, trusted []*x509.Certificate) (*stores, error) {
	cfg := &tls.Config{
		Certificates: []tls.Certificate{own}, ClientAuth: clientAuthType(t.settings.ClientAuth), DynamicRecordSizingDisabled: true,
	}
	if trusted != nil {
		cfg.RootCAs = keystore.Pool(trusted)
		cfg.ClientCAs = cfg.RootCAs
	} else if cfg.ClientAuth != tls.NoClientCert {
		// crypto/tls would fall back on the system's roots, and so let in anyone with a public certificate.
		return nil, errors.New("ssl.client.auth needs ssl.truststore.location or ssl.truststore.certificates")
	}

	if t.checkPeer != nil {
		cfg.VerifyConnection = t.verifyPrincipal
	}
	built := &stores{config: cfg, trusted: trusted, authorities: authoritiesOf(own, trusted)}
	return built, keystore.ApplyVersionsAndSuites(cfg, &t.settings)
}

// clientAuthType translates ssl.client.auth.
func clientAuthType(setting string) tls.ClientAuthType {
	switch setting {
	case "required":
		return tls.RequireAndVerifyClientCert
	case "requested":
		return tls.VerifyClientCertIfGiven
	}
	return tls.NoClientCert
}

// principalOf names the other side by its certificate, which the caller must have verified.
func (t *TLS) principalOf(state tls.ConnectionState) (string, error) {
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

// verifyPrincipal puts the other side's principal to checkPeer, if there is one.
func (t *TLS) verifyPrincipal(state tls.ConnectionState) error {
	if t.checkPeer == nil {
		return nil
	}
	principal, err := t.principalOf(state)
	if err != nil {
		return err
	}
	return t.checkPeer(principal)
}
