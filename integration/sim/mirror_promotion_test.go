//go:build synctests

package sim

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func dueRecord(schedule partition) *kgo.Record {
	return &kgo.Record{Topic: schedule.Topic, Headers: []kgo.RecordHeader{{Key: "deliver-after", Value: []byte("1ms")}}}
}

func (s standby) expectRefusal(because string) {
	s.t.Helper()
	err := s.alter(private.MirrorPromote)
	s.expect(errors.Is(err, kerr.PolicyViolation) && strings.Contains(err.Error(), because), "got %v, want a refusal with %q", err, because)
}

// stopSyncs returns once the last periodic sync for an hour is over.
func (s standby) stopSyncs() {
	s.t.Helper()
	administer(s.cluster, 1, setConfigRequest(kmsg.ConfigResourceTypeBroker, "", settings{"mirror.sync.interval.ms": "3600000"}),
		func(resp *kmsg.IncrementalAlterConfigsResponse) error {
			return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
		})
	time.Sleep(2 * mirrorSync)
}

func TestPromoteRefusesUntilNothingWouldBeLost(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, s standby) {
		from, w := source.nodes[0], source.newProducer()
		p := source.createPartition("t", nil, from)
		s.follow()
		w.write(p, "key")
		s.awaitCopied(p)
		s.expectRefusal("stood still for only")

		txn := source.newTransactor("txn", true)
		txn.begin(p)
		txn.write(p, "key")
		time.Sleep(11 * time.Second)
		s.expectRefusal("a transaction is open")

		fetches := s.hold(func(p packet) bool { return p.is(kmsg.Fetch) && p.between(from, s.nodes[0]) })
		txn.commit()
		from.awaitStable(p, 3)
		s.expectRefusal("it ends at offset 2 here, and at 3 on the source")
		fetches.Release()
		time.Sleep(11 * time.Second)

		from.stop()
		s.expectRefusal("cannot reach the source")
		source.heal()
		s.do(private.MirrorPause)
		s.expectRefusal("it is paused")
		s.do(private.MirrorResume)
		s.awaitTopic("t", "has no lag", func(t private.MirrorTopic) bool { return t.Records != nil })

		// The periodic copy gets no chance at this offset, so it is the promotion's own that brings it.
		s.stopSyncs()
		source.newGroup("g").mustCommit(p, 3)
		s.must("promote", s.alter(private.MirrorPromote))
		s.must("the last offset is copied", s.hasOffset("g", p, 3)())
		s.awaitPromoted("t")
		s.newProducer().write(p, "key")
		s.must("delete the mirror", s.alter(private.MirrorDelete))

		// A client of this version of Fetch may take any control record for a message.
		old, err := ask[*kmsg.FetchResponse](s.nodes[0], 10, &kmsg.FetchRequest{
			ReplicaID: -1, MaxBytes: auditFetchBytes, SessionEpoch: -1,
			Topics: []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{
				{FetchOffset: 3, CurrentLeaderEpoch: -1, PartitionMaxBytes: auditFetchBytes},
			}}},
		})
		s.must("fetch", err)
		first, _, err := batch.Next(old.Topics[0].Partitions[0].RecordBatches)
		s.expect(err == nil && first.BaseOffset() == 4, "an old client gets the record of the promotion, or nothing: %v", err)
		s.audit()
	})
}

