package group

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func shareScenario(t *testing.T, script func(*fixture)) {
	scenario(t, func(f *fixture) {
		f.change(&image.FeatureRecord{Name: image.ShareVersion, Level: 1})
		script(f)
	})
}

func (f *fixture) shareBeat(member string, epoch int32, topics ...string) (nextEpoch int32) {
	f.t.Helper()
	req := &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: testGroup, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: topics,
	}
	resp := f.ShareGroupHeartbeat(f.ctx, Client{}, req)
	f.code(resp.ErrorCode, nil)
	return resp.MemberEpoch
}

// startsAre compares all of the group's start offsets, each as "topic-partition=offset".
func (f *fixture) startsAre(want ...string) {
	f.t.Helper()
	topics, err := f.ShareOffsets(f.ctx, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: testGroup})
	f.equal(err, nil)
	var got []string
	for _, t := range topics {
		for _, p := range t.Partitions {
			got = append(got, fmt.Sprintf("%s-%d=%d", t.Topic, p.Partition, p.Start))
		}
	}
	f.equal(got, want)
}

func TestAddedSharePartitionStartsAtItsFirstRecord(t *testing.T) {
	shareScenario(t, func(f *fixture) {
		epoch := f.shareBeat("m", epochJoin, "b")
		f.topic("b", 3)
		f.shareBeat("m", epoch)
		f.startsAre("b-0=-1", "b-1=-1", "b-2=0")

		f.shareBeat("m", epochLeave)
		f.topic("b", 4)
		f.failOver()
		f.shareBeat("m", epochJoin, "b")
		f.startsAre("b-0=-1", "b-1=-1", "b-2=0", "b-3=0")
	})
}

func TestTopicCreatedUnderAShareSubscriptionStartsAtItsFirstRecord(t *testing.T) {
	shareScenario(t, func(f *fixture) {
		f.shareBeat("m", epochJoin, "b", "c")
		f.topic("c", 1)
		again := [16]byte{1}
		f.change(&image.RemoveTopicRecord{ID: coordtest.TopicID("b")}, &image.TopicRecord{Name: "b", ID: again},
			&image.PartitionRecord{TopicID: again, Partition: &image.Partition{}})
		f.failOver()
		f.shareBeat("m", epochLeave) // before it has heard of either
		f.startsAre("b-0=0", "c-0=0")
	})
}

func TestLaterShareSubscriptionLeavesTheStartToTheSetting(t *testing.T) {
	shareScenario(t, func(f *fixture) {
		epoch := f.shareBeat("m", epochJoin, "b")
		f.topic("c", 1)
		epoch = f.shareBeat("m", epoch, "b", "c") // within the assignment interval
		f.failOver()
		f.shareBeat("m", epoch)
		f.startsAre("b-0=-1", "b-1=-1", "c-0=-1")
	})
}
