package security

import (
	"slices"
	"strings"
	"testing"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/issuer"
	"github.com/klamm-mq/klamm/integration/kdc"
	"github.com/klamm-mq/klamm/internal/kerberos"
	"github.com/klamm-mq/klamm/protocol/private"
)

func linesWith(lines []string, text string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.Contains(line, text) })
}

func TestAuditLogHasLoginsByToken(t *testing.T) {
	t.Parallel()
	mock := issuer.StartMock(t)
	b, _, err := startWithConfig(t, broker.Config{HTTP: "127.0.0.1:0", Settings: withTokens(mock, settings{"audit.enable": "true"})})
	check(t, err)

	alice, bob, expired := mock.Token("alice"), mock.Token("bob"), mock.BadTokens("carol")["expired"]
	dial(t, b.Addr()).showToken(alice)
	refused := dial(t, b.Addr())
	refused.showToken(expired)
	refused.Close()
	getWithToken(bounded(t), b, "/metrics", bob)
	getWithToken(bounded(t), b, "/metrics", expired)

	lines := awaitEvents(t, auditor(t, b.Addr(), bearing(mock.Token("admin"))),
		"alice|Login OAUTHBEARER||success", "carol|Login OAUTHBEARER||failure|the token expired",
		"bob|Login Bearer||success", "bob|GET /metrics|cluster|denied", "carol|Login Bearer||failure|the token expired")
	for _, token := range []string{alice, bob, expired} {
		if leaks := linesWith(lines, strings.Split(token, ".")[1][:20]); len(leaks) > 0 {
			t.Errorf("the audit log has a token: %s", leaks)
		}
	}
}

func TestAuditLogHasLoginsByTicket(t *testing.T) {
	t.Parallel()
	fake := kdc.NewFake(etypeID.AES256_CTS_HMAC_SHA1_96)
	s := withTickets(file(t, fake.Keytab()), kdc.Service+"@"+kdc.Realm)
	s["audit.enable"], s["sasl.enabled.mechanisms"] = "true", "GSSAPI,PLAIN"
	b, _, err := startWithConfig(t, broker.Config{Settings: s})
	check(t, err)

	own := kerberos.ParsePrincipal("carol@" + kdc.Realm)
	ticket, key := fake.Ticket(own.Name(), func(*messages.EncTicketPart) {})
	session, first, err := kerberos.Initiate(own, ticket, key)
	check(t, err)
	w := dial(t, b.Addr())
	_, last, err := session.Challenge(w.authenticate("GSSAPI", string(first)).SASLAuthBytes)
	check(t, err)
	w.authenticate("", string(last))
	dial(t, b.Addr()).authenticate("GSSAPI", string(first))

	awaitEvents(t, auditor(t, b.Addr(), as("admin")), "carol|Login GSSAPI||success",
		"carol@"+kdc.Realm+"|Login GSSAPI||failure|the ticket's authenticator has been used before")
}

func TestAuditLogHasMirrorsAndTheBucket(t *testing.T) {
	t.Parallel()
	source := cluster(t, 1, nil).Addr()
	createTopics(t, client(t, source), "orders")
	addr := cluster(t, 1, withACLs(settings{"audit.enable": "true"})).Addr()
	root, alice := auditor(t, addr, as("admin")), auditor(t, addr, as("alice"))

	create := private.AlterMirrorArgs{Action: private.MirrorCreate, Mirror: "old", Source: source, TopicPattern: ".*"}
	for _, c := range []*kgo.Client{alice, root} {
		for _, req := range []kmsg.Request{
			&private.AlterMirror{Args: create},
			&private.AlterMirror{Args: private.AlterMirrorArgs{Action: private.MirrorFailover, Mirror: "only-tried", DryRun: true}},
			&private.AlterMirror{Args: private.AlterMirrorArgs{Action: private.MirrorDelete, Mirror: "missing"}},
			&private.AlterMirror{Args: private.AlterMirrorArgs{Action: private.MirrorPause, Mirror: "old", Topics: []string{"orders"}}},
			&private.RestoreTopic{Args: private.RestoreTopicArgs{Topic: "payroll", As: "again"}},
			&private.ClaimBucket{},
		} {
			must(c.Request(bounded(t), req))
		}
	}

	lines := awaitEvents(t, root,
		"alice|AlterMirror|cluster|denied|needs ALTER", "alice|RestoreTopic|cluster|denied", "alice|ClaimBucket|cluster|denied",
		`admin|AlterMirror|mirror old|success|changed a mirror {"acls":false,"action":"create","groups":"","source":"`+source,
		"admin|AlterMirror|mirror missing|failure",
		`admin|AlterMirror|mirror old, topic orders|success|changed a mirror {"action":"pause"}`,
		`admin|RestoreTopic|topic again|failure|UNKNOWN_TOPIC_OR_PARTITION {"from":"payroll"}`,
		"admin|ClaimBucket|cluster|failure|INVALID_REQUEST",
	)
	if tried := linesWith(lines, "only-tried"); len(tried) > 0 {
		t.Errorf("a dry run counts as a change: %s", tried)
	}
}

func TestAuditLogHasOnlyTheFirstCommitsOfAConsumerWithoutAGroup(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(settings{"audit.enable": "true"})).Addr()
	root := auditor(t, addr, as("admin"))
	createTopics(t, root, "orders")
	commit := func(group string, offset int64) *kmsg.OffsetCommitRequest {
		return &kmsg.OffsetCommitRequest{Version: 2, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}},
		}}
	}
	// This client waits for the coordinator.
	must(root.Request(bounded(t), commit("first", 0)))

	consumer := dialAs(t, addr, "admin")
	for offset := range int64(20) {
		resp := consumer.ask(commit("billing", offset)).(*kmsg.OffsetCommitResponse)
		wantCode(t, "commit", resp.Topics[0].Partitions[0].ErrorCode, nil)
	}
	createTopics(t, root, "afterwards")

	lines := linesWith(awaitEvents(t, root, "admin|CreateTopics|topic afterwards"), "group billing")
	if len(lines) != 5 || !strings.Contains(lines[0], `{"offset":4,"partition":0}`) {
		t.Errorf("the audit log has %s", lines)
	}
}
