package group

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const testGroup = "g"

// failer is what *testing.T and *rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// fixture is a coordinator with one shard, and the topics "a" (4 partitions) and "b" (2).
type fixture struct {
	*Coordinator
	t         failer
	ctx       context.Context
	log       *coordtest.Log
	image     *image.Image
	epoch     int32
	verifyErr error
	verified  int
}

func newFixture(t failer, settings ...string) *fixture {
	values := map[string]string{"group.consumer.assignment.interval.ms": "0"}
	for i := 0; i < len(settings); i += 2 {
		values[settings[i]] = settings[i+1]
	}
	cfg, _, err := config.Load(config.FromMap(values))
	if err != nil {
		t.Fatalf("%v", err)
	}
	var topic coordtest.Topic
	f := &fixture{t: t, ctx: context.Background(), log: topic.Partition(0), image: image.Empty()}
	f.Coordinator = New(Options{
		NodeID: 1,
		Config: func() *config.Broker { return cfg },
		Open: func(partition, epoch int32) (Log, error) {
			log, err := topic.Open(partition, epoch)
			return log.(Log), err
		},
		Verify: func(context.Context, string, int64, int16, []protocol.TopicPartition, bool) []error {
			f.verified++
			return []error{f.verifyErr}
		},
	})
	f.change(&image.FeatureRecord{Name: image.GroupVersion, Level: 1})
	f.topic("a", 4)
	f.topic("b", 2)
	f.topic(systopic.Offsets, 1)
	return f
}

func scenario(t *testing.T, script func(*fixture), settings ...string) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, settings...)
		defer f.Close()
		script(f)
	})
}

func (f *fixture) change(records ...image.Record) {
	var err error
	f.image, err = f.image.With(records...)
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	f.Reconcile(f.image)
}

// topic creates or grows a topic.
func (f *fixture) topic(name string, partitions int32) {
	f.image = coordtest.WithTopic(f.t, f.image, name, partitions, 1, f.epoch)
	f.Reconcile(f.image)
}

// failOver replaces the shard by one loaded from the log.
func (f *fixture) failOver() {
	f.epoch++
	f.topic(systopic.Offsets, 1)
	synctest.Wait()
}

func (f *fixture) code(got int16, want *kerr.Error) {
	f.t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		f.t.Fatalf("got error %v, want %v", kerr.ErrorForCode(got), want)
	}
}

func (f *fixture) equal(got, want any) {
	f.t.Helper()
	if !reflect.DeepEqual(got, want) {
		f.t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

// start runs a call until it ends or blocks.
func start[R any](call func() R) <-chan R {
	done := make(chan R, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

// groups lists each group as "id type state".
func (f *fixture) groups() (list []string) {
	resp := f.ListGroups(f.ctx, &kmsg.ListGroupsRequest{Version: 5})
	f.code(resp.ErrorCode, nil)
	for _, g := range resp.Groups {
		list = append(list, fmt.Sprint(g.Group, " ", g.GroupType, " ", g.GroupState))
	}
	return list
}

func (f *fixture) groupIs(want string) {
	f.t.Helper()
	f.equal(f.groups(), []string{testGroup + " " + want})
}

func commitRequest(member string, generation int32, topic string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Version: 9, Group: testGroup, MemberID: member, Generation: generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}},
		}},
	}
}

func (f *fixture) commit(member string, generation int32, topic string, partition int32, offset int64) int16 {
	return f.OffsetCommit(f.ctx, commitRequest(member, generation, topic, partition, offset)).Topics[0].Partitions[0].ErrorCode
}

func (f *fixture) txnCommit(producerID int64, topic string, partition int32, offset int64) int16 {
	return f.TxnOffsetCommit(f.ctx, &kmsg.TxnOffsetCommitRequest{
		Version: 3, TransactionalID: "t", Group: testGroup, ProducerID: producerID, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}},
		}},
	}).Topics[0].Partitions[0].ErrorCode
}

// offsetsAre compares all of the group's offsets, each as "topic-partition=offset".
func (f *fixture) offsetsAre(want ...string) {
	f.t.Helper()
	resp := f.OffsetFetch(f.ctx, &kmsg.OffsetFetchRequest{Version: 7, Group: testGroup})
	f.code(resp.ErrorCode, nil)
	var got []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			got = append(got, fmt.Sprintf("%s-%d=%d", t.Topic, p.Partition, p.Offset))
		}
	}
	f.equal(got, want)
}

func joinRequest(member string, topics ...string) *kmsg.JoinGroupRequest {
	sub := kmsg.ConsumerMemberMetadata{Version: 1, Topics: topics}
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: testGroup, MemberID: member, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 30_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: sub.AppendTo(nil)}},
	}
}

func staticJoinRequest(instance string) *kmsg.JoinGroupRequest {
	req := joinRequest("", "a")
	req.Version, req.InstanceID = 9, &instance
	return req
}

func (f *fixture) join(req *kmsg.JoinGroupRequest) <-chan *kmsg.JoinGroupResponse {
	return start(func() *kmsg.JoinGroupResponse { return f.JoinGroup(f.ctx, Client{"client", "/host"}, req) })
}

// sync takes member IDs and their assignments in turn.
func (f *fixture) sync(as *kmsg.JoinGroupResponse, parts ...string) <-chan *kmsg.SyncGroupResponse {
	req := &kmsg.SyncGroupRequest{Version: 3, Group: testGroup, MemberID: as.MemberID, Generation: as.Generation}
	for i := 0; i < len(parts); i += 2 {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: parts[i], MemberAssignment: []byte(parts[i+1]),
		})
	}
	return start(func() *kmsg.SyncGroupResponse { return f.SyncGroup(f.ctx, req) })
}

func (f *fixture) heartbeat(as *kmsg.JoinGroupResponse) int16 {
	return f.Heartbeat(f.ctx, &kmsg.HeartbeatRequest{
		Version: 4, Group: testGroup, MemberID: as.MemberID, Generation: as.Generation,
	}).ErrorCode
}

func (f *fixture) leave(member string) int16 {
	return f.LeaveGroup(f.ctx, &kmsg.LeaveGroupRequest{Group: testGroup, MemberID: member}).ErrorCode
}

// stableAlone makes a classic group of one, with the given assignment.
func (f *fixture) stableAlone(req *kmsg.JoinGroupRequest, assignment string) *kmsg.JoinGroupResponse {
	f.t.Helper()
	joined := <-f.join(req)
	f.code(joined.ErrorCode, nil)
	f.code((<-f.sync(joined, joined.MemberID, assignment)).ErrorCode, nil)
	return joined
}

// stablePair makes a classic group of two, in generation 2.
func (f *fixture) stablePair(first, second *kmsg.JoinGroupRequest) (leader, follower *kmsg.JoinGroupResponse) {
	f.t.Helper()
	first.MemberID = f.stableAlone(first, "all").MemberID
	waiting := f.join(second)
	leader, follower = <-f.join(first), <-waiting
	f.code((<-f.sync(leader, leader.MemberID, "L", follower.MemberID, "F")).ErrorCode, nil)
	f.code((<-f.sync(follower)).ErrorCode, nil)
	return leader, follower
}
