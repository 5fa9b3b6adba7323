package security

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shareFixture has the topics "open" and "secret" of one record each, and the empty share group "g" at their starts.
type shareFixture struct {
	*testing.T
	addr  string
	admin *kgo.Client
	ids   map[string][16]byte
}

func newShareFixture(t *testing.T) shareFixture { return newShareFixtureOn(t, 1) }

func newShareFixtureOn(t *testing.T, nodes int) shareFixture {
	addr := cluster(t, nodes, withACLs(settings{"group.share.assignment.interval.ms": "0"})).Addr()
	f := shareFixture{t, addr, client(t, addr, as("admin")), map[string][16]byte{}}
	createTopics(t, f.admin, "open", "secret")
	for name, topic := range must(kadm.NewClient(f.admin).ListTopics(bounded(t))) {
		f.ids[name] = topic.ID
		check(t, produce(t, f.admin, name, name))
	}
	wantCode(t, "the first reset", f.reset(f.admin, 0).ErrorCode, nil)
	return f
}

func (f shareFixture) reset(c *kgo.Client, offset int64) *kmsg.AlterShareGroupOffsetsResponse {
	at := []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}}
	req := kmsg.AlterShareGroupOffsetsRequest{GroupID: "g", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: "open", Partitions: at}, {Topic: "secret", Partitions: at},
	}}
	return must(req.RequestWith(bounded(f.T), c))
}

func (f shareFixture) offsets(c *kgo.Client, topics ...string) kmsg.DescribeShareGroupOffsetsResponseGroup {
	group := kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: "g"}
	for _, name := range topics {
		group.Topics = append(group.Topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: name, Partitions: []int32{0}})
	}
	req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{group}}
	return must(req.RequestWith(bounded(f.T), c)).Groups[0]
}

func (f shareFixture) wantStart(topic string, want int64) {
	f.Helper()
	if got := f.offsets(f.admin, topic).Topics[0].Partitions[0].StartOffset; got != want {
		f.Fatalf("the group starts at %d of %s, want %d", got, topic, want)
	}
}

func (f shareFixture) fetch(w wire, epoch int32, topic string) *kmsg.ShareFetchResponse {
	req := &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new("g"), MemberID: new("m"), ShareSessionEpoch: epoch,
		MaxWaitMillis: int32((patience / 2).Milliseconds()), MaxBytes: 1 << 20, MaxRecords: 10, BatchSize: 10,
	}
	if topic != "" {
		req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: f.ids[topic], Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)}}
	}
	return w.ask(req).(*kmsg.ShareFetchResponse)
}

func (f shareFixture) acceptFirst(w wire, epoch int32, topic string) *kmsg.ShareAcknowledgeResponse {
	acks := []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{AcknowledgeTypes: []int8{1}}}
	return w.ask(&kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: new("g"), MemberID: new("m"), ShareSessionEpoch: epoch,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{
			{TopicID: f.ids[topic], Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{AcknowledgementBatches: acks}}},
		},
	}).(*kmsg.ShareAcknowledgeResponse)
}

func joinShareGroup(w wire, epoch int32, topics ...string) *kmsg.ShareGroupHeartbeatResponse {
	req := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: "g", MemberID: "m", MemberEpoch: epoch, SubscribedTopicNames: topics}
	return w.ask(req).(*kmsg.ShareGroupHeartbeatResponse)
}

func TestShareConsumersNeedTheGroupAndTheTopic(t *testing.T) {
	t.Parallel()
	f := newShareFixture(t)
	grant(t, f.admin, allow("bob", kadm.OpRead).Topics("open"))
	grant(t, f.admin, allow("bob", kadm.OpDescribe).Groups("g"))
	bob := dialAs(t, f.addr, "bob")
	wantCode(t, "joining without the group", joinShareGroup(bob, 0, "open").ErrorCode, kerr.GroupAuthorizationFailed)
	wantCode(t, "fetching without the group", f.fetch(bob, 0, "open").ErrorCode, kerr.GroupAuthorizationFailed)

	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("open").Groups("g"))
	alice := dialAs(t, f.addr, "alice")
	wantCode(t, "subscribing to a hidden topic", joinShareGroup(alice, 0, "open", "secret").ErrorCode, kerr.TopicAuthorizationFailed)
	wantCode(t, "joining", joinShareGroup(alice, 0, "open").ErrorCode, nil)
	refused := f.fetch(alice, 0, "secret").Topics[0].Partitions[0]
	wantCode(t, "fetching a hidden topic", refused.ErrorCode, kerr.TopicAuthorizationFailed)
	got := f.fetch(alice, 0, "open").Topics[0].Partitions[0]
	if len(refused.Records) > 0 || len(got.AcquiredRecords) != 1 {
		t.Fatalf("got %+v of the hidden topic and %+v of the other", refused, got)
	}
	wantCode(t, "acknowledging without the group", f.acceptFirst(bob, 1, "open").ErrorCode, kerr.GroupAuthorizationFailed)

	must(kadm.NewClient(f.admin).DeleteACLs(bounded(t), allow("alice", kadm.OpRead).AllowHosts().Topics("open")))
	check(t, produce(t, f.admin, "open", "second"))
	wantCode(t, "acknowledging after a revocation",
		f.acceptFirst(alice, 1, "open").Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	wantCode(t, "fetching on in the same session", f.fetch(alice, 2, "").Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	f.wantStart("open", 0)

	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("open"))
	wantCode(t, "acknowledging", f.acceptFirst(alice, 3, "open").Topics[0].Partitions[0].ErrorCode, nil)
	f.wantStart("open", 1)
}

