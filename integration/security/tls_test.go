package security

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm-mq/klamm/broker"
)

func dialTLS(t *testing.T, addr string, c *tls.Config) wire {
	return wire{t, tls.Client(dial(t, addr).Conn, c)}
}

func TestStores(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	own, trustPEM := ca.issue("broker"), file(t, ca.certPEM())
	p12 := file(t, must(pkcs12.Modern.Encode(own.key, own.cert, []*x509.Certificate{ca.cert}, "store")))
	oneLine := strings.NewReplacer("\n", " ").Replace
	encrypted := armor("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(own.key, []byte("key"), nil)))
	for name, c := range map[string]struct {
		settings settings
		refusal  string
	}{
		"PEM with CRLF": {
			settings: settings{
				"ssl.keystore.location": file(t, strings.ReplaceAll(own.bothPEM(), "\n", "\r\n")), "ssl.truststore.location": trustPEM,
			},
		},
		"text on one line": {settings: settings{
			"listener.name.ssl.ssl.keystore.key": oneLine(encrypted), "ssl.key.password": "key",
			"ssl.keystore.certificate.chain": oneLine(own.certPEM()), "ssl.truststore.certificates": oneLine(ca.certPEM()),
		}},
		"PKCS12": {settings: settings{
			"ssl.keystore.location": p12, "ssl.keystore.password": "store", "ssl.truststore.password": "trust",
			"ssl.truststore.location": file(t, must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.cert}, "trust"))),
		}},
		"JCEKS":          {settings{"ssl.keystore.location": file(t, "\xce\xce\xce\xce\x00\x00\x00\x02")}, "keytool -importkeystore"},
		"wrong password": {settings{"ssl.keystore.location": p12, "ssl.keystore.password": "wrong"}, "ssl.keystore.password"},
		"no key store":   {settings{}, "ssl.keystore.location"},
		"no trust store": {settings{"ssl.keystore.location": file(t, own.bothPEM())}, "ssl.truststore.location"},
		"old versions": {
			settings{
				"ssl.keystore.location": file(t, own.bothPEM()), "ssl.truststore.location": trustPEM, "ssl.enabled.protocols": "TLSv1.1",
			}, "no safe suite",
		},
	} {
		maps.Copy(c.settings, settings{"listeners": "SSL://:9093", "ssl.client.auth": "required"})
		b, _, err := startWithConfig(t, broker.Config{Settings: c.settings, Listen: "127.0.0.1:0"})
		switch {
		case c.refusal != "":
			if err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s: got %v, want %q", name, err, c.refusal)
			}
		case err != nil:
			t.Errorf("%s: %v", name, err)
		case !dialTLS(t, b.Addr(), ca.trusted(ca.issue("client"))).served():
			t.Errorf("%s: a client with a certificate is not served", name)
		case dialTLS(t, b.Addr(), ca.trusted(nil)).served(), dialTLS(t, b.Addr(), ca.trusted(newAuthority().issue("client"))).served():
			t.Errorf("%s: a client with no trusted certificate is served", name)
		}
	}
}

