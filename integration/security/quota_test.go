package security

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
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
	wantError(t, "a quota that is not enforced", setQuota(t, admin, "request_percentage", 50, alice), kerr.InvalidRequest)
}
