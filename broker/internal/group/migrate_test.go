package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

func embedded(topic string, partitions ...int32) string {
	a := kmsg.ConsumerMemberAssignment{Version: 1}
	if len(partitions) > 0 {
		a.Topics = []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: partitions}}
	}
	return string(a.AppendTo(nil))
}

func cooperativeJoin(member string, owned ...int32) *kmsg.JoinGroupRequest {
	req := joinRequest(member, "a")
	sub := kmsg.ConsumerMemberMetadata{
		Version: 1, Topics: []string{"a"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: owned}},
	}
	req.Protocols[0].Metadata = sub.AppendTo(nil)
	return req
}

func TestLiveGroupMigratesAndComesBack(t *testing.T) {
	scenario(t, func(f *fixture) {
		old := f.stableAlone(joinRequest("", "a"), embedded("a", 0, 1, 2, 3))
		f.code(f.commit(old.MemberID, 1, "a", 0, 5), nil)
		modern := f.consumer("new", "a")
		modern.holds(2, "")
		f.failOver()
		f.groupIs("consumer Reconciling")

		f.code(f.heartbeat(old), kerr.RebalanceInProgress)
		old = <-f.join(cooperativeJoin(old.MemberID, 0, 1, 2, 3))
		f.equal([]any{old.Generation, old.LeaderID, string((<-f.sync(old)).MemberAssignment)}, []any{int32(1), "", embedded("a", 0, 1)})
		modern.gets(2, "")
		f.code(f.heartbeat(old), kerr.RebalanceInProgress)
		old = <-f.join(cooperativeJoin(old.MemberID, 0, 1))
		f.code((<-f.sync(old)).ErrorCode, nil)
		modern.gets(2, "a2 a3")
		f.code(f.heartbeat(old), nil)

		f.code(modern.leave(epochLeave), nil)
		f.groupIs("classic PreparingRebalance")
		f.failOver() // the leaver's partitions must not be left without an owner
		f.code(f.heartbeat(old), kerr.RebalanceInProgress)
		old = f.stableAlone(joinRequest(old.MemberID, "a"), embedded("a", 0, 1, 2, 3))
		f.equal(old.Generation, int32(3))
		f.offsetsAre("a-0=5")
	})
}

func TestStaticMemberMigratesInPlace(t *testing.T) {
	scenario(t, func(f *fixture) {
		first, second := f.stablePair(staticJoinRequest("one"), staticJoinRequest("two"))
		rejoin := staticJoinRequest("one")
		rejoin.MemberID = first.MemberID
		waiting := f.join(rejoin)
		second = <-f.join(joinRequest(second.MemberID, "a"))
		first = <-waiting
		<-f.sync(first, first.MemberID, embedded("a", 0, 1), second.MemberID, embedded("a", 2, 3))

		modern := &consumer{f: f, id: "new", instance: new("two")}
		modern.subscribe("a")
		modern.holds(3, "a2 a3")
		f.code(f.heartbeat(first), nil)

		modern.leave(epochStaticLeave)
		second = <-f.join(staticJoinRequest("two"))
		f.groupIs("classic Stable")
		f.equal(string((<-f.sync(second)).MemberAssignment), embedded("a", 2, 3))
		f.code(f.heartbeat(first), nil)
	})
}

func TestDowngradeWithNewSubscriptionRebalances(t *testing.T) {
	scenario(t, func(f *fixture) {
		modern := &consumer{f: f, id: "new", instance: new("one")}
		modern.subscribe("b")
		other := f.stableAlone(joinRequest("", "a"), "")
		f.code((<-f.join(staticJoinRequest("one"))).ErrorCode, nil)
		f.groupIs("classic PreparingRebalance")
		f.code(f.heartbeat(other), kerr.RebalanceInProgress)
	})
}

func TestUpgradeDuringRebalanceHonoursOwnedPartitions(t *testing.T) {
	scenario(t, func(f *fixture) {
		<-f.join(cooperativeJoin("", 0, 1, 2, 3))
		f.consumer("new", "a").holds(2, "")
	})
}

func TestSecondUpgradeKnowsWhatIsStillOwned(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.stableAlone(joinRequest("", "a"), embedded("a", 0, 1, 2, 3))
		f.consumer("first", "a").leave(epochLeave)
		f.consumer("second", "a").holds(3, "")
	})
}

func TestUpgradeRefusals(t *testing.T) {
	refused := func(req *kmsg.JoinGroupRequest, assignment string, settings ...string) {
		scenario(t, func(f *fixture) {
			member := f.stableAlone(req, assignment)
			f.code((&consumer{f: f, id: "new"}).subscribe("a"), kerr.GroupIDNotFound)
			f.code(f.heartbeat(member), nil)
			f.groupIs("classic Stable")
		}, settings...)
	}
	connect := joinRequest("", "a")
	connect.ProtocolType = "connect"
	refused(connect, "")
	refused(joinRequest("", "a"), "garbage")
	refused(joinRequest("", "a"), string((&kmsg.ConsumerMemberAssignment{UserData: []byte("x")}).AppendTo(nil)))
	refused(joinRequest("", "a"), "", "group.consumer.migration.policy", "downgrade")
}

func TestClassicMembersTakeOverWithoutDowngrade(t *testing.T) {
	scenario(t, func(f *fixture) {
		modern := f.consumer("new", "a")
		old := f.stableAlone(joinRequest("", "a"), "")
		modern.leave(epochLeave)
		f.code(f.heartbeat(old), kerr.RebalanceInProgress)
		old = <-f.join(joinRequest(old.MemberID, "a"))
		f.equal(string((<-f.sync(old)).MemberAssignment), embedded("a", 0, 1, 2, 3))
		time.Sleep(11 * time.Second)
		f.groupIs("consumer Empty")
		f.equal((<-f.join(joinRequest("", "a"))).Generation, int32(1))
	}, "group.consumer.migration.policy", "upgrade")
}

func TestUpgradeCutShortLeavesTheClassicGroup(t *testing.T) {
	scenario(t, func(f *fixture) {
		old := f.stableAlone(joinRequest("", "a"), embedded("a", 0, 1, 2, 3))
		f.change(&image.ConfigsRecord{
			Kind: image.TopicConfig, Name: systopic.Offsets, Configs: map[string]string{"max.message.bytes": "620"},
		})
		appends := 0
		f.log.OnAppend(func(*storage.Append) error {
			appends++
			if appends == 2 {
				return kerr.KafkaStorageError
			}
			return nil
		})
		f.code((&consumer{f: f, id: "new"}).subscribe("a"), kerr.NotCoordinator)
		f.groupIs("classic Stable")
		f.code(f.heartbeat(old), nil)
		f.leave(old.MemberID)
		f.DeleteGroups(f.ctx, &kmsg.DeleteGroupsRequest{Groups: []string{testGroup}})
		f.failOver()
		f.equal(f.groups(), []string(nil))
	})
}