func TestCertificatesAreReloaded(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	path := file(t, ca.issue("old").bothPEM())
	addr := cluster(t, 1, settings{"listeners": "SSL://:0", "ssl.keystore.location": path}).Addr()
	first := dialTLS(t, addr, ca.trusted(nil))
	first.apis()
	renewed := ca.issue("renewed").bothPEM()
	// The file becomes readable with no change to its size or time, as after a chown.
	for _, step := range []struct{ content, want string }{{strings.Repeat("x", len(renewed)), "old"}, {renewed, "renewed"}} {
		check(t, os.WriteFile(path, []byte(step.content), 0o600))
		check(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
		w := dialTLS(t, addr, ca.trusted(nil))
		w.apis()
		if got := w.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName; got != step.want {
			t.Errorf("the broker shows %q, want %q", got, step.want)
		}
	}
	if !first.served() {
		t.Error("the reload closed a connection")
	}
}

// With ACLs on and no rule for the brokers, replication and transaction markers still pass.
func TestMutualTLSForClientsAndPeers(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	c := cluster(t, 3, settings{
		"listeners": "SSL://:0", "security.inter.broker.protocol": "SSL", "ssl.client.auth": "required", "cluster.secret": "shared",
		"ssl.keystore.location": file(t, ca.issue("broker").bothPEM()), "ssl.truststore.location": file(t, ca.certPEM()),
		"ssl.principal.mapping.rules": "RULE:^CN=(A.*?),O=Example$/$1/L, DEFAULT", "min.insync.replicas": "3",
		"authorizer.class.name": standardAuthorizer, "super.users": "User:CN=root,O=Example",
	})
	showing := func(name string) kgo.Opt { return kgo.DialTLSConfig(ca.trusted(ca.issue(name))) }
	root := client(t, c.Addr(), showing("root"))
	createTopics(t, root, "orders")
	grant(t, root, allow("alice", kadm.OpWrite, kadm.OpRead).Topics("orders").TransactionalIDs("t"))
	awaitACLs(t, root, 4)

	large := strings.Repeat("0123456789", 50_000)
	alice := client(t, c.Addr(), showing("Alice"), kgo.TransactionalID("t"), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	check(t, alice.BeginTransaction())
	check(t, produce(t, alice, "orders", large))
	check(t, alice.EndTransaction(bounded(t), kgo.TryCommit))
	if got, err := consume(t, alice); got != large {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
	wantError(t, "another certificate", produce(t, client(t, c.Addr(), showing("bob")), "orders", "x"), kerr.TopicAuthorizationFailed)
}

func TestAKeyInItsOwnFileIsReloaded(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	old, renewed := ca.issue("old"), ca.issue("renewed")
	certificate, key := file(t, old.certPEM()), file(t, old.keyPEM())
	addr := cluster(t, 1, settings{"listeners": "SSL://:0", "ssl.keystore.location": certificate, "ssl.keystore.key.location": key}).Addr()
	// The old pair stays while only one of the two files is new.
	for _, step := range []struct{ path, content, want string }{
		{key, renewed.keyPEM(), "old"}, {certificate, renewed.certPEM(), "renewed"},
	} {
		check(t, os.WriteFile(step.path, []byte(step.content), 0o600))
		check(t, os.Chtimes(step.path, time.Time{}, time.Unix(1, 0)))
		w := dialTLS(t, addr, ca.trusted(nil))
		w.apis()
		if got := w.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName; got != step.want {
			t.Errorf("the broker shows %q, want %q", got, step.want)
		}
	}
}

func TestPeerPortTakesOnlySuperUsersCertificates(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	port := make(chan string, 1)
	_, _, err := startWithConfig(t, broker.Config{
		Listen: "127.0.0.1:0", Peers: "1@127.0.0.1:1", Env: broker.Env{Listen: reportPeerPort(port)},
		Settings: settings{
			"security.inter.broker.protocol": "SSL", "ssl.client.auth": "required", "authorizer.class.name": standardAuthorizer,
			"ssl.keystore.location": file(t, ca.issue("broker").bothPEM()), "ssl.truststore.location": file(t, ca.certPEM()),
			"super.users": "User:CN=broker,O=Example",
		},
	})
	check(t, err)
	addr := <-port
	for name, want := range map[string]bool{"broker": true, "alice": false} {
		w := dialTLS(t, addr, ca.trusted(ca.issue(name)))
		_, err := w.Write([]byte("KLAMMPR1" + strings.Repeat("c", 32)))
		if err == nil {
			_, err = w.Read(make([]byte, 1))
		}
		if (err == nil) != want {
			t.Errorf("%s on the peer port: %v", name, err)
		}
	}
}

func TestBrokersDialOnlySuperUsers(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	for name, want := range map[string]bool{"broker": true, "alice": false} {
		for _, identification := range []string{"https", ""} {
			shown := []byte(ca.issue(name).bothPEM())
			peer := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
				Certificates: []tls.Certificate{must(tls.X509KeyPair(shown, shown))},
			}))
			t.Cleanup(func() { _ = peer.Close() })
			env := broker.Env{Listen: listenOnLoopback, Dial: func(ctx context.Context, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", peer.Addr().String())
			}}
			b, err := broker.Start(broker.Config{
				DataDir: t.TempDir(), HTTP: "off", Listen: "127.0.0.1:0", Peers: "1@127.0.0.1:1,2@127.0.0.1:2", Env: env,
				Settings: settings{
					"security.inter.broker.protocol": "SSL", "ssl.client.auth": "required", "authorizer.class.name": standardAuthorizer,
					"ssl.keystore.location": file(t, ca.issue("broker").bothPEM()), "ssl.truststore.location": file(t, ca.certPEM()),
					"super.users": "User:CN=broker,O=Example", "ssl.endpoint.identification.algorithm": identification,
				},
			})
			check(t, err)
			t.Cleanup(b.Abort)
			conn := must(peer.Accept())
			if err := conn.(*tls.Conn).HandshakeContext(bounded(t)); (err == nil) != want {
				t.Errorf("dialling %s with identification %q: %v", name, identification, err)
			}
			_ = conn.Close()
		}
	}
}