// A source lists no group whose coordinator is away, and reports no error for that.
func TestPromoteCopiesAGroupThatTheSourceDoesNotList(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, s standby) {
		p, g := source.createPartition("t", nil, source.nodes[0]), source.newGroup("unlisted")
		source.newProducer().write(p, keys(5)...)
		g.mustCommit(p, 2)
		source.newGroup("deleted").mustCommit(p, 1)
		s.follow()
		s.eventually("the offset is copied", s.hasOffset("unlisted", p, 2))
		s.eventually("the offset is copied", s.hasOffset("deleted", p, 1))

		// A group that is really gone must not stand in the way.
		administer(source, 2, &kmsg.DeleteGroupsRequest{Groups: []string{"deleted"}},
			func(resp *kmsg.DeleteGroupsResponse) error { return kerr.ErrorForCode(resp.Groups[0].ErrorCode) })

		s.intercept(simnet.Pass, func(p packet) bool {
			if i := bytes.Index(p.Data, []byte("unlisted")); i >= 0 && p.is(kmsg.ListGroups) {
				p.Data[i] = 'x'
			}
			return false
		})
		g.mustCommit(p, 4)
		time.Sleep(11 * time.Second)
		s.must("the periodic copy misses the group", s.hasOffset("unlisted", p, 2)())
		s.must("promote", s.alter(private.MirrorPromote))
		s.must("the last offset is copied", s.hasOffset("unlisted", p, 4)())
	})
}

// The application deletes what it has read, and the source is lost before the next sync.
func TestFailoverLeavesNoCopiedOffsetBelowTheStart(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		from := source.nodes[0]
		partitions := source.createTopic("t", nil, source.spread(3)...)
		for _, p := range partitions {
			source.newProducer().write(p, keys(10)...)
			source.newGroup("purging").mustCommit(p, 2)
			source.newGroup("ahead").mustCommit(p, 8)
		}
		s.follow()
		for _, p := range partitions {
			s.eventually("the offset is copied", s.hasOffset("purging", p, 2))
			s.eventually("the offset is copied", s.hasOffset("ahead", p, 8))
			s.newGroup("moved").mustCommit(p, 1)
		}
		s.stopSyncs()
		for _, p := range partitions {
			source.trim(p, 6)
		}
		s.awaitCopied(partitions...)
		from.kill()

		s.must("fail over", s.alter(private.MirrorFailover))
		for _, p := range partitions {
			s.must("an offset below the start", s.hasOffset("purging", p, 6)())
			s.must("an offset above the start", s.hasOffset("ahead", p, 8)())
			s.must("an offset that was committed here", s.hasOffset("moved", p, 1)())
		}
	})
}

// impersonate returns a producer of this cluster that has the ID of another cluster's, as will happen, since both count from 0.
func (c *cluster) impersonate(original *producer) *producer {
	p := c.newProducer()
	p.id = original.id
	return p
}

func TestProducerWithAMirroredIDLosesNothingAfterPromotion(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		p := source.createPartition("t", quicklyCompacted("0"), source.nodes[0])
		var originals []*producer
		for i := range 3 {
			originals = append(originals, source.newProducer())
			originals[i].write(p, fmt.Sprint("original", i))
		}
		s.follow()
		s.awaitCopied(p)
		s.do(private.MirrorFailover)
		s.awaitPromoted("t")
		s.impersonate(originals[0]).write(p, "after the promotion")

		// A replica that is rebuilt has only the compacted log to go by.
		s.newWeakProducer().writeApart(p, "again", "again", "again", "last")
		s.awaitGap(p)
		time.Sleep(2 * time.Second)
		rebuilt, b, z := s.controllerLast()
		rebuilt.wipe()
		s.heal()
		s.moveLeader(p, rebuilt, b, z)
		s.impersonate(originals[1]).write(p, "after a rebuild")

		for _, n := range s.nodes {
			n.kill()
		}
		s.heal()
		s.impersonate(originals[2]).write(p, "after a crash")
		s.audit()
	})
}

// failoverStep stops a failover at one of its steps.
type failoverStep struct {
	name string
	hold func(leader *node, p packet) bool
	// reached tells that the failover has come that far, if a held packet does not.
	reached func(leader *node, p partition) bool
}

