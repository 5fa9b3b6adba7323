package group

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type heartbeatRequest = kmsg.ConsumerGroupHeartbeatRequest

// consumer is a client of the consumer protocol that takes and gives up partitions at once.
type consumer struct {
	f        *fixture
	id       string
	instance *string
	visible  func(topic string) bool
	epoch    int32
	owned    []kmsg.ConsumerGroupHeartbeatRequestTopic
	last     *kmsg.ConsumerGroupHeartbeatResponse
}

func (c *consumer) send(edit func(*heartbeatRequest)) int16 {
	req := &heartbeatRequest{
		Version: 1, Group: testGroup, MemberID: c.id, MemberEpoch: c.epoch, InstanceID: c.instance, RebalanceTimeoutMillis: -1,
		Topics: append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, c.owned...),
	}
	if c.epoch == 0 {
		req.RebalanceTimeoutMillis = 20_000
	}
	edit(req)
	c.last = c.f.ConsumerGroupHeartbeat(c.f.ctx, Client{"client", "/host"}, c.visible, req)
	if c.last.ErrorCode == 0 {
		c.epoch = c.last.MemberEpoch
	}
	if c.last.Assignment != nil {
		c.owned = nil
		for _, t := range c.last.Assignment.Topics {
			c.owned = append(c.owned, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
	}
	return c.last.ErrorCode
}

func (c *consumer) beat() int16 { return c.send(func(*heartbeatRequest) {}) }

func (c *consumer) subscribe(topics ...string) int16 {
	return c.send(func(r *heartbeatRequest) { r.SubscribedTopicNames = append([]string{}, topics...) })
}

func (c *consumer) leave(epoch int32) int16 {
	return c.send(func(r *heartbeatRequest) { r.MemberEpoch = epoch })
}

func (c *consumer) partitions() (list []string) {
	for _, t := range c.owned {
		for _, p := range t.Partitions {
			list = append(list, fmt.Sprint(c.f.image.TopicByID(t.TopicID).Name, p))
		}
	}
	slices.Sort(list)
	return list
}

// holds checks the last response.
func (c *consumer) holds(epoch int32, partitions string) {
	c.f.t.Helper()
	c.f.code(c.last.ErrorCode, nil)
	c.f.equal(fmt.Sprint(c.epoch, ": ", strings.Join(c.partitions(), " ")), fmt.Sprint(epoch, ": ", partitions))
}

// gets sends a heartbeat and checks the response.
func (c *consumer) gets(epoch int32, partitions string) {
	c.f.t.Helper()
	c.beat()
	c.holds(epoch, partitions)
}

func (f *fixture) consumer(id string, topics ...string) *consumer {
	f.t.Helper()
	c := &consumer{f: f, id: id}
	f.code(c.subscribe(topics...), nil)
	return c
}

func TestPartitionsMoveOnlyAfterRelease(t *testing.T) {
	scenario(t, func(f *fixture) {
		one := f.consumer("one", "a")
		one.holds(2, "a0 a1 a2 a3")
		two := f.consumer("two", "a")
		two.holds(3, "")
		f.groupIs("consumer Reconciling")
		one.gets(2, "a0 a1")
		f.code(f.commit("one", 2, "a", 3, 9), nil) // still its own
		f.failOver()
		two.gets(3, "")
		one.gets(3, "a0 a1")
		two.gets(3, "a2 a3")
		f.groupIs("consumer Stable")
		two.gets(3, "a2 a3")
		f.equal(two.last.Assignment == nil, true)

		f.code(one.leave(epochLeave), nil)
		two.gets(4, "a0 a1 a2 a3")
		f.code(two.leave(epochLeave), nil)
		f.groupIs("consumer Empty")
		f.code(f.DeleteGroups(f.ctx, &kmsg.DeleteGroupsRequest{Groups: []string{testGroup}}).Groups[0].ErrorCode, nil)
		f.failOver()
		f.equal(f.groups(), []string(nil))
	})
}

func TestMemberEpochsFence(t *testing.T) {
	scenario(t, func(f *fixture) {
		one, two := f.consumer("one", "a"), f.consumer("two", "a")
		one.beat()
		one.gets(3, "a0 a1")
		two.gets(3, "a2 a3")
		f.code(f.commit("one", 2, "a", 0, 1), nil) // held since epoch 2
		f.code(f.commit("one", 2, "a", 2, 1), kerr.StaleMemberEpoch)
		f.code(f.commit("two", 2, "a", 2, 1), kerr.StaleMemberEpoch)
		f.code(f.commit("one", 4, "a", 0, 1), kerr.StaleMemberEpoch)
		f.code(f.commit("", -1, "a", 0, 1), kerr.UnknownMemberID)
		old := commitRequest("one", 3, "a", 0, 1)
		old.Version = 8
		f.code(f.OffsetCommit(f.ctx, old).Topics[0].Partitions[0].ErrorCode, kerr.UnsupportedVersion)
		for epoch, want := range map[int32]*kerr.Error{2: kerr.StaleMemberEpoch, 3: nil} {
			f.code(f.OffsetFetch(f.ctx, &kmsg.OffsetFetchRequest{
				Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: testGroup, MemberID: new("one"), MemberEpoch: epoch}},
			}).Groups[0].ErrorCode, want)
		}

		one.epoch = 2 // the response was lost
		one.gets(3, "a0 a1")
		one.epoch, one.owned = 2, two.owned
		f.code(one.beat(), kerr.FencedMemberEpoch)
		one.epoch = 4
		f.code(one.beat(), kerr.FencedMemberEpoch)
	})
}

func TestBadHeartbeatsChangeNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		refused := func(want *kerr.Error, edit func(*heartbeatRequest)) {
			f.t.Helper()
			f.code((&consumer{f: f, id: "m"}).send(func(r *heartbeatRequest) { r.SubscribedTopicNames = []string{"a"}; edit(r) }), want)
		}
		refused(kerr.InvalidRequest, func(r *heartbeatRequest) { r.MemberID = " " })
		refused(kerr.InvalidRequest, func(r *heartbeatRequest) { r.Topics = nil })
		refused(kerr.InvalidRequest, func(r *heartbeatRequest) { r.SubscribedTopicNames = nil })
		refused(kerr.InvalidRequest, func(r *heartbeatRequest) { r.MemberEpoch = epochStaticLeave })
		refused(kerr.UnsupportedAssignor, func(r *heartbeatRequest) { r.ServerAssignor = new("sticky") })
		refused(kerr.InvalidRegularExpression, func(r *heartbeatRequest) { r.SubscribedTopicRegex = new("a)(b") })
		refused(kerr.GroupIDNotFound, func(r *heartbeatRequest) { r.MemberEpoch = 1 })
		refused(kerr.UnknownServerError, func(r *heartbeatRequest) { r.SubscribedTopicNames = longNames() })
		f.equal([]int{len(f.groups()), len(f.log.Batches())}, []int{0, 0})
		f.consumer("one", "a")
		refused(kerr.GroupMaxSizeReached, func(*heartbeatRequest) {})
		f.change(&image.FeatureRecord{Name: image.GroupVersion})
		refused(kerr.UnsupportedVersion, func(*heartbeatRequest) {})
	}, "group.consumer.max.size", "1")
}

func TestConsumerTimeouts(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.change(&image.ConfigsRecord{Kind: image.GroupConfig, Name: testGroup, Configs: map[string]string{
			"consumer.session.timeout.ms": "60000", "consumer.heartbeat.interval.ms": "7000",
		}})
		one, two := f.consumer("one", "a"), f.consumer("two", "a")
		f.equal(one.last.HeartbeatIntervalMillis, int32(7000))
		one.gets(2, "a0 a1")
		time.Sleep(19 * time.Second) // one never confirms
		two.gets(3, "")
		time.Sleep(2 * time.Second)
		two.gets(4, "a0 a1 a2 a3")
		f.code(one.beat(), kerr.UnknownMemberID)
		time.Sleep(59 * time.Second)
		f.groupIs("consumer Stable")
		time.Sleep(2 * time.Second)
		f.groupIs("consumer Empty")
	})
}

func TestAssignmentInterval(t *testing.T) {
	scenario(t, func(f *fixture) {
		one, two := f.consumer("one", "a", "b"), f.consumer("two", "b")
		two.holds(2, "")
		f.groupIs("consumer Assigning")
		one.subscribe("a") // leaving a topic does not wait for the next target
		one.holds(2, "a0 a1 a2 a3")
		one.beat()
		time.Sleep(time.Second)
		two.gets(4, "b0 b1")
	}, "group.consumer.assignment.interval.ms", "1000")
}

