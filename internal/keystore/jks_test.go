package keystore

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"
	"testing"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"

	"github.com/klamm-mq/klamm/internal/certtest"
	"github.com/klamm-mq/klamm/internal/config"
)

// newJKS returns a store with the key of "broker", whose chain ends in "root", and the trusted entry "partner". Passwords are Latin-1.
func newJKS(tb testing.TB, storePassword, keyPassword string) []byte {
	root := certtest.NewSigner(tb, "root", nil)
	own := certtest.NewSigner(tb, "broker", root)
	stored := func(s *certtest.Signer) jks.Certificate { return jks.Certificate{Type: "X.509", Content: s.Raw} }
	store, content := jks.New(), new(bytes.Buffer)
	key := jks.PrivateKeyEntry{
		PrivateKey: must(x509.MarshalPKCS8PrivateKey(own.Key)), CertificateChain: []jks.Certificate{stored(own), stored(root)},
	}
	must(0, store.SetPrivateKeyEntry("localhost", key, []byte(keyPassword)))
	partner := certtest.NewSigner(tb, "partner", nil)
	must(0, store.SetTrustedCertificateEntry("partner", jks.TrustedCertificateEntry{Certificate: stored(partner)}))
	must(0, store.Store(content, []byte(storePassword)))
	return content.Bytes()
}

func TestJKS(t *testing.T) {
	same, apart := newJKS(t, "s\xe4cret", "s\xe4cret"), newJKS(t, "store", "key")
	for _, c := range []struct {
		name                 string
		content              []byte
		password, key, cause string
	}{
		{"one password", same, "säcret", "", ""},
		{"two passwords", apart, "store", "key", ""},
		{"no store password", apart, "", "key", ""},
		{"a wrong store password", apart, "key", "key", "ssl.keystore.password is wrong"},
		{"a wrong key password", apart, "store", "", "ssl.key.password"},
		{"cut short", apart[:len(apart)/2], "store", "key", "damaged"},
	} {
		settings := &config.Security{KeystoreLocation: "file", KeystorePassword: c.password, KeyPassword: c.key}
		pair, err := KeyPair(settings, func(string) ([]byte, error) { return c.content, nil })
		chain := commonNames(must(x509.ParseCertificates(slices.Concat(pair.Certificate...))))
		if c.cause == "" && chain != "broker root" || c.cause != "" && (err == nil || !strings.Contains(err.Error(), c.cause)) {
			t.Errorf("%s: got %q, %v", c.name, chain, err)
		}
	}

	for password, want := range map[string]string{"store": "broker partner", "": "broker partner", "wrong": ""} {
		if trusted, err := parseTruststore(apart, password); commonNames(trusted) != want || (err == nil) != (want != "") {
			t.Errorf("with the password %q it trusts %q: %v", password, commonNames(trusted), err)
		}
	}
}

// FuzzJKS reads without the store's password, so that no digest keeps a damaged store from the parser.
func FuzzJKS(f *testing.F) {
	f.Add(newJKS(f, "store", "key"))
	f.Fuzz(func(t *testing.T, content []byte) {
		_, _ = jksKeyPair(content, "", "key")
		trusted, _ := jksTrusted(content, "")
		for _, c := range trusted {
			if !bytes.Contains(content, c.Raw) {
				t.Fatalf("trusts %s, which is not in the store", c.Subject)
			}
		}
	})
}
