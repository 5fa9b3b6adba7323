package minio

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// authorityFile has the certificate of the authority that signs a server's.
const authorityFile = "authority.pem"

// WriteCertificates makes an authority, and a certificate from it for loopback under the names that MinIO looks for. It returns the
// path of the authority's own certificate.
func WriteCertificates(dir string) (string, error) {
	// With no reader these take the system's random numbers, which cannot fail.
	authorityPublic, authorityKey, _ := ed25519.GenerateKey(nil)
	serverPublic, serverKey, _ := ed25519.GenerateKey(nil)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, NotBefore: from, NotAfter: until, IsCA: true, BasicConstraintsValid: true,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: "store"}, NotBefore: from, NotAfter: until, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}

	write := func(name, kind string, der []byte, err error) error {
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	authorityDER, authorityErr := x509.CreateCertificate(rand.Reader, authority, authority, authorityPublic, authorityKey)
	serverDER, serverErr := x509.CreateCertificate(rand.Reader, server, authority, serverPublic, authorityKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(serverKey)
	return filepath.Join(dir, authorityFile), errors.Join(
		write(authorityFile, "CERTIFICATE", authorityDER, authorityErr), write("public.crt", "CERTIFICATE", serverDER, serverErr),
		write("private.key", "PRIVATE KEY", keyDER, keyErr))
}