func TestStaticConsumerKeepsItsPartitions(t *testing.T) {
	scenario(t, func(f *fixture) {
		old, next := &consumer{f: f, id: "old", instance: new("i")}, &consumer{f: f, id: "new", instance: new("i")}
		old.subscribe("b")
		other := f.consumer("other", "b")
		old.beat()
		old.gets(3, "b0")
		f.code(next.subscribe("b"), kerr.UnreleasedInstanceID)
		f.code(old.leave(epochStaticLeave), nil)
		f.failOver()
		other.gets(3, "b1")
		next.subscribe("b")
		next.holds(3, "b0")
		old.epoch = 3
		f.code(old.beat(), kerr.FencedInstanceID)
	})
}

func TestAssignmentFollowsTopics(t *testing.T) {
	scenario(t, func(f *fixture) {
		one := &consumer{f: f, id: "one"}
		one.send(func(r *heartbeatRequest) {
			r.SubscribedTopicRegex, r.SubscribedTopicNames = new("b|b[0-9]"), []string{"c"}
		})
		one.gets(3, "b0 b1")
		f.topic("b", 3)
		one.gets(4, "b0 b1 b2")
		f.topic("b7", 1)
		f.topic("b7x", 1)
		one.beat()
		one.gets(5, "b0 b1 b2 b70")
		f.failOver()
		one.gets(5, "b0 b1 b2 b70")
		f.topic("c", 1)
		one.gets(6, "b0 b1 b2 b70 c0")
		f.change(&image.RemoveTopicRecord{ID: coordtest.TopicID("c")})
		one.gets(6, "b0 b1 b2 b70")
		one.send(func(r *heartbeatRequest) { r.SubscribedTopicRegex = new("") })
		one.gets(8, "")
	})
}

func TestARegexSkipsWhatItsMemberMayNotSee(t *testing.T) {
	scenario(t, func(f *fixture) {
		hidden := "a"
		limited := &consumer{f: f, id: "limited", visible: func(name string) bool { return name != hidden }}
		free := &consumer{f: f, id: "free"}
		settle := func(members ...*consumer) (held []string) {
			for range 4 {
				for _, m := range members {
					f.code(m.send(func(r *heartbeatRequest) { r.SubscribedTopicRegex = new("a|b") }), nil)
					f.equal(m == limited && slices.ContainsFunc(m.partitions(), func(p string) bool { return p[:1] == hidden }), false)
				}
			}
			for _, m := range members {
				held = append(held, strings.Join(m.partitions(), " "))
			}
			return held
		}
		f.equal(settle(limited), []string{"b0 b1"})
		hidden = "b"
		f.equal(settle(limited), []string{"a0 a1 a2 a3"})
		f.failOver()
		hidden = ""
		f.equal(settle(limited), []string{"a0 a1 a2 a3 b0 b1"})
		f.failOver()
		hidden = "a"
		f.equal(settle(free, limited), []string{"a0 a1 a2 a3", "b0 b1"})
	})
}

func TestRangeAssignorAndDescribe(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.consumer("one", "a", "b")
		(&consumer{f: f, id: "two"}).send(func(r *heartbeatRequest) {
			r.SubscribedTopicNames, r.ServerAssignor, r.RackID = []string{"b", "a"}, new("range"), new("east")
		})
		groups := f.ConsumerGroupDescribe(f.ctx, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{testGroup, "other", ""}}).Groups
		f.code(groups[1].ErrorCode, kerr.GroupIDNotFound)
		f.code(groups[2].ErrorCode, kerr.InvalidGroupID)
		g, two := groups[0], groups[0].Members[1]
		f.equal([]any{g.State, g.Epoch, g.AssignmentEpoch, g.AssignorName}, []any{"Reconciling", int32(3), int32(3), "range"})
		f.equal([]any{*two.RackID, two.SubscribedTopics, two.MemberType, len(two.Assignment.TopicPartitions)},
			[]any{"east", []string{"a", "b"}, int8(1), 0})
		target := map[string][]int32{}
		for _, t := range two.TargetAssignment.TopicPartitions {
			target[t.Topic] = t.Partitions
		}
		f.equal(target, map[string][]int32{"a": {2, 3}, "b": {1}})
	})
}

// longNames returns more topic names than fit in a batch.
func longNames() (names []string) {
	for i := range 5000 {
		names = append(names, fmt.Sprintf("%0249d", i))
	}
	return names
}
