package security

import (
	"maps"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

func (f shareFixture) set(c kmsg.Requestor, name, value string) (errorCode int16) {
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
	return must(req.RequestWith(bounded(f.T), c)).Resources[0].ErrorCode
}

func TestDeadLettersAreNoWayAroundTheACLs(t *testing.T) {
	t.Parallel()
	f := newShareFixture(t)
	grant(t, f.admin, allow("alice", kadm.OpAlterConfigs, kadm.OpDescribe).Groups("g"))
	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("open"))
	grant(t, f.admin, allow("alice", kadm.OpWrite).Topics("dlq.a", "dlq.b"))
	alice := client(t, f.addr, append(private.ClientOptions(), as("alice"))...)

	wantCode(t, "naming a topic without Write", f.set(alice, config.DeadLetterTopic, " dlq.other"), kerr.TopicAuthorizationFailed)
	wantCode(t, "naming her own", f.set(alice, config.DeadLetterTopic, "dlq.a"), nil)
	wantCode(t, "copying a hidden topic", f.set(alice, config.DeadLetterCopy, " TRUE"), kerr.TopicAuthorizationFailed)
	replace := kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: config.DeadLetterCopy, Value: new("true")}},
	}}}
	wantCode(t, "the same with AlterConfigs", must(replace.RequestWith(bounded(t), alice)).Resources[0].ErrorCode,
		kerr.TopicAuthorizationFailed)
	wantCode(t, "the administrator names a topic", f.set(f.admin, config.DeadLetterTopic, "dlq.hidden"), nil)
	wantCode(t, "the administrator copies", f.set(f.admin, config.DeadLetterCopy, "true"), nil)
	wantCode(t, "turning the copies her way", f.set(alice, config.DeadLetterTopic, "dlq.b"), kerr.TopicAuthorizationFailed)

	describe := private.DescribeShareLetters{Args: private.DescribeShareLettersArgs{Group: "g"}}
	got := must(describe.Send(bounded(t), alice))
	if got.Topic != "" || got.Obstacle != "" || !got.TopicHidden || len(got.Partitions) != 1 || got.Partitions[0].Topic != "open" {
		t.Errorf("she is shown %+v", got)
	}

	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("secret"))
	wantCode(t, "turning them with Read on all", f.set(alice, config.DeadLetterTopic, "dlq.b"), nil)
}

func TestEveryBrokerKnowsWhichTopicsAGroupWouldCopy(t *testing.T) {
	t.Parallel()
	f := newShareFixtureOn(t, 3)
	grant(t, f.admin, allow("alice", kadm.OpAlterConfigs).Groups("g"))
	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("open"))
	alice := client(t, f.addr, as("alice"))
	for id := 1; id <= 3; id++ {
		wantCode(t, "copying a hidden topic", f.set(alice.Broker(id), config.DeadLetterCopy, "true"), kerr.TopicAuthorizationFailed)
	}
	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("secret"))
	for id := 1; id <= 3; id++ {
		wantCode(t, "copying with Read on all", f.set(alice.Broker(id), config.DeadLetterCopy, "true"), nil)
	}
}

func TestATopicThatTheGroupTakesUpLaterIsCopiedOnlyWithRead(t *testing.T) {
	t.Parallel()
	f := newShareFixture(t)
	// A compacted topic must take the letters that have no copy, and so no key.
	must(kadm.NewClient(f.admin).CreateTopic(bounded(t), 1, 1,
		map[string]*string{config.DeadLetterEnable: new("true"), "cleanup.policy": new("compact")}, "dlq.a"))
	forget := kmsg.DeleteShareGroupOffsetsRequest{GroupID: "g", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "secret"}}}
	wantCode(t, "forgetting the hidden topic", must(forget.RequestWith(bounded(t), f.admin)).Topics[0].ErrorCode, nil)
	grant(t, f.admin, allow("alice", kadm.OpAlterConfigs).Groups("g"))
	grant(t, f.admin, allow("alice", kadm.OpRead, kadm.OpWrite).Topics("open", "dlq.a"))
	alice := client(t, f.addr, as("alice"), kgo.ConsumeTopics("dlq.a"))
	wantCode(t, "naming her topic", f.set(alice, config.DeadLetterTopic, "dlq.a"), nil)
	wantCode(t, "copying", f.set(alice, config.DeadLetterCopy, "true"), nil)
	wantCode(t, "wiping her name", f.set(alice, controller.DeadLetterUser, ""), kerr.InvalidConfig)
	wantCode(t, "another setting", f.set(f.admin, "share.auto.offset.reset", "earliest"), nil)

	worker := client(t, f.addr, as("admin"), kgo.ShareGroup("g"), kgo.ConsumeTopics("open", "secret"),
		kgo.FetchMaxWait(20*time.Millisecond))
	wantLetters := func(want map[string]string) {
		t.Helper()
		for rejected := 0; rejected < len(want); {
			fetches := worker.PollFetches(bounded(t))
			check(t, fetches.Err())
			rejected += fetches.NumRecords()
			worker.MarkAcks(kgo.AckReject)
			check(t, worker.FlushAcks(bounded(t)))
		}
		got := map[string]string{}
		for len(got) < len(want) {
			fetches := alice.PollFetches(bounded(t))
			check(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				got[string(r.Headers[0].Value)] = string(r.Value)
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("the letters' topics and values are %q, want %q", got, want)
		}
	}
	wantLetters(map[string]string{"open": "open", "secret": ""})

	wantCode(t, "the administrator copies", f.set(f.admin, config.DeadLetterCopy, "true"), nil)
	check(t, produce(t, f.admin, "secret", "shared"))
	wantLetters(map[string]string{"secret": "shared"})
}
