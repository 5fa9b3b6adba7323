package security

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func joinByRegex(member, pattern string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: member, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicRegex: &pattern, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func TestARegexMatchesOnlyWhatItsUserMayDescribe(t *testing.T) {
	t.Parallel()
	addr, ctx := cluster(t, 1, withACLs(settings{"group.consumer.assignment.interval.ms": "0"})).Addr(), bounded(t)
	admin, alice := client(t, addr, as("admin")), client(t, addr, as("alice"))
	createTopics(t, admin, "open", "secret")
	grant(t, admin, allow("alice", kadm.OpRead).Topics("open").Groups("g"))
	names := map[[16]byte]string{}
	for name, topic := range must(kadm.NewClient(admin).ListTopicsWithInternal(ctx)) {
		names[topic.ID] = name
	}

	req := joinByRegex("m", ".*")
	wantAssigned := func(want ...string) {
		t.Helper()
		var got []string
		for len(got) < len(want) {
			resp := must(req.RequestWith(ctx, alice))
			if errors.Is(kerr.ErrorForCode(resp.ErrorCode), kerr.CoordinatorLoadInProgress) {
				continue
			}
			wantCode(t, "a heartbeat", resp.ErrorCode, nil)
			req.MemberEpoch, got = resp.MemberEpoch, nil
			for _, topic := range resp.Assignment.Topics {
				got = append(got, names[topic.TopicID])
			}
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Fatalf("the member was assigned %q, want %q", got, want)
		}
	}
	wantAssigned("open")
	grant(t, admin, allow("alice", kadm.OpDescribe).Topics("secret"))
	wantAssigned("open", "secret")
}

func TestCostlyPatternsAreRefused(t *testing.T) {
	t.Parallel()
	c, ctx := client(t, cluster(t, 1, nil).Addr()), bounded(t)
	pattern := strings.Repeat("(?:.?){1000}", 20)
	wantCode(t, "subscribing", must(joinByRegex("m", pattern).RequestWith(ctx, c)).ErrorCode, kerr.InvalidRegularExpression)
	list := kmsg.ListTransactionsRequest{TransactionalIDPattern: &pattern}
	wantCode(t, "listing", must(list.RequestWith(ctx, c.Broker(1))).ErrorCode, kerr.InvalidRegularExpression)
}