func failoverSteps() []failoverStep {
	hasReset := func(leader *node, p partition) bool {
		return slices.ContainsFunc(leader.mustStored(p), batch.Batch.ResetsProducers)
	}
	return []failoverStep{
		{name: "deciding", hold: func(_ *node, p packet) bool { return p.carriesEntry() }},
		{"replicating", func(leader *node, p packet) bool { return p.is(kmsg.Fetch) && p.Reply && p.between(leader, nil) }, hasReset},
		{name: "reporting", hold: func(leader *node, p packet) bool {
			return p.channel == peer.Control && !p.Reply && p.between(leader, nil) && bytes.Contains(p.Data, []byte(`"Admin"`))
		}, reached: hasReset},
	}
}

func TestFailoverSurvivesAKillAtEachStep(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		txn := source.newTransactor("open", false)
		var partitions []partition
		for i := range 2 * len(failoverSteps()) {
			partitions = append(partitions, source.createPartition(fmt.Sprint("t", i), nil, source.nodes[0]))
		}
		txn.begin(partitions...)
		w := source.newProducer()
		for _, p := range partitions {
			txn.write(p, "never committed")
			w.write(p, "behind the open transaction")
		}
		s.follow()
		s.awaitCopied(partitions...)
		time.Sleep(2 * mirrorSync)
		source.nodes[0].cutPower(vfs.LoseUnsynced())

		for i, p := range partitions {
			failOverAndKill(s, p, failoverSteps()[i/2], i%2 == 0)
			s.impersonate(w).write(p, "after the failover")
			leader, err := s.leader(p)
			s.must("find the leader", err)
			if end, stable := leader.bounds(p); stable != end {
				s.t.Fatalf("finding: %s: %v ends at %d, and is stable up to %d", history.Stalled, p, end, stable)
			}
		}
		s.audit()
	})
}

func failOverAndKill(s standby, p partition, step failoverStep, killsLeader bool) {
	leader, other, controller := s.controllerLast()
	s.moveLeader(p, leader, other, controller)
	s.logf("hold the failover of %v while %s", p, step.name)
	rule := s.intercept(simnet.Hold, func(p packet) bool { return step.hold(leader, p) })
	asked := s.background(func() error {
		_, err := askMirrors[private.MirrorOutcome](other,
			private.AlterMirrorArgs{Action: private.MirrorFailover, Mirror: mirrorName, Topics: []string{p.Topic}})
		return err
	})
	s.awaitMatch("the failover is "+step.name, rule)
	if step.reached != nil {
		s.eventually("the failover is "+step.name, func() error { return unless(step.reached(leader, p), "it is not") })
		s.expectError("a write before the end", s.newWeakProducer().batch(p, "early").try(leader), kerr.LeaderNotAvailable)
	}

	if killsLeader {
		leader.kill()
	} else {
		controller.kill()
	}
	rule.Release()
	s.must("fail over", <-asked)
	s.awaitPromoted(p.Topic)
	s.heal()
}

// The middle cluster's promotion reaches the last one as batches like any others.
func TestChainOfMirrorsSurvivesTwoFailovers(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, middle standby) {
		last, stop := middle.newStandby("z", 1)
		defer stop()
		p := source.createPartition("t", nil, source.nodes[0])
		w, txn := source.newProducer(), source.newTransactor("open", true)
		w.write(p, keys(3)...)
		txn.begin(p)
		txn.write(p, "never committed")
		source.newGroup("g").mustCommit(p, 2)
		middle.follow()
		last.follow()
		middle.awaitCopied(p)
		last.awaitCopied(p)
		last.eventually("the offset gets through", last.hasOffset("g", p, 2))

		source.nodes[0].kill()
		middle.do(private.MirrorFailover)
		middle.awaitPromoted("t")
		middle.impersonate(w).write(p, keys(3)...)
		last.awaitCopied(p)

		middle.nodes[0].kill()
		last.do(private.MirrorFailover)
		last.awaitPromoted("t")
		last.impersonate(w).write(p, keys(3)...)
		last.audit()
	})
}

