//go:build synctests

package sim

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/private"
)

// The timestamps that ListOffsets gives a meaning.
const (
	earliest, highestTime, earliestLocal, latestTiered, firstPending int64 = -2, -3, -4, -5, -6
)

var tieredSchedules = flag.Int("tiered-schedules", 1, "how many random schedules to run with tiered storage, unless -schedules is given")

// The schedules are those of TestRandomFaultsLoseNothing, with every topic in the bucket and faults of the store on top.
func TestRandomFaultsLoseNothingInEitherTier(t *testing.T) {
	count := *tieredSchedules
	flag.Visit(func(f *flag.Flag) {
		if f.Name == "schedules" {
			count = *schedules
		}
	})
	for seed := *firstSeed; seed < *firstSeed+uint64(count); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("repeat with -run EitherTier -schedules 1 -first-seed %d -count 20\n%v", seed, newTieredSchedule(seed))
				}
			})
			s := newTieredSchedule(seed)
			simulateNodes(t, s.nodes, withBucket(s.settings()), s.runTiered)
		})
	}
}

func newTieredSchedule(seed uint64) schedule {
	s := newSchedule(seed)
	s.flood, s.rounds = false, s.rounds[1:]
	p := planner{Rand: rand.New(rand.NewPCG(seed, 1)), nodes: s.nodes}
	for i := range s.rounds {
		s.rounds[i] = append(s.rounds[i], p.storeFault())
	}
	return s
}

func (s schedule) runTiered(c *cluster) {
	c.tiersAllTopics = true
	w := c.startMixedLoad(s.consumerProtocol)
	for i, faults := range s.rounds {
		c.logf("round %d", i+1)
		// A reader that starts now has to begin in the bucket, and cross over to the disk.
		w.readers.consumerIn(c.nodes[i%len(c.nodes)].name, i%2 == 0, w.plain[i%len(w.plain)])
		runFaults(w, faults)
		c.expectSnapshotsWhole()
		c.heal()
		if s.balances {
			c.awaitNoPlan()
			c.heal()
		}
	}
	w.finish()
	c.awaitOnlyRemote(w.plain[0])
}

func (n *node) listOffset(p partition, timestamp int64) (kmsg.ListOffsetsResponseTopicPartition, error) {
	want := kmsg.NewListOffsetsRequestTopicPartition()
	want.Partition, want.Timestamp = p.Index, timestamp
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID, req.TimeoutMillis = -1, 1000
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{want}}}
	resp, err := ask[*kmsg.ListOffsetsResponse](n, 11, req)
	if err != nil {
		return kmsg.ListOffsetsResponseTopicPartition{}, err
	}
	return resp.Topics[0].Partitions[0], kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (n *node) expectOffset(p partition, timestamp, want int64) {
	n.c.t.Helper()
	got, err := n.listOffset(p, timestamp)
	n.c.expect(err == nil && got.Offset == want, "timestamp %d gives offset %d, %v; want %d", timestamp, got.Offset, err, want)
}

func (n *node) awaitBucketReport(what string, ok func(*health.Bucket) bool) {
	n.c.t.Helper()
	n.c.eventually(fmt.Sprintf("%v reports %s", n, what), func() error {
		resp, err := ask[*kmsg.DescribeClusterResponse](n, 2, health.ReportRequest())
		if err != nil {
			return err
		}
		report, err := health.ReportIn(resp)
		return errors.Join(err, unless(report != nil && report.Bucket != nil && ok(report.Bucket), "it reports %+v", report))
	})
}

// The audit finds any gap, and any object that stays although nothing more is written.
func TestLeaderThatDiesAtEachStepOfAnUploadLeavesNoGapAndNoOrphan(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", tiered(nil), a, b, z)
		producer := c.newProducer()
		for _, step := range []struct {
			suffix string
			fault  fakestore.Fault
		}{
			{".log", fakestore.Fault{Fail: true}}, {".log", fakestore.Fault{Late: true}},
			{".manifest", fakestore.Fault{Fail: true}}, {".manifest", fakestore.Fault{}},
		} {
			leader := c.awaitLeader(p, a, b, z)
			var struck atomic.Bool
			c.store.SetRule(func(operation objectstore.Operation, key string) fakestore.Fault {
				if operation != objectstore.Put || !strings.HasSuffix(key, step.suffix) || struck.Swap(true) {
					return fakestore.Fault{}
				}
				leader.kill()
				return step.fault
			})
			producer.write(p, keys(3)...)
			c.eventually("the leader has died in its upload", func() error { return unless(struck.Load(), "it has not") })
			c.heal()
			c.awaitUploaded(p)
		}
	})
}

