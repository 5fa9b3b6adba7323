package auth

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/keystore"
)

// Certificate is a certificate that a port has loaded.
type Certificate struct {
	Listener string
	// Store is "keystore" for a certificate that the port shows, and "truststore" for one that it trusts.
	Store               string
	Subject             string
	NotBefore, NotAfter time.Time
}

// Certificates returns what the port shows and trusts now. Of several in a store with one subject, such as an authority and
// its renewal, only the last to expire is listed.
func (t *TLS) Certificates() []Certificate {
	var list []Certificate
	add := func(store string, certificates []*x509.Certificate) {
		indexOf := map[string]int{}
		for _, c := range certificates {
			entry := Certificate{
				Listener: t.settings.Listener, Store: store, Subject: c.Subject.String(), NotBefore: c.NotBefore, NotAfter: c.NotAfter,
			}
			i, listed := indexOf[entry.Subject]
			switch {
			case !listed:
				indexOf[entry.Subject] = len(list)
				list = append(list, entry)
			case entry.NotAfter.After(list[i].NotAfter):
				list[i] = entry
			}
		}
	}

	current := t.current()
	add("keystore", essentialCertificates(current.config.Certificates[0]))
	add("truststore", current.trusted)
	return list
}

// CheckValidity returns an error if clients would refuse the port's certificate for its dates.
func (t *TLS) CheckValidity(now time.Time) error {
	if err := checkValidity(t.current().config.Certificates[0], now); err != nil {
		return fmt.Errorf("listener %s: %w", t.settings.Listener, err)
	}
	return nil
}

func checkValidity(own tls.Certificate, now time.Time) error {
	for _, c := range essentialCertificates(own) {
		switch {
		case now.After(c.NotAfter):
			return fmt.Errorf("the certificate %q expired at %s", c.Subject, c.NotAfter.UTC().Format(time.RFC3339))
		case now.Before(c.NotBefore):
			return fmt.Errorf("the certificate %q is not valid before %s", c.Subject, c.NotBefore.UTC().Format(time.RFC3339))
		}
	}
	return nil
}

// essentialCertificates returns the leaf, and its issuer unless that is a root. Clients have their own copies of roots, and often
// a way around an expired cross-signature further up the chain.
func essentialCertificates(own tls.Certificate) []*x509.Certificate {
	essential := []*x509.Certificate{own.Leaf}
	if len(own.Certificate) < 2 {
		return essential
	}

	issuer, err := x509.ParseCertificate(own.Certificate[1])
	if err == nil && keystore.IsSignedBy(own.Leaf, issuer) && !keystore.IsSignedBy(issuer, issuer) {
		essential = append(essential, issuer)
	}
	return essential
}