// Clients write to the source and read from both sides while brokers fail on both. The copies are then promoted, also under faults, and
// the writers move.
func TestRandomFaultsAroundAMirrorLoseNothing(t *testing.T) {
	for i := range uint64(max(1, *schedules/4)) {
		seed := *firstSeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			simulateMirror(t, 3, 3, func(source *cluster, s standby) { moveUnderFaults(source, s, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func moveUnderFaults(source *cluster, s standby, r *rand.Rand) {
	compacted := settings{"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0.01"}
	partitions := source.createTopic("plain", nil, source.spread(2)...)
	partitions = append(partitions, source.createTopic("keyed", compacted, source.spread(1)...)...)
	s.follow()
	s.heal()
	work := func(c *cluster) *load {
		l := c.newLoad()
		l.producer(150*time.Millisecond, partitions...)
		l.transactor(300*time.Millisecond, r.IntN(2) == 0, partitions...)
		return l
	}
	writers, readers := work(source), s.newLoad()
	readers.consumer(true, partitions...)

	for range 3 {
		for _, c := range []*cluster{source, s.cluster} {
			time.Sleep(time.Duration(r.IntN(1000)) * time.Millisecond)
			strikeOneNode(c, r)
		}
		time.Sleep(time.Duration(1+r.IntN(4)) * time.Second)
		source.heal()
		s.heal()
	}
	writers.stop()
	for _, p := range partitions {
		leader, err := source.leader(p)
		source.must("find the leader", err)
		leader.awaitStable(p, 1)
	}
	s.awaitCopied(partitions...)

	s.do([]string{private.MirrorPromote, private.MirrorFailover}[r.IntN(2)])
	time.Sleep(time.Duration(r.IntN(20)) * time.Millisecond)
	strikeOneNode(s.cluster, r)
	s.awaitPromoted("plain", "keyed")
	s.heal()
	for _, n := range source.nodes {
		n.kill()
	}
	writers = work(s.cluster)
	time.Sleep(2 * time.Second)
	writers.stop()
	readers.stop()
	s.audit()
}

// strikeOneNode brings about a fault that loses no acknowledged record, and lasts until the cluster is healed.
func strikeOneNode(c *cluster, r *rand.Rand) {
	n := c.nodes[r.IntN(len(c.nodes))]
	faults := []func(){n.kill, n.pause, n.isolate, n.signalStop, func() { n.cutPower(vfs.PowerCut(r.Uint64())) }}
	faults[r.IntN(len(faults))]()
}

// mirrorMutants break one rule of mirroring each.
func mirrorMutants() []mutant {
	const replica = "broker/internal/replica/mirror.go"
	return []mutant{{
		name:   "a promoted log remembers the source's producers",
		edits:  []edit{{"storage/producer/table.go", "if b.ResetsProducers() {", "if false {"}},
		caught: history.OffsetConflict,
		test:   "ChainOfMirrors",
	}, {
		name: "compaction removes the record of a promotion",
		edits: []edit{
			{"storage/cleaner/filter.go", " || b.ResetsProducers() {", " {"},
			// As the first batch of its epoch, it would keep its place.
			{"storage/cleaner/filter.go", "case needed, pinned:", "case needed, pinned && b.ProducerID() >= 0:"},
		},
		caught: history.OffsetConflict,
		test:   "ProducerWithAMirroredID",
	}, {
		name:   "a failover commits the open transactions",
		edits:  []edit{{replica, "max(producer.CoordinatorEpoch, 0), false, nowMs)", "max(producer.CoordinatorEpoch, 0), true, nowMs)"}},
		caught: history.AbortedRead,
		test:   "FailoverSurvivesAKillAtEachStep",
	}, {
		name: "a mirror that is behind passes over a batch",
		edits: []edit{{replica, "err := p.log.AppendReplica(", `if b, rest, _ := batch.Next(records); len(rest) > 0 && !b.Control() {
				records = rest
			}
			err := p.log.AppendReplica(`}},
		caught: history.Lost,
		test:   "RandomFaultsAroundAMirror",
	}}
}
