package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// These are security protocols, and the names of the listeners that have them.
const (
	ssl     = "SSL"
	saslSSL = "SASL_SSL"
)

const (
	keyStoreName   = "broker.pem"
	trustStoreName = "trusted.pem"

	// cipherSuite is Go's choice. Left to itself Java would take AES-256, which costs more.
	cipherSuite = tls.TLS_AES_128_GCM_SHA256
)

// issueCertificate writes the stores of a self-signed certificate for brokerHost into dir, and returns the settings of a client.
func issueCertificate(dir string) (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bench"}, IPAddresses: []net.IP{net.ParseIP(brokerHost)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}

	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	client := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: brokerHost, VerifyConnection: checkCipherSuite}
	client.RootCAs.AppendCertsFromPEM(certPEM)
	return client, errors.Join(
		os.WriteFile(filepath.Join(dir, keyStoreName), slices.Concat(keyPEM, certPEM), 0o600),
		os.WriteFile(filepath.Join(dir, trustStoreName), certPEM, 0o600))
}

func checkCipherSuite(state tls.ConnectionState) error {
	if state.CipherSuite != cipherSuite {
		return fmt.Errorf("the broker chose %s, and not %s", tls.CipherSuiteName(state.CipherSuite), tls.CipherSuiteName(cipherSuite))
	}
	return nil
}

// tlsSettings are what a listener with TLS needs.
func (s *system) tlsSettings() map[string]string {
	settings := map[string]string{
		"ssl.keystore.location":   filepath.Join(s.disk, keyStoreName),
		"ssl.truststore.location": filepath.Join(s.disk, trustStoreName),
	}
	if s.name == apache {
		settings["ssl.keystore.type"] = "PEM"
		settings["ssl.truststore.type"] = "PEM"
		settings["ssl.cipher.suites"] = tls.CipherSuiteName(cipherSuite)
		settings["listener.security.protocol.map"] = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL"
	}
	return settings
}

// securedSettings make the clients of the SASL_SSL listener log in and obey ACLs. The brokers use TLS without a login among themselves.
// They, and the benchmark where it sets a row up, are the anonymous super user.
func (s *system) securedSettings() map[string]string {
	settings := s.tlsSettings()
	settings["security.inter.broker.protocol"] = ssl
	settings["sasl.enabled.mechanisms"] = "SCRAM-SHA-256"
	settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	settings["super.users"] = "User:ANONYMOUS"
	if s.isProfiled() {
		s.profilerPassword = rand.Text()
		settings["initial.user.name"], settings["initial.user.password"] = profilerUser, s.profilerPassword
		settings["super.users"] += ";User:" + profilerUser
	}
	if s.name == apache {
		settings["listener.security.protocol.map"] = "CONTROLLER:SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL"
		const loginModule = "org.apache.kafka.common.security.scram.ScramLoginModule"
		settings["listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config"] = loginModule + " required;"
	}
	return settings
}

// overTLS returns the same topic, reached through its leaders' SSL listeners.
func (t *trial) overTLS(plain topic) topic {
	secureAddrs := map[string]string{}
	for _, n := range t.Nodes {
		secureAddrs[n.Addr] = n.SecureAddrs[ssl]
	}
	top := topic{name: plain.name, tls: t.clientTLS}
	for _, addr := range plain.leaders {
		top.leaders = append(top.leaders, secureAddrs[addr])
	}
	return top
}