func TestStaleLeaderCannotCommitItsUpload(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, _, _, _ *node) {
		a, b, z := c.controllerLast()
		p := c.createPartition("t", tiered(nil), a, b, z)
		producer := c.newProducer()
		var held atomic.Bool
		release := make(chan struct{})
		c.store.SetRule(func(operation objectstore.Operation, key string) fakestore.Fault {
			if operation == objectstore.Put && strings.HasSuffix(key, ".manifest") && !held.Swap(true) {
				select {
				case <-release:
				case <-c.ctx.Done():
				}
			}
			return fakestore.Fault{}
		})
		producer.write(p, keys(3)...)
		c.eventually("the manifest is on its way", func() error { return unless(held.Load(), "it is not") })
		c.throughout(3*time.Second, "the records stay on the disk", func() error {
			return unless(len(a.mustStored(p)) == 1, "finding: %s: they have left it", history.Lost)
		})

		a.isolate()
		c.awaitLeader(p, b, z)
		producer.write(p, keys(2)...)
		c.awaitTiering(p, "is uploaded by the new leader", func(t private.TieredPartition) bool { return t.End == 5 })
		close(release)
		c.heal()
		c.expect(c.awaitUploaded(p).End == 5, "the stale leader has moved the tiered end")
	})
}

func TestRetentionCountsEachByteOnceAndTheStartOutlivesElections(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, a, b, z *node) {
		// Every record is in both tiers, and together they would be over the limit.
		p := c.createPartition("t", settings{"remote.storage.enable": "true", "retention.bytes": "55000"}, a, b, z)
		producer := c.newProducer()
		producer.padding = 10_000
		for range 5 {
			producer.write(p, "key")
			c.awaitUploaded(p)
		}
		c.moveLeader(p, b, a, z)
		time.Sleep(3 * time.Second)
		b.expectOffset(p, earliest, 0)

		c.history.Trimming(p, 2)
		c.must("lower the limit", c.setConfigs(kmsg.ConfigResourceTypeTopic, "t", settings{"retention.bytes": "25000"}))
		c.awaitTiering(p, "has lost two objects", func(t private.TieredPartition) bool { return t.Start == 2 })
		c.must("free the disks", c.setConfigs(kmsg.ConfigResourceTypeTopic, "t", settings{"local.retention.ms": "1000"}))
		c.awaitOnlyRemote(p)
		c.must("delete records", b.deleteRecords(p, 3))
		b.kill()
		leader := c.awaitLeader(p, a, z)
		leader.expectOffset(p, earliest, 3)
		_, err := leader.fetch(p, 2, readUncommitted)
		c.expectError("a fetch of a deleted record", err, kerr.OffsetOutOfRange)
	})
}

func TestRetentionEmptiesTheBucketOrOvertakesUploadsWhichThenResume(t *testing.T) {
	simulateNodes(t, 1, withBucket(nil), func(c *cluster) {
		a, producer := c.nodes[0], c.newProducer()
		p := c.createPartition("short", tiered(settings{"retention.ms": "5000"}), a)
		c.history.Trimming(p, 4)
		producer.write(p, keys(2)...)
		c.awaitOnlyRemote(p)
		c.eventually("the bucket is empty", func() error { return unless(len(c.objects(".log")) == 0, "it has %v", c.objects(".log")) })

		c.faultStore("", fakestore.Fault{Fail: true})
		producer.write(p, keys(2)...)
		c.awaitTiering(p, "has lost what was never uploaded", func(t private.TieredPartition) bool {
			return t.Start == 4 && t.Leader.LocalBytes == 0
		})
		c.repairStore()
		c.must("keep for ever", c.setConfigs(kmsg.ConfigResourceTypeTopic, "short", settings{"retention.ms": fmt.Sprint(math.MaxInt64)}))
		producer.write(p, keys(2)...)
		c.awaitTiering(p, "is uploaded again", func(t private.TieredPartition) bool { return t.End == 6 && t.Leader.LocalBytes == 0 })

		c.awaitBackup()
		puts := c.store.Requests(objectstore.Put)
		time.Sleep(10 * deleteDelay)
		puts = c.store.Requests(objectstore.Put) - puts
		c.expect(puts == 0, "an idle cluster has written %d objects", puts)
		a.expectOffset(p, earliest, 4)
	})
}

