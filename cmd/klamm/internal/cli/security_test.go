package cli

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// selfSigned writes a certificate for 127.0.0.1, and returns its file and one that also has its key.
func selfSigned(t *testing.T) (certificate, withKey string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	certificate, withKey = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "both.pem")
	must(t, os.WriteFile(certificate, public, 0o600))
	must(t, os.WriteFile(withKey, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), public...), 0o600))
	return certificate, withKey
}

func (sh shell) with(pairs ...string) shell {
	sh.variables = maps.Clone(sh.variables)
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		sh.variables[name] = value
	}
	return sh
}

func settings(pairs ...string) (opts []brokertest.Option) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		opts = append(opts, brokertest.Set(name, value))
	}
	return opts
}

func TestTLS(t *testing.T) {
	certificate, withKey := selfSigned(t)
	sh, _ := startShell(t, settings("listeners=SSL://127.0.0.1:0", "ssl.keystore.type=PEM", "ssl.keystore.location="+withKey,
		"ssl.truststore.type=PEM", "ssl.truststore.location="+certificate, "ssl.client.auth=required")...)
	sh.fails("topic list", "--tls")
	sh.fails("topic list --tls", "--tls-ca")
	for _, flag := range []string{"--tls-ca", "--tls-cert", "--tls-key"} {
		sh.fails("topic list "+flag+"=", flag+" is empty")
	}
	sh.fails("topic list --tls-ca "+certificate, "--tls-cert")
	sh.fails("topic list --tls-ca "+certificate+" --tls-cert "+certificate, "--tls-key")
	sh.fed("a\n").ok("produce t --tls-ca " + certificate + " --tls-cert " + certificate + " --tls-key " + withKey)
	sh.with("KLAMM_TLS_CA="+certificate, "KLAMM_TLS_CERT="+withKey).prints("consume t -e", "a\n")
}

func TestUsersAndACLs(t *testing.T) {
	nobody, _ := startShell(t, settings("listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
		"initial.user.name=admin", "initial.user.password=secret", "super.users=User:admin", "connection.failed.authentication.delay.ms=1",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer")...)
	admin, alice := nobody.with("KLAMM_USER=admin", "KLAMM_PASSWORD=secret"), nobody.with("KLAMM_USER=alice", "KLAMM_PASSWORD=two words")
	nobody.fails("topic list", "--user")
	alice.fails("topic list", "the password")
	admin.fails("topic list --sasl plain", "another mechanism")

	admin.fails("user create alice", "standard input")
	admin.fed("first").onTerminal().prints("user create alice", "Created user alice.\n")
	admin.fed("x").fails("user create alice", "exists already")
	admin.fed("x").fails("user password bob", `there is no user "bob"`)
	admin.fed("two words\r\n").ok("user password alice")
	admin.fed("x").shows("user create alice --if-not-exists", "exists already")
	admin.shows("user list", "alice SCRAM-SHA-256,SCRAM-SHA-512")

	admin.ok("topic create shop.orders")
	alice.fed("a\n").fails("produce shop.orders --sasl SCRAM-SHA-512", "klamm acl create")
	admin.shows("acl create --principal alice --allow Read,write --topic shop. --prefix", "User:alice allow read topic shop. prefixed *")
	admin.ok("acl create --principal user:alice --principal CN=b,O=c --deny describe-configs --cluster --group g --host 127.0.0.1")
	alice.fed("a\n").ok("produce shop.orders")
	alice.prints("consume shop.orders -e", "a\n")
	alice.fails("acl list", "klamm acl create")

	admin.fails("acl create --principal alice --allow read", "where")
	admin.fails("acl create --principal alice --allow fly --cluster", "describe-configs")
	admin.fails("acl create --principal alice --deny read --topic shop.*", "--prefix")
	admin.fails("acl delete -y", "at least one")
	admin.fails("acl delete -y --topic=", "--topic is empty")
	admin.fails("acl delete --principal alice", "--yes")
	admin.ok("acl delete --principal alice --allow write -y")
	for filter, want := range map[string]int{
		"": 5, "--principal alice": 3, "--principal CN=b,O=c --group g": 1, "--prefix": 1, "--host 127.0.0.1": 4, "--topic x": 0,
	} {
		if got := decoded[[]aclDescription](admin, "acl list "+filter); len(got) != want {
			t.Errorf("%q lists %v, want %d", filter, got, want)
		}
	}
	alice.fed("b\n").fails("produce shop.orders", "klamm acl create")

	var out sharedText
	remarks, wait := alice.background("consume shop.orders", nil, &out)
	out.await(t, "a")
	admin.prints("user delete alice", "Deleted user alice.\n")
	if wait() != 1 {
		t.Error("a deleted user's consume did not fail")
	}
	contains(t, remarks.String(), `refuses the login of "alice"`)
	admin.fails("user delete alice", "klamm user list")
	alice.fails("topic list --sasl scram-sha-512", "the password")
}
