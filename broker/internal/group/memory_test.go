package group

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (f *fixture) from(host string) context.Context {
	return fairshare.WithClient(f.ctx, fairshare.Client{Host: host})
}

func (f *fixture) commitFrom(host, group string, partition int32, metadata string) int16 {
	req := commitRequest("", -1, "a", partition, 1)
	req.Group, req.Topics[0].Partitions[0].Metadata = group, &metadata
	return f.OffsetCommit(f.from(host), req).Topics[0].Partitions[0].ErrorCode
}

func (f *fixture) joinShare(host, group, member string, epoch int32, topics ...string) int16 {
	req := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: topics}
	return f.ShareGroupHeartbeat(f.from(host), Client{}, req).ErrorCode
}

func (f *fixture) has(group string) bool {
	return strings.Contains("\n"+strings.Join(f.groups(), "\n"), "\n"+group+" ")
}

func TestTheClientThatFillsTheMemoryIsTheOneRefused(t *testing.T) {
	const limit = 1 << 20
	large := strings.Repeat("x", 4000)
	for name, store := range map[string]func(f *fixture, host string, i int) int16{
		"offsets":   func(f *fixture, host string, i int) int16 { return f.commitFrom(host, host, int32(i), large) },
		"group IDs": func(f *fixture, host string, i int) int16 { return f.commitFrom(host, fmt.Sprint(large, i), 0, "") },
		"classic members": func(f *fixture, host string, i int) int16 {
			req := joinRequest("", large)
			req.Group = fmt.Sprint(host, i)
			return f.JoinGroup(f.from(host), Client{}, req).ErrorCode
		},
		"unused member IDs": func(f *fixture, host string, _ int) int16 {
			req := joinRequest("", "a")
			req.Version, req.Group = 4, host
			if code := f.JoinGroup(f.from(host), Client{ID: large}, req).ErrorCode; code != kerr.MemberIDRequired.Code {
				return code
			}
			return 0
		},
		"consumers": func(f *fixture, host string, i int) int16 {
			return f.ConsumerGroupHeartbeat(f.from(host), Client{}, nil, &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: host, MemberID: fmt.Sprint("m", i), SubscribedTopicNames: []string{large},
				Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			}).ErrorCode
		},
		"share members": func(f *fixture, host string, i int) int16 {
			return f.joinShare(host, fmt.Sprint(host, i), "m", epochJoin, large)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(f *fixture) {
				f.change(&image.FeatureRecord{Name: image.ShareVersion, Level: 1})
				f.topic("a", 1000)
				stored := 0
				for stored < 500 && store(f, "buggy", stored) == 0 {
					stored++
				}
				if used := f.Memory(); used.Used < limit*6/10 || used.Used > limit*7/10 || used.Refused != 1 || stored*len(large) > limit {
					t.Fatalf("after %d were stored, the usage is %+v", stored, used)
				}
				f.code(store(f, "good", 999), nil)
				time.Sleep(8 * 24 * time.Hour)
				f.equal(f.Memory().Used, int64(0))
			}, "group.coordinator.max.bytes", fmt.Sprint(limit), "group.initial.rebalance.delay.ms", "0")
		})
	}
}

func TestOffsetsThatExistCanAlwaysBeCommitted(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commitFrom("h", testGroup, 0, "abc"), nil)
		used := f.Memory().Used
		f.opts.Config().GroupCoordinatorMaxBytes = 1
		f.code(f.commitFrom("h", testGroup, 0, "xyz"), nil)
		f.code(f.commitFrom("h", testGroup, 1, ""), kerr.InvalidCommitOffsetSize)
		f.offsetsAre("a-0=1")
		f.failOver()
		f.equal(f.Memory().Used, used)
	})
}

func TestAbandonedGroupsYieldToOthers(t *testing.T) {
	for _, limit := range [][]string{{"max.groups", "20"}, {"group.coordinator.max.bytes", "17000"}} {
		scenario(t, func(f *fixture) {
			f.code(f.commitFrom("batch", "monthly-report", 0, ""), nil)
			left := 0
			for ; left < 100 && f.commitFrom(fmt.Sprint("pod", left), fmt.Sprint("console-consumer-", left), 0, "") == 0; left++ {
				time.Sleep(time.Second)
			}
			f.equal(left, 19)
			f.failOver()
			f.code(f.commitFrom("pod", "console-consumer-99", 0, ""), kerr.GroupMaxSizeReached)
			f.code(f.commitFrom("pod", "orders", 0, ""), nil)
			f.equal([]bool{f.has("monthly-report"), f.has("console-consumer-0"), f.has("console-consumer-2")}, []bool{true, false, true})
			f.equal(f.Evicted(), int64(1))
			time.Sleep(familyIdleTime)
			f.code(f.commitFrom("pod", "console-consumer-99", 0, ""), nil)
			f.equal(f.has("monthly-report"), true)
		}, limit...)
	}
}