// The audit reads both isolations from every offset that a small fetch ends at.
func TestAbortedRecordsStayHiddenAcrossObjectsAndTiers(t *testing.T) {
	simulateNodes(t, 1, withBucket(settings{"remote.cache.bytes": "1"}), func(c *cluster) {
		p := c.createPartition("t", tiered(nil), c.nodes[0])
		first, second := c.newTransactor("first", true), c.newTransactor("second", true)
		first.padding, second.padding = 3000, 3000
		// Each transaction is open while the other ends, so that every object ends inside one. There are enough to be merged.
		first.begin(p)
		first.write(p, "key")
		for i := range 18 {
			second.begin(p)
			second.write(p, "key")
			first.write(p, "key")
			if i%3 == 0 {
				first.commit()
			} else {
				first.abort()
			}
			first, second = second, first
			time.Sleep(1300 * time.Millisecond)
		}
		first.abort()
		c.awaitOnlyRemote(p)
		c.eventually("small objects are merged", func() error {
			return unless(len(c.objects(".log")) < 16, "there are %d", len(c.objects(".log")))
		})
	})
}

func TestOneFetchServesEveryTieredPartitionAndASlowOneHoldsUpNoOther(t *testing.T) {
	fewDownloads := settings{"remote.log.reader.threads": "2", "remote.log.reader.max.pending.tasks": "2"}
	simulateNodes(t, 1, withBucket(fewDownloads), func(c *cluster) {
		a, producer := c.nodes[0], c.newProducer()
		cold := c.createTopic("cold", tiered(nil), slices.Repeat([][]*node{{a}}, 8)...)
		hot := c.createPartition("hot", nil, a)
		for _, p := range append(cold, hot) {
			producer.write(p, "key")
		}
		for _, p := range cold {
			c.awaitOnlyRemote(p)
		}
		fetch := func(partitions ...partition) (served int, took time.Duration) {
			req, began := kmsg.NewPtrFetchRequest(), time.Now()
			req.ReplicaID, req.MinBytes = -1, 1
			for _, p := range partitions {
				want := kmsg.NewFetchRequestTopicPartition()
				want.Partition, want.PartitionMaxBytes = p.Index, 1<<20
				req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, Partitions: []kmsg.FetchRequestTopicPartition{want}})
			}
			resp, err := ask[*kmsg.FetchResponse](a, 12, req)
			c.must("fetch", err)
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					c.must("a partition of the fetch", kerr.ErrorForCode(p.ErrorCode))
					served += min(1, len(p.RecordBatches))
				}
			}
			return served, time.Since(began)
		}

		c.faultStore(".log", fakestore.Fault{Delay: 2 * time.Second}, objectstore.Get)
		served, took := fetch(append(cold, hot)...)
		c.expect(served == 1 && took < 100*time.Millisecond, "%d partitions came after %v", served, took)
		served, took = fetch(cold[0])
		c.expect(served == 0 && took >= 500*time.Millisecond && took < time.Second, "%d partitions came after %v", served, took)
		c.eventually("one fetch has every partition", func() error {
			served, _ := fetch(cold...)
			return unless(served == len(cold), "it has %d", served)
		})
	})
}

