package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

func (f *fixture) endTxn(producerID int64, commit bool) {
	f.t.Helper()
	f.code(protocol.Code(f.WriteMarker(f.ctx, replica.Marker{LeaderEpoch: -1, ProducerID: producerID, Commit: commit})), nil)
}

func (f *fixture) fetchStable(topic string, partition int32) kmsg.OffsetFetchResponseTopicPartition {
	return f.OffsetFetch(f.ctx, &kmsg.OffsetFetchRequest{
		Version: 7, Group: testGroup, RequireStable: true,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
	}).Topics[0].Partitions[0]
}

func TestCommitAnswersEachPartition(t *testing.T) {
	scenario(t, func(f *fixture) {
		req := commitRequest("", -1, "a", 0, 5)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions,
			kmsg.OffsetCommitRequestTopicPartition{Partition: 1, Metadata: new(strings.Repeat("x", 4097))},
			kmsg.OffsetCommitRequestTopicPartition{Partition: 2, Metadata: new(strings.Repeat("é", 4096))},
			kmsg.OffsetCommitRequestTopicPartition{Partition: 9})
		req.Topics = append(req.Topics, commitRequest("", -1, "missing", 0, 5).Topics...)
		var got []string
		for _, t := range f.OffsetCommit(f.ctx, req).Topics {
			for _, p := range t.Partitions {
				got = append(got, fmt.Sprintf("%s-%d:%d", t.Topic, p.Partition, p.ErrorCode))
			}
		}
		f.equal(got, []string{"a-9:3", "a-0:0", "a-1:12", "a-2:0", "missing-0:3"})
		f.failOver()
		f.offsetsAre("a-0=5", "a-2=0")
		f.equal(f.fetchStable("b", 0), kmsg.OffsetFetchResponseTopicPartition{Offset: -1, LeaderEpoch: -1, Metadata: new("")})
		f.groupIs("classic Empty")
	})
}

func TestCommitNeedsMembership(t *testing.T) {
	scenario(t, func(f *fixture) {
		req := commitRequest("m", 1, "a", 0, 5)
		f.code(f.OffsetCommit(f.ctx, req).Topics[0].Partitions[0].ErrorCode, kerr.GroupIDNotFound)
		req.Version = 8
		f.code(f.OffsetCommit(f.ctx, req).Topics[0].Partitions[0].ErrorCode, kerr.IllegalGeneration)
		f.stableAlone(joinRequest("", "a"), "")
		f.code(f.commit("", -1, "a", 0, 5), kerr.UnknownMemberID)
		f.code(f.commit("m", 1, "a", 0, 5), kerr.UnknownMemberID)
		f.offsetsAre()
	})
}

func TestOffsetsByTopicID(t *testing.T) {
	scenario(t, func(f *fixture) {
		req := commitRequest("", -1, "", 1, 7)
		req.Version, req.Topics[0].TopicID = 10, coordtest.TopicID("other")
		f.code(f.OffsetCommit(f.ctx, req).Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicID)
		req.Topics[0].TopicID = coordtest.TopicID("a")
		f.code(f.OffsetCommit(f.ctx, req).Topics[0].Partitions[0].ErrorCode, nil)
		groups := f.OffsetFetch(f.ctx, &kmsg.OffsetFetchRequest{Version: 10, Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: testGroup},
			{Group: testGroup, Topics: []kmsg.OffsetFetchRequestGroupTopic{
				{TopicID: coordtest.TopicID("other"), Partitions: []int32{1}}, {TopicID: coordtest.TopicID("a"), Partitions: []int32{1}},
			}},
		}}).Groups
		f.equal(groups[0].Topics[0], groups[1].Topics[0])
		f.equal([]any{groups[0].Topics[0].TopicID, groups[0].Topics[0].Partitions[0].Offset}, []any{coordtest.TopicID("a"), int64(7)})
		f.code(groups[1].Topics[1].Partitions[0].ErrorCode, kerr.UnknownTopicID)
	})
}

func TestFailedCommitIsNeverRead(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commit("", -1, "a", 0, 5), nil)
		f.log.OnAppend(func(*storage.Append) error { return kerr.NotEnoughReplicas })
		f.code(f.commit("", -1, "a", 0, 6), kerr.CoordinatorNotAvailable)
		f.offsetsAre("a-0=5")

		f.log.OnAppend(nil)
		f.log.Hold()
		f.code(f.commit("", -1, "a", 0, 7), kerr.CoordinatorNotAvailable)
		f.code(f.OffsetFetch(f.ctx, &kmsg.OffsetFetchRequest{Version: 7, Group: testGroup}).ErrorCode, kerr.CoordinatorNotAvailable)
		f.log.Depose()
		f.failOver()
		f.offsetsAre("a-0=5")
	})
}

func TestOversizedCommitStoresNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		member := <-f.join(joinRequest("", "a"))
		<-f.sync(member)
		waiting := f.join(joinRequest("", "a"))
		req := commitRequest(member.MemberID, 1, "a", 0, 5)
		for range 300 {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Metadata: new(strings.Repeat("x", 4000)),
			})
		}
		f.code(f.OffsetCommit(f.ctx, req).Topics[0].Partitions[0].ErrorCode, kerr.UnknownServerError)
		f.offsetsAre()
		f.equal(len(waiting), 0)
	})
}

