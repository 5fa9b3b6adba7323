package security

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// identity is a certificate with its key.
type identity struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// issue makes a certificate for 127.0.0.1. A nil issuer makes an authority.
func (issuer *identity) issue(name string, changes ...func(*x509.Certificate)) *identity {
	id := &identity{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Example"}}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(time.Hour), IsCA: issuer == nil, BasicConstraintsValid: true,
	}}
	for _, change := range changes {
		change(id.cert)
	}
	if issuer == nil {
		issuer = id
	}
	id.cert = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, id.cert, issuer.cert, &id.key.PublicKey, issuer.key))))
	return id
}

func newAuthority() *identity { return (*identity)(nil).issue("authority") }

func armor(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (issuer *identity) certPEM() string { return armor("CERTIFICATE", issuer.cert.Raw) }

func (issuer *identity) keyPEM() string {
	return armor("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(issuer.key)))
}

func (issuer *identity) bothPEM() string { return issuer.keyPEM() + issuer.certPEM() }

// trusted returns the settings of a client that trusts the issuer and shows own, which may be nil.
func (issuer *identity) trusted(own *identity) *tls.Config {
	c := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	c.RootCAs.AddCert(issuer.cert)
	if own != nil {
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{own.cert.Raw}, PrivateKey: own.key}, nil
		}
	}
	return c
}

func file[T string | []byte](t *testing.T, content T) string {
	path := filepath.Join(t.TempDir(), "store")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
