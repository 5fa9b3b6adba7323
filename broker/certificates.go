package broker

import (
	"time"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
)

// These stand for a listener's name in logs and metrics. Listeners' own names are in upper case.
const (
	peerPortName = "peer"
	httpPortName = "http"
)

// loadTLS reads a port's stores, and adds them to those whose expiry is watched.
func (b *Broker) loadTLS(s config.Security, checkPeer func(principal string) error) (*auth.TLS, error) {
	t, err := auth.NewTLS(s, checkPeer, b.log)
	if err != nil {
		return nil, err
	}
	b.certificates = append(b.certificates, t)
	return t, nil
}

// loadedCertificates returns the certificates that the broker's ports show and trust now.
func (b *Broker) loadedCertificates() []auth.Certificate {
	var all []auth.Certificate
	for _, t := range b.certificates {
		all = append(all, t.Certificates()...)
	}
	return all
}

// checkCertificates returns an error if a port shows a certificate that has expired or is not valid yet. It notices a renewed
// file by itself, since a broker that is not ready may get no connection that would.
func (b *Broker) checkCertificates() error {
	for _, t := range b.certificates {
		if err := t.CheckValidity(time.Now()); err != nil {
			return err
		}
	}
	return nil
}
