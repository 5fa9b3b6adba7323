package security

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/internal/admin/auditlog"
	"github.com/klamm-mq/klamm/protocol/private"
)

const auditTopic = "__audit_log"

// awaitEvents waits until each text begins the line of some event, and returns all lines. A line has the user, the action, the
// resources, the outcome and the remarks, with bars between them.
func awaitEvents(t *testing.T, c *kgo.Client, wanted ...string) []string {
	t.Helper()
	var lines []string
	isMissing := func(want string) bool {
		return !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, want) })
	}
	for ctx := bounded(t); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		lines = nil
		reader, err := auditlog.Open(ctx, c, auditlog.Filter{})
		for err == nil && !reader.Done() {
			var entries []auditlog.Entry
			entries, err = reader.Next(ctx, 1000)
			for _, e := range entries {
				lines = append(lines, strings.Join([]string{e.Actor.User.Name, e.Action(), e.Concerns(), e.Outcome(), e.Remarks()}, "|"))
				if e.Unmapped.EventType != "lifecycle" && e.Source.IP == "" {
					t.Fatalf("an event lacks the address: %+v", e)
				}
			}
		}
		if err == nil && !slices.ContainsFunc(wanted, isMissing) {
			return lines
		}
		if deadline, _ := ctx.Deadline(); time.Until(deadline) < time.Second {
			break
		}
	}
	missing := slices.DeleteFunc(wanted, func(want string) bool { return !isMissing(want) })
	t.Fatalf("the audit log lacks %q, and has:\n%s", missing, strings.Join(lines, "\n"))
	return nil
}

func auditor(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	return client(t, addr, append(private.ClientOptions(), opts...)...)
}

func TestAuditLogHasLoginsRefusalsAndChangesAndNoSecrets(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(settings{"audit.enable": "true"})).Node(1).Addr()
	root, alice := auditor(t, addr, as("admin")), client(t, addr, as("alice"), kgo.AllowAutoTopicCreation())
	admin, ctx := kadm.NewClient(root), bounded(t)

	createTopics(t, root, "orders", "payroll")
	grant(t, root, allow("alice", kadm.OpAll).Topics("orders", "fresh").Groups("billing"))
	check(t, produce(t, alice, "orders", "a-private-record"))
	check(t, produce(t, alice, "fresh", "a-private-record"))
	wantError(t, "produce", produce(t, alice, "payroll", "a-private-record"), kerr.TopicAuthorizationFailed)
	offsets := kadm.Offsets{"orders": {0: {Topic: "orders", At: 1, LeaderEpoch: -1, Metadata: "a-private-note"}}}
	check(t, kadm.NewClient(alice).CommitAllOffsets(ctx, "billing", offsets))
	must(kadm.NewClient(alice).DeleteTopics(ctx, "orders", "payroll"))
	must(admin.DeleteTopics(ctx, "missing"))
	must(admin.ValidateCreateTopics(ctx, 1, 1, nil, "only-validated"))
	must(admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "carol", Mechanism: 1, Iterations: 4096, Password: "a-private-word"}}))
	must(admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "ssl.key.password", Value: new("a-private-word")}}, 1))
	dial(t, addr).login("bob", "a-private-word")
	dial(t, addr).served()
	abandoned := dial(t, addr)
	abandoned.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	abandoned.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,n=carol,r=abcdefghijklmnop")})
	abandoned.Close()

	lines := awaitEvents(t, root,
		"|Broker 1||success|the broker started",
		"alice|Login PLAIN||success",
		"bob|Login PLAIN||failure|the credentials were refused",
		"carol|Login SCRAM-SHA-256||failure|the client did not finish",
		"|Login||failure|the client did not use SASL",
		"admin|CreateTopics|topic payroll|success",
		`admin|CreateACLs|topic orders, user alice|success|created an ACL {"host":"*","operation":"ALL"`,
		`alice|CreateTopics|topic fresh|success|created a topic {"auto":true}`,
		`alice|OffsetCommit|group billing, topic orders|success|set a group's offsets {"offset":1,"partition":0}`,
		"alice|Metadata|topic payroll|denied|needs DESCRIBE",
		"alice|DeleteTopics|topic orders|success",
		"alice|DeleteTopics|topic payroll|denied|needs DELETE",
		"admin|DeleteTopics|topic missing|failure|UNKNOWN_TOPIC_OR_PARTITION",
		"admin|AlterUserSCRAMCredentials|user carol|success|set a user's password",
		`admin|IncrementalAlterConfigs|broker 1|failure|INVALID_REQUEST {"settings":["ssl.key.password=[hidden]"]}`,
	)
	for _, line := range lines {
		for _, unwanted := range []string{"a-private", "-secret", "only-validated", "|Produce|", "|cluster|denied"} {
			if strings.Contains(line, unwanted) {
				t.Errorf("the audit log has %s", line)
			}
		}
	}
}