// Consumers that assign their own partitions commit without joining, so their groups never have a member.
func TestGroupsThatKeepCommittingAreNotEvicted(t *testing.T) {
	scenario(t, func(f *fixture) {
		for range 3 {
			for i := range 20 {
				f.code(f.commitFrom("flink", fmt.Sprint("job-", i), 0, ""), nil)
			}
			time.Sleep(time.Minute)
		}
		f.code(f.commitFrom("pod", "orders", 0, ""), kerr.GroupMaxSizeReached)
		f.failOver()
		f.code(f.commitFrom("pod", "orders", 0, ""), kerr.GroupMaxSizeReached)
		f.equal(f.Evicted(), int64(0))

		time.Sleep(time.Minute)
		f.code(f.commitFrom("pod", "orders", 0, ""), nil)
	}, "max.groups", "20")
}

func TestAFewGroupsWithLikeNamesDoNotPayForAnotherClient(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commitFrom("batch", "report-1", 0, ""), nil)
		f.code(f.commitFrom("batch", "report-2", 0, ""), nil)
		time.Sleep(2 * familyIdleTime)
		for i := range 3 {
			req := joinRequest("", "a")
			req.Group = fmt.Sprint("busy-", i)
			f.code((<-f.join(req)).ErrorCode, nil)
		}
		f.code(f.commitFrom("buggy", "busy-3", 0, ""), kerr.GroupMaxSizeReached)
		f.equal(f.Evicted(), int64(0))
	}, "max.groups", "5", "group.initial.rebalance.delay.ms", "0")
}

func TestATransactionCanAlwaysReplaceOffsetsThatExist(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commit("", -1, "a", 0, 1), nil)
		f.opts.Config().GroupCoordinatorMaxBytes = 1
		f.code(f.txnCommit(7, "a", 0, 2), nil)
		f.code(f.txnCommit(7, "a", 0, 3), nil)
		f.code(f.txnCommit(7, "a", 1, 2), kerr.InvalidCommitOffsetSize)
		f.code(f.txnCommit(8, "a", 0, 2), kerr.InvalidCommitOffsetSize)
	})
}

func TestShareGroupsExpireOnceUnused(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.change(&image.FeatureRecord{Name: image.ShareVersion, Level: 1})
		f.code(f.joinShare("h", testGroup, "m", epochJoin, "a"), nil)
		for range 200 {
			time.Sleep(30 * time.Second)
			f.code(f.joinShare("h", testGroup, "m", epochJoin, "a"), nil)
		}
		f.code(f.joinShare("h", testGroup, "m", epochLeave), nil)
		time.Sleep(45 * time.Minute)
		f.failOver()
		time.Sleep(11 * time.Minute)
		f.groupIs("share Empty")
		time.Sleep(10 * time.Minute)
		f.equal(f.has(testGroup), false)
		f.failOver()
		f.equal(f.has(testGroup), false)
	}, "offsets.retention.minutes", "60")
}

func TestEachGroupShowsCommitsAndAssignments(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commit("", -1, "b", 0, 7), nil)
		f.consumer("m", "b")
		got := map[protocol.TopicPartition]int64{}
		err := f.EachGroup(f.ctx, func(g Progress) {
			for _, p := range g.Positions {
				got[p.TopicPartition] = p.Offset
			}
		})
		f.equal(err, nil)
		f.equal(got, map[protocol.TopicPartition]int64{{Topic: "b"}: 7, {Topic: "b", Partition: 1}: -1})
	})
}

// The limit protects a broker only if the estimates follow the structures.
func TestEstimatesAreNearTheHeap(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	scenario(t, func(f *fixture) {
		for i := range 5000 {
			f.code(f.commitFrom("h", fmt.Sprint("group-", i), 0, ""), nil)
		}
		estimate, with := f.Memory().Used, heap()
		f.Close()
		f.Coordinator = New(f.opts)
		synctest.Wait()
		if taken := with - heap(); estimate < taken*8/10 || estimate > taken*13/10 {
			t.Errorf("the groups took %d bytes, and were estimated at %d", taken, estimate)
		}
	})
}
