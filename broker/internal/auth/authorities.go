package auth

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/keystore"
)

// authorities follows a port through the replacement of a certificate authority. An authority is known by the fingerprint of its
// key, so one that is renewed stays the same.
type authorities struct {
	// trusted is sorted.
	trusted []string
	// signer is the trusted authority behind the port's own certificate, or empty.
	signer string

	// The remaining fields tell what has happened since the broker started.
	formerSigner string
	withdrawn    bool
}

func fingerprint(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

// authoritiesOf passes over trusted certificates that can sign no others. A certificate that has signed itself has no signer.
func authoritiesOf(own tls.Certificate, trusted []*x509.Certificate) (a authorities) {
	chain := []*x509.Certificate{own.Leaf}
	for _, encoded := range own.Certificate[1:] {
		if certificate, err := x509.ParseCertificate(encoded); err == nil {
			chain = append(chain, certificate)
		}
	}

	for _, authority := range trusted {
		if !authority.IsCA {
			continue
		}
		key := fingerprint(authority.RawSubjectPublicKeyInfo)
		a.trusted = append(a.trusted, key)
		hasSigned := func(c *x509.Certificate) bool { return keystore.IsSignedBy(c, authority) }
		if !authority.Equal(own.Leaf) && slices.ContainsFunc(chain, hasSigned) {
			a.signer = max(a.signer, key) // The order of the trust store must not matter.
		}
	}
	slices.Sort(a.trusted)
	a.trusted = slices.Compact(a.trusted)
	return a
}

// follow takes over the history of the stores that were in use before.
func (a *authorities) follow(old authorities) {
	a.formerSigner = old.formerSigner
	if a.signer != old.signer {
		a.formerSigner = old.signer
	}
	a.withdrawn = old.withdrawn || slices.ContainsFunc(old.trusted, func(key string) bool { return !slices.Contains(a.trusted, key) })
}

// UnfinishedChange says what is left to do of replacing an authority, or returns "". dials is set for the peer port, which checks
// certificates even if it asks no client for one.
func (t *TLS) UnfinishedChange(dials bool) string {
	current := t.current()
	switch a := current.authorities; {
	case !dials && current.config.ClientAuth == tls.NoClientCert:
		return ""
	case slices.Contains(a.trusted, a.formerSigner):
		return "still trusts the authority of its former certificate for " + t.settings.Listener
	case a.withdrawn:
		return "needs a restart to end the connections to " + t.settings.Listener + " from before an authority was withdrawn"
	}
	return ""
}

// AuthorityFingerprints returns texts that are the same for two ports if they trust the same authorities, and if the same one has
// signed their certificates. Each is empty if there is none.
func (t *TLS) AuthorityFingerprints() (trusted, signer string) {
	a := t.current().authorities
	if len(a.trusted) == 0 {
		return "", ""
	}
	return fingerprint([]byte(strings.Join(a.trusted, ","))), a.signer
}