func TestAuditLogOfReadsAndWritesNeedsNoAuthorizer(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, settings{"audit.enable": "true", "audit.event.types": "produce,consume,describe"}).Node(1).Addr()
	c := auditor(t, addr, kgo.ConsumeTopics("orders"))
	createTopics(t, c, "orders")
	check(t, produce(t, c, "orders", "a-private-record"))
	must(consume(t, c))
	check(t, produce(t, client(t, addr, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()), "orders", "a-private-record"))
	must(kadm.NewClient(c).DescribeTopicConfigs(bounded(t), "orders", "missing"))
	lines := awaitEvents(t, c, "ANONYMOUS|Produce|topic orders|success", "ANONYMOUS|Fetch|topic orders|success",
		"ANONYMOUS|Produce|topic orders|unknown",
		"ANONYMOUS|DescribeConfigs|topic orders|success", "ANONYMOUS|DescribeConfigs|topic missing|failure")
	if text := fmt.Sprint(lines); strings.Contains(text, "a-private") || strings.Contains(text, "CreateTopics") {
		t.Errorf("the audit log has %s", text)
	}
}

func TestAuditLogHasLoginsByCertificate(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	b, _, err := startWithConfig(t, broker.Config{Settings: settings{
		"listeners": "SSL://127.0.0.1:0", "ssl.client.auth": "required", "audit.enable": "true",
		"ssl.keystore.location": file(t, ca.issue("broker").bothPEM()), "ssl.truststore.location": file(t, ca.certPEM()),
	}})
	check(t, err)
	forged := wire{t, tls.Client(dial(t, b.Addr()), ca.trusted(newAuthority().issue("root")))}
	if forged.served() {
		t.Fatal("a forged certificate was served")
	}
	awaitEvents(t, auditor(t, b.Addr(), kgo.DialTLSConfig(ca.trusted(ca.issue("bob")))),
		"CN=bob,O=Example|Login TLS||success", "|Login TLS||failure|tls: ")
}

func TestNoClientCanAlterTheAuditLog(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(settings{"audit.enable": "true"})).Node(1).Addr()
	root := auditor(t, addr, as("admin"), kgo.ClientID("__admin_client"))
	admin, ctx := kadm.NewClient(root), bounded(t)
	awaitEvents(t, root, "|Broker 1||success")

	wantError(t, "produce", produce(t, root, auditTopic, "{}"), kerr.InvalidTopicException)
	trimmed := must(admin.DeleteRecords(ctx, kadm.Offsets{auditTopic: {0: {Topic: auditTopic, At: 1}}}))
	wantError(t, "trim", trimmed.Error(), kerr.InvalidTopicException)
	if must(admin.DeleteTopics(ctx, auditTopic)).Error() == nil || must(admin.CreatePartitions(ctx, 1, auditTopic)).Error() == nil {
		t.Error("the topic was deleted or given a partition")
	}
	marker := kmsg.WriteTxnMarkersRequestMarker{
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: auditTopic, Partitions: []int32{0}}},
	}
	marked := dialAs(t, addr, "admin").ask(&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}})
	wantCode(t, "marker", marked.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics[0].Partitions[0].ErrorCode, kerr.InvalidTopicException)

	alter := func(change kadm.AlterConfig) error {
		return must(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{change}, auditTopic))[0].Err
	}
	for _, setting := range []string{
		"retention.ms=1", "retention.bytes=1", "cleanup.policy=compact", "delivery.delay.ms=9999999", "unclean.leader.election.enable=true",
	} {
		name, value, _ := strings.Cut(setting, "=")
		wantError(t, setting, alter(kadm.AlterConfig{Name: name, Value: &value}), kerr.InvalidConfig)
	}
	wantError(t, "unset", alter(kadm.AlterConfig{Op: kadm.DeleteConfig, Name: "retention.ms"}), kerr.InvalidConfig)
	check(t, alter(kadm.AlterConfig{Name: "retention.ms", Value: new("-1")}))

	_, err := consume(t, client(t, addr, as("bob"), kgo.ConsumeTopics(auditTopic)))
	wantError(t, "read without an ACL", err, kerr.TopicAuthorizationFailed)
	grant(t, root, allow("alice", kadm.OpRead).Topics(auditTopic))
	first, err := consume(t, client(t, addr, as("alice"), kgo.ConsumeTopics(auditTopic)))
	if !strings.Contains(first, `"class_uid":6002`) {
		t.Error(errors.Join(err, fmt.Errorf("the first record is %s", first)))
	}
	awaitEvents(t, auditor(t, addr, as("alice")), "admin|DeleteTopics|topic __audit_log|failure")
}
