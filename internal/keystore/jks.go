package keystore

import (
	"bytes"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/text/encoding/charmap"
)

const (
	jksMagic = "\xFE\xED\xFE\xED"
	// jksDigestSalt is hashed between the password and the content, to make the digest that ends a store.
	jksDigestSalt = "Mighty Aphrodite"
	jksKeyEntry   = 1
)

var errJKSDamaged = errors.New("the JKS file is damaged or cut short")

func isJKS(content []byte) bool { return bytes.HasPrefix(content, []byte(jksMagic)) }

// jksKeyPair returns a store's key and its chain. Of several keys it takes the one whose certificate expires last.
func jksKeyPair(content []byte, storePassword, keyPassword string) (tls.Certificate, error) {
	store, err := openJKS(content, storePassword, "ssl.keystore.password")
	if err != nil {
		return tls.Certificate{}, err
	}

	var chosen string
	var chain []*x509.Certificate
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		certificates, err := jksCertificates(store, alias)
		if err != nil {
			return tls.Certificate{}, err
		}
		if len(certificates) > 0 && (chain == nil || certificates[0].NotAfter.After(chain[0].NotAfter)) {
			chosen, chain = alias, certificates
		}
	}
	if chain == nil {
		return tls.Certificate{}, errors.New("it holds no private key")
	}

	password, err := jksPassword(keyPassword)
	if err != nil {
		return tls.Certificate{}, err
	}
	entry, err := store.GetPrivateKeyEntry(chosen, password)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("ssl.key.password, or else ssl.keystore.password, does not open the key %.100q", chosen)
	}
	key, err := x509.ParsePKCS8PrivateKey(entry.PrivateKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("the key %.100q is not an RSA, ECDSA or Ed25519 key: %w", chosen, err)
	}
	chain, err = chainOf(key, chain)
	if err != nil {
		return tls.Certificate{}, err
	}
	return keyPair(key, chain), nil
}

// jksTrusted returns what Java trusts in a store: its trusted entries, and the first certificate of each key's chain.
func jksTrusted(content []byte, password string) (trusted []*x509.Certificate, err error) {
	store, err := openJKS(content, password, "ssl.truststore.password")
	if err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		// Java's own cacerts has old authorities that Go cannot parse. Leaving one out trusts less, and never more.
		certificates, _ := jksCertificates(store, alias)
		trusted = append(trusted, certificates[:min(1, len(certificates))]...)
	}
	return trusted, nil
}

// jksCertificates returns the chain of a key, or the one certificate of a trusted entry.
func jksCertificates(store jks.KeyStore, alias string) (certificates []*x509.Certificate, err error) {
	stored, _ := store.GetPrivateKeyEntryCertificateChain(alias) // It fails only for a trusted entry.
	if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
		stored = []jks.Certificate{entry.Certificate}
	}
	for _, c := range stored {
		certificate, err := x509.ParseCertificate(c.Content)
		if err != nil {
			return nil, fmt.Errorf("the entry %.100q: %w", alias, err)
		}
		certificates = append(certificates, certificate)
	}
	return certificates, nil
}

// openJKS reads a store. Setting is what errors call the password.
func openJKS(content []byte, password, setting string) (jks.KeyStore, error) {
	store := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	body, whole := jksBody(content)
	if !whole {
		return store, errJKSDamaged
	}
	if password == "" {
		// Without a password Java skips the digest, and many trust stores are used so. The library always checks it.
		digest := sha1.Sum(slices.Concat([]byte(jksDigestSalt), body))
		content = slices.Concat(body, digest[:])
	}

	latin1, err := jksPassword(password)
	if err != nil {
		return store, err
	}
	if err := store.Load(bytes.NewReader(content), latin1); err != nil {
		return store, fmt.Errorf("%s is wrong, or the JKS file is damaged: %w", setting, err)
	}
	return store, nil
}

// jksPassword encodes a password for the library, which takes each byte for one of Java's characters.
func jksPassword(password string) ([]byte, error) {
	latin1, err := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password))
	if err != nil {
		return nil, errors.New("a JKS password must have only characters of Latin-1; change it with keytool")
	}
	return latin1, nil
}

// jksBody returns a store without its digest, and whether every length in it fits. The library allocates whatever a length asks
// for before it has checked the digest, so a damaged file could otherwise exhaust the memory of a running broker.
func jksBody(content []byte) (body []byte, whole bool) {
	s := cryptobyte.String(content)
	var version, entries uint32
	if !s.Skip(len(jksMagic)) || !s.ReadUint32(&version) || !s.ReadUint32(&entries) {
		return nil, false
	}
	for range entries {
		if !skipJKSEntry(&s, version) {
			return nil, false
		}
	}
	return content[:len(content)-len(s)], len(s) >= sha1.Size
}

func skipJKSEntry(s *cryptobyte.String, version uint32) bool {
	const timestampSize = 8
	var kind, size uint32
	var text cryptobyte.String
	if !s.ReadUint32(&kind) || !s.ReadUint16LengthPrefixed(&text) || !s.Skip(timestampSize) {
		return false
	}

	certificates := uint32(1)
	if kind == jksKeyEntry {
		var der []byte
		if !s.ReadUint32(&size) || !s.ReadBytes(&der, int(size)) || !s.ReadUint32(&certificates) || !isJKSKey(der) {
			return false
		}
	}
	for range certificates {
		// From version 2 on, a certificate begins with the name of its type.
		if version > 1 && !s.ReadUint16LengthPrefixed(&text) {
			return false
		}
		if !s.ReadUint32(&size) || !s.Skip(int(size)) {
			return false
		}
	}
	return true
}

// isJKSKey reports whether an encrypted key has room for its salt and its digest, without which the library panics.
func isJKSKey(der []byte) bool {
	var key struct {
		Scheme    pkix.AlgorithmIdentifier
		Encrypted []byte
	}
	return decodeASN1(der, &key) == nil && len(key.Encrypted) >= 2*sha1.Size
}