func TestShareGroupsShowOnlyWhatMayBeDescribed(t *testing.T) {
	t.Parallel()
	f := newShareFixture(t)
	alice := client(t, f.addr, as("alice"))
	describe := func() kmsg.ShareGroupDescribeResponseGroup {
		req := &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{"g"}}
		return dialAs(t, f.addr, "alice").ask(req).(*kmsg.ShareGroupDescribeResponse).Groups[0]
	}
	wantCode(t, "describing without the group", describe().ErrorCode, kerr.GroupAuthorizationFailed)
	req := &kmsg.DescribeShareGroupOffsetsRequest{Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "g"}}}
	wantCode(t, "offsets without the group",
		dialAs(t, f.addr, "alice").ask(req).(*kmsg.DescribeShareGroupOffsetsResponse).Groups[0].ErrorCode, kerr.GroupAuthorizationFailed)

	grant(t, f.admin, allow("alice", kadm.OpDescribe).Topics("open").Groups("g"))
	wantCode(t, "describing", describe().ErrorCode, nil)
	if all := f.offsets(alice).Topics; len(all) != 1 || all[0].Topic != "open" {
		t.Errorf("all offsets are %+v", all)
	}
	named := f.offsets(alice, "secret").Topics[0].Partitions[0]
	wantCode(t, "a hidden topic's offsets", named.ErrorCode, kerr.TopicAuthorizationFailed)
	if named.StartOffset != -1 {
		t.Errorf("the refusal shows the offset %d", named.StartOffset)
	}

	member, ctx := dialAs(t, f.addr, "admin"), bounded(t)
	for beat := joinShareGroup(member, 0, "secret"); beat.Assignment == nil || len(beat.Assignment.TopicPartitions) == 0; {
		check(t, ctx.Err())
		time.Sleep(time.Millisecond)
		beat = joinShareGroup(member, beat.MemberEpoch)
	}
	hidden := describe()
	wantCode(t, "a group that reads a hidden topic", hidden.ErrorCode, kerr.TopicAuthorizationFailed)
	if len(hidden.Members) > 0 {
		t.Errorf("the refusal shows %+v", hidden.Members)
	}
}

func TestShareOffsetsChangeOnlyWhereAllowed(t *testing.T) {
	t.Parallel()
	f := newShareFixture(t)
	alice := client(t, f.addr, as("alice"))
	forget := func() *kmsg.DeleteShareGroupOffsetsResponse {
		req := kmsg.DeleteShareGroupOffsetsRequest{
			GroupID: "g", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "open"}, {Topic: "secret"}},
		}
		return must(req.RequestWith(bounded(t), alice))
	}
	want := map[string]error{"open": nil, "secret": kerr.TopicAuthorizationFailed}
	grant(t, f.admin, allow("alice", kadm.OpDescribe).Topics("secret").Groups("g"))
	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("open"))
	wantCode(t, "resetting with Describe", f.reset(alice, 1).ErrorCode, kerr.GroupAuthorizationFailed)
	f.wantStart("open", 0)

	grant(t, f.admin, allow("alice", kadm.OpRead).Groups("g"))
	reset := f.reset(alice, 1).Topics
	for i := range len(want) {
		wantCode(t, "resetting "+reset[i].Topic, reset[i].Partitions[0].ErrorCode, want[reset[i].Topic])
	}
	wantCode(t, "deleting with Read", forget().ErrorCode, kerr.GroupAuthorizationFailed)
	f.wantStart("open", 1)

	grant(t, f.admin, allow("alice", kadm.OpDelete).Groups("g"))
	deleted := forget().Topics
	for i := range len(want) {
		wantCode(t, "deleting "+deleted[i].Topic, deleted[i].ErrorCode, want[deleted[i].Topic])
	}
	f.wantStart("open", -1)
	f.wantStart("secret", 0)
}