func TestStoreThatFailsOrHasLostAnObjectNeverResetsAConsumer(t *testing.T) {
	simulateNodes(t, 1, withBucket(nil), func(c *cluster) {
		a := c.nodes[0]
		p := c.createPartition("t", tiered(nil), a)
		c.newProducer().write(p, keys(3)...)
		c.awaitOnlyRemote(p)
		expectFetch := func(what string, want error) {
			time.Sleep(2 * time.Second) // A failure is remembered for a moment.
			_, err := a.fetch(p, 0, readUncommitted)
			c.expectError(what, err, want)
		}
		c.faultStore(".log", fakestore.Fault{LoseReply: true}, objectstore.Get)
		expectFetch("a fetch from a failing store", kerr.KafkaStorageError)
		c.repairStore()

		key := c.objects(".log")[0]
		sound := c.store.Objects()[key]
		c.store.Set(key, nil)
		expectFetch("a fetch of a lost object", kerr.CorruptMessage)
		damaged := slices.Clone(sound)
		damaged[7]++ // A batch's own CRC does not cover its offset.
		c.store.Set(key, damaged)
		expectFetch("a fetch of a damaged object", kerr.CorruptMessage)
		a.awaitBucketReport("the damage", func(b *health.Bucket) bool { return strings.Contains(b.Damage, key) })
		c.store.Set(key, sound)
		expectFetch("a fetch of the object that was put back", nil)
	})
}

func TestHungStoreStopsNoWriteAndNoReplacementOfAReplica(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", settings{"remote.storage.enable": "true"}, a, b, z)
		producer := c.newProducer()
		uploaded := producer.write(p, keys(3)...)
		c.awaitUploaded(p)
		c.faultStore("", fakestore.Fault{Delay: time.Hour})
		producer.write(p, keys(2)...)

		z.wipe()
		c.awaitISR(p, a, b)
		z.start()
		c.awaitISR(p, a, b, z)
		stored := z.mustStored(p)
		c.expect(len(stored) == 1 && stored[0].BaseOffset() == 3, "the new replica has copied %d batches", len(stored))
		a.awaitBucketReport("the failure", func(b *health.Bucket) bool { return b.Failure != "" })
		c.awaitTiering(p, "reports its lag", func(t private.TieredPartition) bool {
			return t.Leader.LagMs >= objectstore.StallTimeout.Milliseconds() && t.Leader.PendingBytes > 0 && t.Leader.Obstacle != ""
		})

		// The new replica knows the producers of the records that it never had.
		c.moveLeader(p, z, a, b)
		c.expect(uploaded.deliver() == 0, "a retry was appended again")
	})
}

func TestTimesAndEpochsThatOnlyTheBucketHoldsAreFound(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", tiered(nil), a, b, z)
		a.expectOffset(p, latestTiered, -1)
		producer := c.newProducer()
		var times []int64
		var epochs []int32
		for _, order := range [][]*node{{b, a, z}, {z, a, b}, {a, b, z}} {
			times, epochs = append(times, time.Now().UnixMilli()), append(epochs, a.mustState(p).Epoch)
			producer.write(p, keys(2)...)
			c.awaitUploaded(p)
			c.moveLeader(p, order...)
		}
		c.awaitOnlyRemote(p)
		c.faultStore("", fakestore.Fault{Delay: time.Hour})
		for timestamp, want := range map[int64]int64{earliest: 0, earliestLocal: 6, latestTiered: 5, firstPending: 6} {
			a.expectOffset(p, timestamp, want)
		}
		_, err := a.listOffset(p, times[1])
		c.expectError("a lookup in a store that hangs", err, kerr.RequestTimedOut)
		c.repairStore()
		time.Sleep(objectstore.StallTimeout + 2*time.Second)

		for i, ms := range times {
			a.expectOffset(p, ms, int64(2*i))
			asked := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
			asked.LeaderEpoch = epochs[i]
			req := kmsg.NewPtrOffsetForLeaderEpochRequest()
			req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{
				{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{asked}},
			}
			resp, err := ask[*kmsg.OffsetForLeaderEpochResponse](a, 4, req)
			c.must("ask for an epoch", err)
			got := resp.Topics[0].Partitions[0]
			c.expect(got.ErrorCode == 0 && got.LeaderEpoch == epochs[i] && got.EndOffset == int64(2*i+2),
				"epoch %d gives %+v", epochs[i], got)
		}
		a.expectOffset(p, highestTime, 4)
		a.expectOffset(p, time.Now().UnixMilli(), -1)
	})
}

