package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type signer struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

// newSigner makes a certificate with no subjectAltName. A nil issuer makes a root.
func newSigner(name string, issuer *signer) *signer {
	s := &signer{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), Certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = s
	}
	der := must(x509.CreateCertificate(rand.Reader, s.Certificate, issuer.Certificate, &s.key.PublicKey, issuer.key))
	s.Certificate = must(x509.ParseCertificate(der))
	return s
}

func TestBrokerWithOnlyACommonNameIsExplained(t *testing.T) {
	root := newSigner("root", nil)
	chain, trusted := []*x509.Certificate{newSigner("kafka-2", root).Certificate}, keystore.Pool([]*x509.Certificate{root.Certificate})
	checking := TLS{settings: config.Security{EndpointIdentification: "https"}}
	err := checking.verifyBroker(chain, trusted, "kafka-2")
	if err == nil || !strings.Contains(err.Error(), "kafka-2 as a subjectAltName") {
		t.Errorf("with the check of names: %v", err)
	}
	if err := new(TLS).verifyBroker(chain, trusted, "kafka-2"); err != nil {
		t.Errorf("without the check of names: %v", err)
	}
	if err := new(TLS).verifyBroker(chain, x509.NewCertPool(), "kafka-2"); err == nil {
		t.Error("a certificate of an unknown authority passes")
	}
}
