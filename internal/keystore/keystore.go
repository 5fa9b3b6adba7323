// Package keystore turns Kafka's ssl.* settings into what crypto/tls needs, for the broker and for clients alike. It is not a
// supported API.
//
// Key stores and trust stores are read in Kafka's formats PEM (KIP-651), PKCS12 and JKS. The content decides which one a file
// is, whatever its name and ssl.keystore.type say. No error holds a password or a key. The package takes no locks.
package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/textfile"
)

// jceksMagic begins a store in a format of Java's that is recognised only to say how to convert it.
const jceksMagic = "\xCE\xCE\xCE\xCE"

// ReadFile returns the bytes of a file, as os.ReadFile does.
type ReadFile func(path string) ([]byte, error)

const keyConversion = "convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key"

// pemBlock is laxer than encoding/pem: PEM text in a properties file has lost its line breaks.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// readStore returns a store's file, or else its inline text.
func readStore(location, inline string, readFile ReadFile) ([]byte, error) {
	if location == "" {
		return []byte(inline), nil
	}
	if strings.TrimSpace(inline) != "" {
		return nil, errors.New("it is given both as a file and as text")
	}

	content, err := readFile(location)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(content, []byte(jceksMagic)) {
		return nil, fmt.Errorf("%[1]s is a JCEKS file; convert it with: "+
			"keytool -importkeystore -srckeystore %[1]s -destkeystore %[1]s.p12 -deststoretype PKCS12", location)
	}

	// PEM text may be in UTF-16. A binary store has no byte-order mark, and so stays as it is.
	content, err = textfile.Decode(content)
	if err == nil && len(content) == 0 {
		return nil, fmt.Errorf("%s is empty", location)
	}
	return content, err
}

// parsePEM returns no blocks for content in another format.
func parsePEM(content []byte) (blocks []*pem.Block, err error) {
	for _, match := range pemBlock.FindAllSubmatch(content, -1) {
		if bytes.Contains(match[2], []byte("DEK-Info")) {
			return nil, errors.New("the key is encrypted in OpenSSL's old format; " + keyConversion)
		}

		// An environment variable often has the two characters \n in place of each line break.
		lines := strings.Fields(strings.ReplaceAll(string(match[2]), `\n`, " "))
		der, err := base64.StdEncoding.DecodeString(strings.Join(lines, ""))
		if err != nil {
			return nil, fmt.Errorf("PEM block %s: %w", match[1], err)
		}
		blocks = append(blocks, &pem.Block{Type: string(match[1]), Bytes: der})
	}
	return blocks, nil
}

// KeyPair returns the key and the chain in the settings' key store.
func KeyPair(settings *config.Security, readFile ReadFile) (tls.Certificate, error) {
	if settings.KeystoreLocation == "" && settings.KeystoreKey == "" {
		return tls.Certificate{}, errors.New("TLS needs ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	}
	content, err := readStore(settings.KeystoreLocation, settings.KeystoreKey+"\n"+settings.KeystoreCertificateChain, readFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	if settings.KeystoreKeyLocation != "" {
		return splitKeyPair(content, settings, readFile)
	}
	if isJKS(content) {
		return jksKeyPair(content, settings.KeystorePassword, cmp.Or(settings.KeyPassword, settings.KeystorePassword))
	}

	blocks, err := parsePEM(content)
	if err != nil {
		return tls.Certificate{}, err
	}
	if blocks != nil {
		return pemKeyPair(blocks, settings.KeyPassword)
	}

	key, chain, err := pkcs12KeyEntry(content, cmp.Or(settings.KeystorePassword, settings.KeyPassword))
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("not PEM or JKS, nor PKCS12 that ssl.keystore.password opens: %w", err)
	}
	return keyPair(key, chain), nil
}

// splitKeyPair joins PEM certificates and a key that has a file of its own, as in a Kubernetes secret.
func splitKeyPair(certificates []byte, settings *config.Security, readFile ReadFile) (tls.Certificate, error) {
	key, err := readStore(settings.KeystoreKeyLocation, "", readFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("ssl.keystore.key.location: %w", err)
	}
	blocks, err := parsePEM(slices.Concat(key, certificates))
	if err != nil {
		return tls.Certificate{}, err
	}
	return pemKeyPair(blocks, settings.KeyPassword)
}

func keyPair(key crypto.PrivateKey, chain []*x509.Certificate) tls.Certificate {
	pair := tls.Certificate{PrivateKey: key, Leaf: chain[0]}
	for _, c := range chain {
		pair.Certificate = append(pair.Certificate, c.Raw)
	}
	return pair
}

// pemKeyPair serves every certificate of the file, the key's own chain first.
func pemKeyPair(blocks []*pem.Block, keyPassword string) (tls.Certificate, error) {
	i := slices.IndexFunc(blocks, func(block *pem.Block) bool { return strings.HasSuffix(block.Type, "PRIVATE KEY") })
	if i < 0 {
		return tls.Certificate{}, errors.New("it holds no private key")
	}
	key, err := parseKey(blocks[i], keyPassword)
	if err != nil {
		return tls.Certificate{}, err
	}

	certificates, err := pemCertificates(blocks)
	if err != nil {
		return tls.Certificate{}, err
	}
	chain, err := chainOf(key, certificates)
	if err != nil {
		return tls.Certificate{}, err
	}
	others := slices.DeleteFunc(certificates, func(c *x509.Certificate) bool { return slices.ContainsFunc(chain, c.Equal) })
	return keyPair(key, append(chain, others...)), nil
}

func parseKey(block *pem.Block, password string) (crypto.PrivateKey, error) {
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		return decryptKey(block.Bytes, password)
	}

	// As in crypto/tls, the content decides and not the block's label.
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("the private key is not an RSA, ECDSA or Ed25519 key: %w", err)
	}
	return key, nil
}