func TestShareGroupsDeadLettersAndSearchesReadTheBucket(t *testing.T) {
	simulateNodes(t, 1, withBucket(nil), func(c *cluster) {
		a := c.nodes[0]
		p := c.createPartition("t", tiered(nil), a)
		c.createDeadLetterTopic("dlq.t", []*node{a})
		producer, transactor := c.newProducer(), c.newTransactor("txn", true)
		for range 10 {
			producer.write(p, "wanted", "other")
		}
		transactor.begin(p)
		transactor.write(p, "wanted")
		transactor.abort()
		c.awaitOnlyRemote(p)
		c.faultStore(".log", fakestore.Fault{Delay: 700 * time.Millisecond}, objectstore.Get)

		q := c.newQueue("queue", true, p)
		q.sendLettersTo("dlq.t")
		members := c.newLoad()
		members.rawMember(q, p)
		q.drain()
		members.stop()

		a.stop() // A start empties the cache.
		a.start()
		c.eventually("the cluster is whole", c.whole)
		s := c.newSearcher(p, "wanted", private.LogEnd)
		defer s.client.Close()
		s.stepUntil(10)
		s.step()
		c.expect(len(s.offsets) == 10 && s.offsets[9] == 18, "the search has found %v", s.offsets)
	})
}

func TestReplicaThatHasLostEverythingStartsAgainFromTheBucket(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, _, _, _ *node) {
		a, b, _ := c.controllerLast()
		unclean := settings{"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
		plain := c.createPartition("plain", tiered(unclean), a, b)
		unclean["cleanup.policy"] = "compact"
		keyed := c.createPartition("keyed", tiered(unclean), a, b)
		b.stop()
		producer := c.newProducer()
		for _, p := range []partition{plain, keyed} {
			producer.write(p, "one", "two")
			producer.write(p, tombstone("one"))
			c.awaitUploaded(p)
		}
		a.kill()
		b.start()
		for _, p := range []partition{plain, keyed} {
			c.awaitLeader(p, b)
			c.expect(c.newProducer().batch(p, "three").deliver() == 3, "%v has given an offset out again", p)
		}
	})
}

func TestTieringCanBeStoppedTurnedOffAndTurnedOnAgain(t *testing.T) {
	simulate(t, withBucket(nil), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", tiered(nil), a, b, z)
		set := func(configs settings) error { return c.setConfigs(kmsg.ConfigResourceTypeTopic, "t", configs) }
		producer := c.newProducer()
		producer.write(p, keys(2)...)
		c.awaitOnlyRemote(p)

		c.expectError("stopping with a local retention", set(settings{"remote.log.copy.disable": "true"}), kerr.InvalidConfig)
		c.expectError("turning off without deletion", set(settings{"remote.storage.enable": "false"}), kerr.InvalidConfig)
		c.expectError("compacting", set(settings{"cleanup.policy": "compact", "local.retention.ms": "-2"}), kerr.InvalidConfig)
		c.must("stop copying", set(settings{"remote.log.copy.disable": "true", "local.retention.ms": "-2"}))
		producer.write(p, keys(2)...)
		time.Sleep(5 * time.Second)
		a.expectOffset(p, latestTiered, 1)
		records, _, err := a.read(p, 0, 4, readUncommitted)
		c.expect(err == nil && len(records) == 4, "%d records can be read, %v", len(records), err)

		c.history.Trimming(p, 2)
		c.must("turn off", set(settings{"remote.storage.enable": "false", "remote.log.delete.on.disable": "true"}))
		c.eventually("the bucket is empty", func() error { return unless(len(c.objects(".log")) == 0, "it is not") })
		a.expectOffset(p, earliest, 2)
		c.must("turn on", set(tiered(settings{"remote.log.copy.disable": "false"})))
		c.awaitOnlyRemote(p)
		a.expectOffset(p, earliest, 2)
	})
}
