//go:build kubernetes

package kubernetes

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// identity is a certificate with its key.
type identity struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// newIdentity makes a certificate for some host names, and for no IP address. Without an issuer it makes an authority.
func newIdentity(issuer *identity, name string, hosts ...string) *identity {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: hosts, NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if issuer == nil {
		issuer = &identity{template, key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.certificate, key.Public(), issuer.key))
	return &identity{must(x509.ParseCertificate(der)), key}
}

func (id *identity) certificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.certificate.Raw})
}

func (id *identity) keyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(id.key))})
}

// trusting returns the settings of a client that trusts this authority alone.
func (id *identity) trusting(serverName string) *tls.Config {
	c := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverName}
	c.RootCAs.AddCert(id.certificate)
	return c
}
