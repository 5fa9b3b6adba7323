package security

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func setQuota(t *testing.T, c *kgo.Client, key string, value float64, entity ...kadm.ClientQuotaEntityComponent) error {
	entry := kadm.AlterClientQuotaEntry{Entity: entity, Ops: []kadm.AlterClientQuotaOp{{Key: key, Value: value, Remove: value == 0}}}
	return must(kadm.NewClient(c).AlterClientQuotas(bounded(t), []kadm.AlterClientQuotaEntry{entry}))[0].Err
}

type throttles chan time.Duration

func (c throttles) OnBrokerThrottle(_ kgo.BrokerMetadata, d time.Duration, _ bool) {
	select {
	case c <- d:
	default:
	}
}

func TestQuotas(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(settings{"allow.everyone.if.no.acl.found": "true"})).Addr()
	admin := client(t, addr, as("admin"))
	createTopics(t, admin, "t")
	alice, anyID := kadm.ClientQuotaEntityComponent{Type: "user", Name: new("alice")}, kadm.ClientQuotaEntityComponent{Type: "client-id"}
	check(t, setQuota(t, admin, "producer_byte_rate", 100, alice))
	check(t, setQuota(t, admin, "consumer_byte_rate", 100, anyID))
	check(t, setQuota(t, admin, "consumer_byte_rate", 1e9, alice, anyID))

	// 100,000 bytes at 100 a second, less the 10 seconds by which a client may run ahead.
	for user, throttled := range map[string][2]bool{"alice": {true, false}, "bob": {false, true}} {
		writes, reads := make(throttles, 1), make(throttles, 1)
		check(t, produce(t, client(t, addr, as(user), kgo.WithHooks(writes), kgo.ProducerBatchCompression(kgo.NoCompression())),
			"t", strings.Repeat("x", 100_000)))
		must(consume(t, client(t, addr, as(user), kgo.WithHooks(reads), kgo.ConsumeTopics("t"))))
		for i, told := range []throttles{writes, reads} {
			if (len(told) > 0) != throttled[i] {
				t.Errorf("%s, quota %d: throttled is not %v", user, i, throttled[i])
			} else if throttled[i] {
				if d := <-told; d < 990*time.Second || d > 995*time.Second {
					t.Errorf("%s is throttled for %v", user, d)
				}
			}
		}
	}

	count := func(strict bool, components ...kadm.DescribeClientQuotaComponent) int {
		return len(must(kadm.NewClient(admin).DescribeClientQuotas(bounded(t), strict, components)))
	}
	named := kadm.DescribeClientQuotaComponent{Type: "user", MatchName: new("alice")}
	byDefault := kadm.DescribeClientQuotaComponent{Type: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}
	got := [...]int{
		count(false), count(true), count(false, named), count(true, named), count(false, byDefault), count(true, named, byDefault),
	}
	if got != [...]int{3, 0, 2, 1, 2, 1} {
		t.Errorf("the filters select %v", got)
	}
	check(t, setQuota(t, admin, "producer_byte_rate", 0, alice))
	if count(false) != 2 {
		t.Error("an entity outlives its last quota")
	}
	wantError(t, "a fraction", setQuota(t, admin, "producer_byte_rate", 1.5, alice), kerr.InvalidRequest)
	wantError(t, "a quota for addresses", setQuota(t, admin, "connection_creation_rate", 50, alice), kerr.InvalidRequest)
}

func scrape(t *testing.T, node *brokertest.Node) []byte {
	req := must(http.NewRequestWithContext(bounded(t), http.MethodGet, "http://"+node.HTTPAddr()+"/metrics", nil))
	req.SetBasicAuth("admin", "admin-secret")
	req.Close = true
	resp := must(http.DefaultClient.Do(req))
	defer resp.Body.Close()
	return must(io.ReadAll(resp.Body))
}

func TestMutationQuotaHoldsOnAllBrokersTogether(t *testing.T) {
	t.Parallel()
	c := cluster(t, 3, withACLs(settings{"allow.everyone.if.no.acl.found": "true"}))
	addrs := c.Addrs()
	admin := client(t, addrs[0], as("admin"))
	check(t, setQuota(t, admin, "controller_mutation_rate", 0.001, kadm.ClientQuotaEntityComponent{Type: "user"}))
	create := func(broker int, user string, version int16, name string) *kmsg.CreateTopicsResponse {
		topics := []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 2, ReplicationFactor: 1}}
		return dialAs(t, addrs[broker], user).ask(&kmsg.CreateTopicsRequest{Version: version, Topics: topics}).(*kmsg.CreateTopicsResponse)
	}

	// Two partitions are 2,000 s of the quota.
	for _, step := range []struct {
		broker      int
		user, topic string
		version     int16
		want        error
		throttle    time.Duration
	}{
		{0, "alice", "a", 7, nil, 0},
		{1, "alice", "b", 7, kerr.ThrottlingQuotaExceeded, 2000 * time.Second},
		{2, "alice", "b", 5, nil, 4000 * time.Second},
		{1, "bob", "c", 7, nil, 0},
	} {
		resp := create(step.broker, step.user, step.version, step.topic)
		wantCode(t, step.user+" creates "+step.topic, resp.Topics[0].ErrorCode, step.want)
		if got := time.Duration(resp.ThrottleMillis) * time.Millisecond; got > step.throttle || got < step.throttle/2 {
			t.Errorf("%+v: throttled for %v", step, got)
		}
	}

	// The oldest version has no throttle time, and its connection is held back all the same.
	create(0, "bob", 0, "e")
	if held := regexp.MustCompile(`throttled_seconds_total\{quota="controller_mutation_rate"\} [1-9]`); !held.Match(scrape(t, c.Node(1))) {
		t.Error("a client of version 0 is not held back")
	}

	w := dialAs(t, addrs[2], "alice")
	used := &kmsg.MetadataRequest{Version: 4, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("d")}}}
	wantCode(t, "creation by use", w.ask(used).(*kmsg.MetadataResponse).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	found := w.ask(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).(*kmsg.FindCoordinatorResponse)
	wantCode(t, "a topic that the broker needs", found.ErrorCode, nil)
}