// decryptKey opens an encrypted PKCS #8 key.
func decryptKey(der []byte, password string) (crypto.PrivateKey, error) {
	var encrypted struct{ Scheme pkix.AlgorithmIdentifier }
	if decodeASN1(der, &encrypted) == nil && encrypted.Scheme.Algorithm.String() != oidPBES2 {
		return nil, errors.New("the key is encrypted with an old scheme, such as PBE-SHA1-3DES; " + keyConversion)
	}
	if password == "" {
		return nil, errors.New("the key is encrypted, and ssl.key.password is not set")
	}

	key, err := pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	if err != nil {
		return nil, fmt.Errorf("decrypt the key with ssl.key.password: %w", err)
	}
	return key, nil
}

func pemCertificates(blocks []*pem.Block) ([]*x509.Certificate, error) {
	var der []byte
	for _, block := range blocks {
		if block.Type == "CERTIFICATE" {
			der = append(der, block.Bytes...)
		}
	}
	return x509.ParseCertificates(der)
}

// pkcs12KeyEntry returns a store's key and its chain, without the store's other certificates.
func pkcs12KeyEntry(content []byte, password string) (crypto.PrivateKey, []*x509.Certificate, error) {
	key, first, others, err := pkcs12.DecodeChain(content, password)
	if err != nil {
		return nil, nil, err
	}
	chain, err := chainOf(key, append([]*x509.Certificate{first}, others...))
	return key, chain, err
}

// chainOf returns the key's certificate and then each one's issuer. A store may hold them in any order.
func chainOf(key crypto.PrivateKey, certificates []*x509.Certificate) ([]*x509.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a key of type %T cannot sign", key)
	}
	public := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	i := slices.IndexFunc(certificates, func(c *x509.Certificate) bool { return public.Equal(c.PublicKey) })
	if i < 0 {
		return nil, fmt.Errorf("none of its %d certificates belongs to its private key", len(certificates))
	}

	var chain []*x509.Certificate
	for i >= 0 {
		last := certificates[i]
		chain = append(chain, last)
		if IsSignedBy(last, last) {
			break
		}
		// Authorities can sign each other, so one that is in the chain already must not be taken again.
		i = slices.IndexFunc(certificates, func(issuer *x509.Certificate) bool {
			return !slices.ContainsFunc(chain, issuer.Equal) && IsSignedBy(last, issuer)
		})
	}
	return chain, nil
}

// IsSignedBy reports whether the issuer's key has signed c.
func IsSignedBy(c, issuer *x509.Certificate) bool {
	return issuer.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) == nil
}

// Pool returns a pool of the certificates.
func Pool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

// Trusted returns the certificates in the settings' trust store, or nil if they name none.
func Trusted(settings *config.Security, readFile ReadFile) ([]*x509.Certificate, error) {
	if settings.TruststoreLocation == "" && settings.TruststoreCertificates == "" {
		return nil, nil
	}
	content, err := readStore(settings.TruststoreLocation, settings.TruststoreCertificates, readFile)
	if err != nil {
		return nil, err
	}

	certificates, err := parseTruststore(content, settings.TruststorePassword)
	if err == nil && len(certificates) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	return certificates, err
}

func parseTruststore(content []byte, password string) ([]*x509.Certificate, error) {
	if isJKS(content) {
		return jksTrusted(content, password)
	}
	blocks, err := parsePEM(content)
	if err != nil {
		return nil, err
	}
	if blocks != nil {
		return pemCertificates(blocks)
	}

	certificates, err := pkcs12.DecodeTrustStore(content, password)
	if err == nil {
		return certificates, nil
	}

	// Many setups name one file as both stores, and the library reads no trust store that holds a key.
	_, chain, keyErr := pkcs12KeyEntry(content, password)
	if keyErr != nil {
		return nil, fmt.Errorf("not PEM or JKS, nor PKCS12 that ssl.truststore.password opens: %w", err)
	}
	return trustedInKeystore(content, password, chain[0])
}

// trustedInKeystore does as Java does with a key store that serves as a trust store: it trusts the key's own certificate and
// the trusted entries. The rest of the key's chain is not trusted, since a public authority would let anyone in.
func trustedInKeystore(content []byte, password string, own *x509.Certificate) ([]*x509.Certificate, error) {
	entries, err := trustedEntries(content, password)
	if errors.Is(err, errStoreCipher) {
		// ToPEM reads the old ciphers too, and fails on Java's mark. If it succeeds, the store has no trusted entry.
		_, markErr := pkcs12.ToPEM(content, password) //nolint:staticcheck // Its PEM blocks are not used.
		if markErr == nil {
			return []*x509.Certificate{own}, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell which certificates of this key store are trusted: %w; put them in a trust store of their own, "+
			"or convert it with Java 17 or later: keytool -importkeystore -srckeystore OLD.p12 -destkeystore NEW.p12", err)
	}
	return append(entries, own), nil
}
