package keystore

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm-mq/klamm/internal/certtest"
	"github.com/klamm-mq/klamm/internal/config"
)

// The stores in testdata were made by the steps of Kafka's SSL guide: a JKS file with a new key, the authority as CARoot, and the
// signed certificate. keytool -importkeystore then converted it, once with -J-Dkeystore.pkcs12.legacy.
const (
	convertedStore       = "testdata/converted.p12"
	legacyConvertedStore = "testdata/converted-by-java-8.p12"
	storePassword        = "secret"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func armor(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func storeFile(t *testing.T, parts ...[]byte) string {
	path := filepath.Join(t.TempDir(), "store")
	if err := os.WriteFile(path, slices.Concat(parts...), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func commonNames(certificates []*x509.Certificate) string {
	var names []string
	for _, c := range certificates {
		names = append(names, c.Subject.CommonName)
	}
	return strings.Join(names, " ")
}

func TestKeystoreServesTheKeysChainInOrder(t *testing.T) {
	root := certtest.NewSigner(t, "root", nil)
	middle := certtest.NewSigner(t, "middle", root)
	own := certtest.NewSigner(t, "broker", middle)
	key := armor("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(own.Key)))
	backwards := slices.Concat(armor("CERTIFICATE", root.Raw), armor("CERTIFICATE", middle.Raw), armor("CERTIFICATE", own.Raw), key)
	shuffled := []*x509.Certificate{own.Certificate, certtest.NewSigner(t, "stranger", nil).Certificate, middle.Certificate}
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	pbeSHA1And3DES := asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}
	oldKey := must(asn1.Marshal(struct{ Scheme pkix.AlgorithmIdentifier }{pkix.AlgorithmIdentifier{Algorithm: pbeSHA1And3DES}}))
	for _, c := range []struct{ name, path, chain, refusal string }{
		{"converted JKS", convertedStore, "broker authority", ""},
		{"JKS converted by Java 8", legacyConvertedStore, "broker authority", ""},
		{"PKCS12", storeFile(t, must(pkcs12.Modern.Encode(own.Key, root.Certificate, shuffled, storePassword))), "broker middle root", ""},
		{"PEM", storeFile(t, backwards), "broker middle root", ""},
		{"UTF-16", storeFile(t, must(utf16.Bytes(backwards))), "broker middle root", ""},
		{"another's key", storeFile(t, key, armor("CERTIFICATE", root.Raw)), "", "belongs to its private key"},
		{"empty", storeFile(t), "", "is empty"},
		{"old encryption", storeFile(t, armor("ENCRYPTED PRIVATE KEY", oldKey)), "", "openssl pkcs8 -topk8 -v2"},
	} {
		pair, err := KeyPair(&config.Security{KeystoreLocation: c.path, KeystorePassword: storePassword}, os.ReadFile)
		chain := commonNames(must(x509.ParseCertificates(slices.Concat(pair.Certificate...))))
		if chain != c.chain || err != nil && (c.refusal == "" || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %q, %v", c.name, chain, err)
		}
	}
}

func TestKeystoreAsTruststoreTrustsWhatJavaDoes(t *testing.T) {
	root := certtest.NewSigner(t, "root", nil)
	own, chain := certtest.NewSigner(t, "broker", root), []*x509.Certificate{root.Certificate}
	for _, c := range []struct{ name, path, trusted, refusal string }{
		{"a chain", storeFile(t, must(pkcs12.Modern.Encode(own.Key, own.Certificate, chain, storePassword))), "broker", ""},
		{"an old cipher", storeFile(t, must(pkcs12.LegacyDES.Encode(own.Key, own.Certificate, chain, storePassword))), "broker", ""},
		{"a trusted entry", convertedStore, "authority broker", ""},
		{"a trusted entry under an old cipher", legacyConvertedStore, "", "keytool -importkeystore"},
	} {
		trusted, err := Trusted(&config.Security{TruststoreLocation: c.path, TruststorePassword: storePassword}, os.ReadFile)
		if commonNames(trusted) != c.trusted || err != nil && (c.refusal == "" || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %q, %v", c.name, commonNames(trusted), err)
		}
	}
}

// FuzzTrustedEntries checks that nothing is trusted unless the store holds Java's mark.
func FuzzTrustedEntries(f *testing.F) {
	root := certtest.NewSigner(f, "root", nil)
	f.Add(must(pkcs12.Passwordless.EncodeTrustStore([]*x509.Certificate{root.Certificate}, "")))
	f.Add(must(pkcs12.Passwordless.Encode(root.Key, root.Certificate, nil, "")))
	f.Add(must(pkcs12.Modern.WithIterations(1).Encode(root.Key, root.Certificate, nil, "")))
	mark := must(asn1.Marshal(asn1.ObjectIdentifier{2, 16, 840, 1, 113894, 746875, 1, 1}))
	f.Fuzz(func(t *testing.T, store []byte) {
		if trusted, _ := trustedEntries(store, ""); len(trusted) > strings.Count(string(store), string(mark)) {
			t.Fatalf("trusts %q", commonNames(trusted))
		}
	})
}

func FuzzPEM(f *testing.F) {
	f.Add([]byte("-----BEGIN CERTIFICATE----- AQID\\nBA== -----END CERTIFICATE-----"))
	f.Fuzz(func(t *testing.T, data []byte) {
		blocks, _ := parsePEM(data)
		for _, block := range append(blocks, &pem.Block{Type: "CERTIFICATE", Bytes: data}) {
			again, err := parsePEM(pem.EncodeToMemory(block))
			if err != nil || len(again) != 1 || !slices.Equal(again[0].Bytes, block.Bytes) {
				t.Fatalf("%v comes back as %v, %v", block, again, err)
			}
		}
	})
}
