package auth

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm-mq/klamm/internal/config"
)

// pemBlock is laxer than encoding/pem: PEM text in a properties file has lost its line breaks.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// readStore returns a store's file, or else its inline text.
func readStore(location, inline string) ([]byte, error) {
	if location == "" {
		return []byte(inline), nil
	}
	if strings.TrimSpace(inline) != "" {
		return nil, errors.New("it is given both as a file and as text")
	}
	content, err := os.ReadFile(location)
	if bytes.HasPrefix(content, []byte{0xFE, 0xED, 0xFE, 0xED}) || bytes.HasPrefix(content, []byte{0xCE, 0xCE, 0xCE, 0xCE}) {
		return nil, fmt.Errorf("%[1]s is a JKS file; convert it with: keytool -importkeystore -srckeystore %[1]s -destkeystore %[2]s.p12 -deststoretype PKCS12",
			location, strings.TrimSuffix(location, ".jks"))
	}
	return content, err
}

// parsePEM returns no blocks for content in another format.
func parsePEM(content []byte) (blocks []*pem.Block, err error) {
	for _, match := range pemBlock.FindAllSubmatch(content, -1) {
		if bytes.Contains(match[2], []byte("DEK-Info")) {
			return nil, errors.New("the key is encrypted in OpenSSL's old format; convert it with: openssl pkcs8 -topk8")
		}
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(strings.ReplaceAll(string(match[2]), `\n`, " ")), ""))
		if err != nil {
			return nil, fmt.Errorf("PEM block %s: %w", match[1], err)
		}
		blocks = append(blocks, &pem.Block{Type: string(match[1]), Bytes: der})
	}
	return blocks, nil
}

func loadKeystore(s *config.Security) (tls.Certificate, error) {
	if s.KeystoreLocation == "" && s.KeystoreKey == "" {
		return tls.Certificate{}, errors.New("TLS needs ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	}
	content, err := readStore(s.KeystoreLocation, s.KeystoreKey+"\n"+s.KeystoreCertificateChain)
	if err != nil {
		return tls.Certificate{}, err
	}
	blocks, err := parsePEM(content)
	if err == nil && blocks == nil {
		blocks, err = keystoreBlocks(content, cmp.Or(s.KeystorePassword, s.KeyPassword))
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	var text []byte
	for _, block := range blocks {
		if block.Type == "ENCRYPTED PRIVATE KEY" {
			key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(s.KeyPassword))
			if err != nil {
				return tls.Certificate{}, fmt.Errorf("decrypt the key with ssl.key.password: %w", err)
			}
			if block, err = keyBlock(key); err != nil {
				return tls.Certificate{}, err
			}
		}
		text = append(text, pem.EncodeToMemory(block)...)
	}
	return tls.X509KeyPair(text, text)
}

func keyBlock(key any) (*pem.Block, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return &pem.Block{Type: "PRIVATE KEY", Bytes: der}, err
}

func keystoreBlocks(content []byte, password string) ([]*pem.Block, error) {
	key, leaf, chain, err := pkcs12.DecodeChain(content, password)
	if err != nil {
		return nil, fmt.Errorf("not PEM, nor PKCS12 that ssl.keystore.password opens: %w", err)
	}
	block, err := keyBlock(key)
	blocks := []*pem.Block{block, {Type: "CERTIFICATE", Bytes: leaf.Raw}}
	for _, c := range chain {
		blocks = append(blocks, &pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})
	}
	return blocks, err
}

// loadTruststore returns nil if none is set.
func loadTruststore(s *config.Security) (*x509.CertPool, error) {
	if s.TruststoreLocation == "" && s.TruststoreCertificates == "" {
		return nil, nil
	}
	content, err := readStore(s.TruststoreLocation, s.TruststoreCertificates)
	if err != nil {
		return nil, err
	}
	certificates, err := trustedIn(content, s.TruststorePassword)
	if err == nil && len(certificates) == 0 {
		err = errors.New("it holds no certificate")
	}
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool, err
}

func trustedIn(content []byte, password string) ([]*x509.Certificate, error) {
	blocks, err := parsePEM(content)
	if err != nil {
		return nil, err
	}
	if blocks != nil {
		var der []byte
		for _, block := range blocks {
			if block.Type == "CERTIFICATE" {
				der = append(der, block.Bytes...)
			}
		}
		return x509.ParseCertificates(der)
	}
	certificates, err := pkcs12.DecodeTrustStore(content, password)
	if err == nil {
		return certificates, nil
	}
	// Java lets a key store serve as a trust store too.
	if _, leaf, chain, chainErr := pkcs12.DecodeChain(content, password); chainErr == nil {
		return append(chain, leaf), nil
	}
	return nil, fmt.Errorf("not PEM, nor PKCS12 that ssl.truststore.password opens: %w", err)
}
