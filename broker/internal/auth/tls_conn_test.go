package auth

import (
	"crypto/x509"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/certtest"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestBrokerWithOnlyACommonNameIsExplained(t *testing.T) {
	root := certtest.NewSigner(t, "root", nil)
	chain := []*x509.Certificate{certtest.NewSigner(t, "kafka-2", root).Certificate}
	trusted := keystore.Pool([]*x509.Certificate{root.Certificate})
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