func TestTransactionalOffsets(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commit("", -1, "a", 0, 1), nil)
		f.code(f.txnCommit(7, "a", 0, 10), nil)
		f.code(f.txnCommit(7, "a", 1, 11), nil)
		f.code(f.txnCommit(8, "a", 2, 12), nil)
		f.code(f.commit("", -1, "a", 1, 2), nil) // later in the log than the transaction's, so it wins
		f.failOver()
		f.offsetsAre("a-0=1", "a-1=2")
		f.code(f.fetchStable("a", 0).ErrorCode, kerr.UnstableOffsetCommit)
		f.endTxn(7, true)
		f.endTxn(8, false)
		for range 2 {
			f.offsetsAre("a-0=10", "a-1=2")
			f.code(f.fetchStable("a", 2).ErrorCode, nil)
			f.failOver()
		}
	})
}

func TestTransactionalOffsetsAreVerified(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.verifyErr = kerr.TransactionAbortable
		f.code(f.txnCommit(7, "a", 0, 10), kerr.InvalidTxnState)
		f.verifyErr = kerr.NotEnoughReplicas
		f.code(f.txnCommit(7, "a", 0, 10), kerr.CoordinatorNotAvailable)
		f.verifyErr = nil
		f.log.OnAppend(func(*storage.Append) error { return kerr.InvalidProducerEpoch })
		f.code(f.txnCommit(7, "a", 0, 10), kerr.InvalidProducerEpoch)
		f.code(f.fetchStable("a", 0).ErrorCode, nil)
		f.equal(f.verified, 3)
	})
}

func TestLateMarkerLeavesTheNextTransactionOpen(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.txnCommit(7, "a", 0, 10), nil)
		f.code(protocol.Code(f.WriteMarker(f.ctx, replica.Marker{LeaderEpoch: 9, ProducerID: 7, Commit: true})), kerr.NotLeaderForPartition)
		f.log.OnAppend(func(a *storage.Append) error { a.Duplicate = true; return nil })
		f.endTxn(7, true)
		f.code(f.fetchStable("a", 0).ErrorCode, kerr.UnstableOffsetCommit)
	})
}

func TestOffsetExpiry(t *testing.T) {
	scenario(t, func(f *fixture) {
		req := joinRequest("", "a")
		req.SessionTimeoutMillis = 1_800_000
		member := f.stableAlone(req, "")
		f.code(f.commit(member.MemberID, 1, "a", 0, 1), nil)
		f.code(f.commit(member.MemberID, 1, "b", 0, 2), nil)
		f.code(f.commit(member.MemberID, 1, "b", 1, 3), nil)
		f.code(f.txnCommit(7, "b", 1, 4), nil)
		time.Sleep(9 * time.Minute)
		f.offsetsAre("a-0=1", "b-0=2", "b-1=3")
		time.Sleep(3 * time.Minute)
		f.offsetsAre("a-0=1", "b-1=3") // one is subscribed to, and one has a transaction pending

		f.endTxn(7, false)
		f.code(f.leave(member.MemberID), nil) // an empty group's retention runs from now
		time.Sleep(9 * time.Minute)
		f.failOver()
		f.offsetsAre("a-0=1", "b-1=3")
		time.Sleep(3 * time.Minute)
		f.equal(f.groups(), []string(nil))

		old := commitRequest("", -1, "a", 0, 9)
		old.Version, old.RetentionTimeMillis = 2, 3_600_000
		f.OffsetCommit(f.ctx, old)
		f.failOver()
		time.Sleep(59 * time.Minute)
		f.offsetsAre("a-0=9")
		time.Sleep(3 * time.Minute)
		f.offsetsAre()
	}, "offsets.retention.minutes", "10", "offsets.retention.check.interval.ms", "60000")
}

func TestOffsetsOfDeletedTopicsGo(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.topic("c", 1)
		for _, topic := range []string{"a", "b", "c"} {
			f.code(f.commit("", -1, topic, 0, 1), nil)
		}
		f.code(f.txnCommit(7, "a", 1, 2), nil)
		f.change(&image.RemoveTopicRecord{ID: coordtest.TopicID("a")})
		f.endTxn(7, true)
		f.offsetsAre("b-0=1", "c-0=1")

		f.Reconcile(coordtest.WithTopic(f.t, f.image, systopic.Offsets, 1, 2, 0))
		f.image, _ = f.image.With(&image.RemoveTopicRecord{ID: coordtest.TopicID("b")}) // while another broker leads
		f.failOver()
		f.offsetsAre("c-0=1")
	})
}

func TestOffsetDelete(t *testing.T) {
	scenario(t, func(f *fixture) {
		partition := []kmsg.OffsetDeleteRequestTopicPartition{{}}
		req := &kmsg.OffsetDeleteRequest{Group: testGroup, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: "a", Partitions: partition}, {Topic: "b", Partitions: partition},
		}}
		f.code(f.OffsetDelete(f.ctx, req).ErrorCode, kerr.GroupIDNotFound)
		member := f.stableAlone(joinRequest("", "a"), "")
		f.commit(member.MemberID, 1, "a", 0, 1)
		f.commit(member.MemberID, 1, "b", 0, 2)
		resp := f.OffsetDelete(f.ctx, req)
		f.code(resp.Topics[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic)
		f.code(resp.Topics[1].Partitions[0].ErrorCode, nil)
		f.failOver()
		f.offsetsAre("a-0=1")
	})
}

func BenchmarkOffsetCommit(b *testing.B) {
	f := newFixture(b)
	defer f.Close()
	req := commitRequest("", -1, "a", 0, 5)
	b.ReportAllocs()
	for b.Loop() {
		f.code(f.OffsetCommit(f.ctx, req).Topics[0].Partitions[0].ErrorCode, nil)
	}
}
