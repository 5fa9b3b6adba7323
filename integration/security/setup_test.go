package security

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/magiconair/properties"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// documented returns the server.properties of docs/security.md, with this test's files and addresses.
func documented(t *testing.T, ca *identity) settings {
	_, text, _ := strings.Cut(string(must(os.ReadFile("../../docs/security.md"))), "```properties\n")
	text, _, _ = strings.Cut(text, "```")
	return must(properties.LoadString(strings.NewReplacer(
		"/etc/klamm/broker.pem", file(t, ca.issue("kafka-1").bothPEM()),
		"/etc/klamm/ca.pem", file(t, ca.certPEM()), "kafka-1:9092", "127.0.0.1:0",
	).Replace(text))).Map()
}

func TestDocumentedSetUp(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	s := documented(t, ca)
	s["initial.user.password"], s["cluster.secret"] = "admin-secret", "cluster-secret"
	addrs, ctx := cluster(t, 3, s).Addrs(), bounded(t)
	secured := kgo.DialTLSConfig(ca.trusted(nil))
	login := func(user string) kgo.Opt {
		return kgo.SASL(scram.Auth{User: user, Pass: user + "-secret"}.AsSha256Mechanism())
	}

	admin := client(t, addrs[0], secured, login("admin"))
	users := must(kadm.NewClient(admin).AlterUserSCRAMs(ctx, nil,
		[]kadm.UpsertSCRAM{{User: "shop", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "shop-secret"}}))
	check(t, users.Error())
	grant(t, admin, allow("shop", kadm.OpWrite, kadm.OpCreate, kadm.OpRead, kadm.OpDescribe).
		Topics("orders").ResourcePatternType(kadm.ACLPatternPrefixed))
	grant(t, admin, allow("shop", kadm.OpRead).Groups("orders").ResourcePatternType(kadm.ACLPatternPrefixed))
	createTopics(t, admin, "payroll")
	for len(admin.DiscoveredBrokers()) < len(addrs) && ctx.Err() == nil {
		admin.ForceMetadataRefresh()
		time.Sleep(10 * time.Millisecond)
	}
	awaitACLs(t, admin, 5)

	shop := client(t, addrs[1], secured, login("shop"), kgo.AllowAutoTopicCreation())
	check(t, produce(t, shop, "orders", "hello"))
	got, err := consume(t, client(t, addrs[2], secured, login("shop"), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("orders-mail")))
	if got != "hello" {
		t.Errorf("consumed %q, %v", got, err)
	}
	wantError(t, "another's topic", produce(t, shop, "payroll", "raise"), kerr.TopicAuthorizationFailed)
	wantError(t, "an unknown user", ping(t, addrs[0], secured, login("nobody")), kerr.SaslAuthenticationFailed)
	if dialTLS(t, addrs[0], ca.trusted(nil)).served() {
		t.Error("served with no login")
	}
}
