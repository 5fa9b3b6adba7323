//go:build synctests

package sim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// These scenarios are about copying. Those in mirror_promotion_test.go are about making the copies writable.

// quicklyCompacted has a segment closed by the next batch, and so compacted within a second.
func quicklyCompacted(deleteRetention string) settings {
	return settings{
		"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": deleteRetention,
	}
}

// writeApart writes each key in a batch of its own, a moment after the last.
func (p *producer) writeApart(to partition, keys ...string) {
	for _, key := range keys {
		time.Sleep(10 * time.Millisecond)
		p.write(to, key)
	}
}

func (c *cluster) awaitGap(p partition) {
	c.t.Helper()
	c.eventually(fmt.Sprint(p, " is compacted"), func() error {
		batches, _, err := c.served(p, 0)
		var count int64
		for _, b := range batches {
			count += int64(b.Count())
		}
		return errors.Join(err, unless(len(batches) > 0 && count <= batches[len(batches)-1].LastOffset(), "it has every offset"))
	})
}

func TestMirrorStartsInsideABatchInAGapAndOnAnEmptyLog(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		n, w := source.nodes[0], source.newProducer()
		inside, empty := source.createPartition("inside", nil, n), source.createPartition("empty", nil, n)
		gaps := source.createPartition("gaps", quicklyCompacted("86400000"), n)
		w.write(inside, keys(5)...)
		source.trim(inside, 3)
		w.write(empty, keys(4)...)
		source.trim(empty, 4)
		w.writeApart(gaps, "a", "a", "a", "b", "a", "c")
		source.awaitGap(gaps)

		s.follow()
		all := []partition{inside, empty, gaps}
		s.awaitCopied(all...)
		for _, p := range all {
			topic := s.awaitTopic(p.Topic, "has no lag", func(t private.MirrorTopic) bool { return t.Records != nil && *t.Records == 0 })
			s.expect(topic.Partitions[0].Skipped == 0, "%v counts offsets from before the mirror as skipped", p)
			w.write(p, "d")
		}
		s.awaitCopied(all...)
		s.audit()
	})
}

func TestMirrorFollowsTopicsPartitionsAndSettingsAndRefusesOtherWriters(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, s standby) {
		from, n := source.nodes[0], s.nodes[0]
		source.createPartition("taken", nil, from)
		s.createPartition("taken", nil, n)
		s.follow()
		p := source.createPartition("t", settings{"retention.ms": "123456", "min.insync.replicas": "1"}, from)
		source.createPartition("timers", settings{"schedule.target.topic": "t"}, from)
		source.newProducer().write(p, "key")
		s.awaitCopied(p)

		grow := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}}
		set := func(name, value string) *kmsg.IncrementalAlterConfigsRequest {
			return setConfigRequest(kmsg.ConfigResourceTypeTopic, "t", settings{name: value})
		}
		trySet := func(n *node, name, value string) error {
			resp, err := ask[*kmsg.IncrementalAlterConfigsResponse](n, 1, set(name, value))
			s.must("alter settings", err)
			return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
		}
		tryGrow := func(n *node) error {
			resp, err := ask[*kmsg.CreatePartitionsResponse](n, 3, grow)
			s.must("create partitions", err)
			return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
		}
		s.expectError("produce", s.newProducer().batch(p, "key").try(n), kerr.PolicyViolation)
		s.expectError("delete records", n.deleteRecords(p, 0), kerr.PolicyViolation)
		s.expectError("add partitions", tryGrow(n), kerr.PolicyViolation)
		s.expectError("change a copied setting", trySet(n, "retention.ms", "1"), kerr.PolicyViolation)
		s.expectError("add a delay", trySet(n, "delivery.delay.ms", "1000"), kerr.PolicyViolation)
		s.expectError("change a setting of this cluster's", trySet(n, "min.insync.replicas", "1"), nil)
		s.expectError("delete the mirror", s.alter(private.MirrorDelete), kerr.PolicyViolation)

		// A transaction that names the copy still ends, and so does not hold up its producer. Nor does a schedule get in.
		txn := s.newTransactor("txn", false)
		txn.begin(p)
		txn.abort()
		txn.begin(p)
		txn.abort()
		timers := s.createPartition("local-timers", settings{"schedule.target.topic": "t"}, n)
		s.must("set a timer", s.sendDueTimer(timers))
		s.throughout(2*time.Second, "the copy stays as it is", func() error {
			end, err := s.end(p)
			return errors.Join(err, unless(end == 1, "it ends at %d", end))
		})

		source.must("add partitions", tryGrow(from))
		source.must("change a setting", trySet(from, "max.message.bytes", "2000000"))
		added := partition{Topic: "t", Index: 1}
		source.newProducer().write(added, "key")
		s.awaitCopied(p, added)
		s.eventually("the settings follow", func() error {
			got, err := n.overrides("t")
			const want = "max.message.bytes=2000000 min.insync.replicas=1 retention.ms=123456"
			return errors.Join(err, unless(got == want, "they are %s", got))
		})
		s.eventually("the mirror says what it leaves out", func() error {
			m, err := s.describe()
			notes := strings.Join(m.Notes, "\n")
			explained := strings.Contains(notes, "taken is not mirrored") && strings.Contains(notes, "timers is not mirrored")
			return errors.Join(err, unless(len(m.Topics) == 1 && explained, "it has %d topics and the notes %q", len(m.Topics), notes))
		})
	})
}

// sendDueTimer gives a schedule a record that is due at once.
func (s standby) sendDueTimer(schedule partition) error {
	client := s.newClient("timer")
	defer client.Close()
	return client.ProduceSync(s.ctx, dueRecord(schedule)).FirstErr()
}

// overrides lists the settings that a topic has of its own.
func (n *node) overrides(topic string) (string, error) {
	resp, err := ask[*kmsg.DescribeConfigsResponse](n, 4, &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}},
	})
	if err != nil {
		return "", err
	}
	var own []string
	for _, c := range resp.Resources[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own = append(own, c.Name+"="+*c.Value)
		}
	}
	return strings.Join(own, " "), nil
}

// Each row of the table in docs/mirrors.md is brought about while the mirror runs, and again while it is paused and loses its leaders.
func TestMirrorActsOnEachChangeOfItsSource(t *testing.T) {
	for _, paused := range []bool{false, true} {
		t.Run(fmt.Sprint("paused=", paused), func(t *testing.T) {
			simulateMirror(t, 1, 3, func(source *cluster, s standby) { provokeSource(source, s, paused) })
		})
	}
}

func provokeSource(source *cluster, s standby, paused bool) {
	from, w := source.nodes[0], source.newWeakProducer()
	create := func(name string, configs settings) partition { return source.createPartition(name, configs, from) }
	trimmed, passed, diverged := create("trimmed", nil), create("passed", nil), create("diverged", nil)
	deleted, replaced, old := create("deleted", nil), create("replaced", nil), create("old", nil)
	compacted, idle := create("compacted", quicklyCompacted("4000")), create("idle", quicklyCompacted("4000"))
	all := []partition{trimmed, passed, diverged, deleted, replaced, old, compacted, idle}
	for _, p := range all {
		w.write(p, "a", "b", "c")
	}
	s.follow()
	s.awaitCopied(all...)
	time.Sleep(6 * time.Second) // The source syncs its logs.
	w.write(diverged, "lost")
	s.awaitCopied(diverged)

	// A running mirror is kept from the source by the network instead.
	if paused {
		s.do(private.MirrorPause)
	}
	away := s.hold(func(p packet) bool { return !paused && p.To == from.name && strings.HasPrefix(p.From, "s") })
	from.cutPower(vfs.LoseUnsynced())
	source.heal()
	source.expect(source.mustEnd(diverged) == 3, "the power cut has lost nothing")

	w.write(diverged, "other", "other")
	source.trim(trimmed, 2)
	w.write(passed, keys(4)...)
	source.trim(passed, 5)
	source.deleteTopic("deleted")
	source.deleteTopic("replaced")
	w.write(create("replaced", nil), keys(9)...)
	w.write(old, "good")
	oldBatch := w.write(old, "old").data
	defer source.ageBatch(oldBatch).Release()
	w.writeApart(compacted, tombstone("a"), "b", "b")
	time.Sleep(6 * time.Second)

	if paused {
		s.awaitTopic("old", "shows its lag", func(t private.MirrorTopic) bool {
			return t.Records != nil && *t.Records == 2 && *t.Seconds > 5
		})
		for _, n := range s.nodes {
			n.stop()
			s.heal()
		}
		s.do(private.MirrorResume)
	}
	away.Release()

	s.awaitFailure("diverged", private.SourceDiverged)
	s.awaitFailure("deleted", private.SourceReplaced)
	s.awaitFailure("replaced", private.SourceReplaced)
	s.awaitFailure("compacted", private.TombstonesMissed)
	s.awaitFailure("old", private.OldFormat)
	for p, want := range map[partition]int64{diverged: 4, deleted: 3, replaced: 3, compacted: 3, old: 4} {
		batches, start, err := s.served(p, 0)
		s.must("read a failed topic", err)
		s.expect(start == 0 && batches[len(batches)-1].LastOffset()+1 == want, "%v has not kept just its %d records", p, want)
	}
	w.write(idle, "d") // A compacted topic that had nothing to copy meanwhile goes on.
	s.awaitCopied(trimmed, passed, idle)
	skipped := s.awaitTopic("passed", "is being copied", func(t private.MirrorTopic) bool { return t.State == "mirroring" }).Partitions[0]
	s.expect(skipped.Skipped == 2 && skipped.SkippedFrom == 3 && skipped.SkippedTo == 5, "the mirror reports %q", skipped.Remark())
	recoverFromFailures(source, s, diverged, replaced, deleted)
}

func recoverFromFailures(source *cluster, s standby, diverged, replaced, deleted partition) {
	s.expectError("resume a failed topic", s.alter(private.MirrorResume, diverged.Topic), kerr.PolicyViolation)
	s.expectError("resync what the source lacks", s.alter(private.MirrorResync, deleted.Topic), kerr.PolicyViolation)
	s.do(private.MirrorResync, diverged.Topic, replaced.Topic)
	s.awaitCopied(diverged, replaced)
	s.do(private.MirrorFailover, deleted.Topic)
	s.awaitPromoted(deleted.Topic)
	s.expect(s.newProducer().batch(deleted, "new").deliver() == 4, "the topic has not kept its records")

	// The same address then leads to another cluster.
	source.nodes[0].wipe()
	source.heal()
	s.awaitFailure(diverged.Topic, private.SourceReplaced)
}

// ageBatch makes a batch look like one of format v1 whenever the cluster sends it, since no Klamm can store such a one.
func (c *cluster) ageBatch(sent []byte) *simnet.Rule {
	const magicAt = 16
	return c.net.Intercept(func(p simnet.Packet) simnet.Verdict {
		if i := bytes.Index(p.Data, sent[magicAt:]); i >= 0 && p.Reply && p.From == c.nodes[0].name {
			p.Data[i] = 1
		}
		return simnet.Pass
	})
}

func TestMirrorStoresNoDamagedBatch(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, s standby) {
		p, w := source.createPartition("t", nil, source.nodes[0]), source.newProducer()
		w.write(p, "sound")
		w.write(p, "damaged")
		w.write(p, "later")
		damage := s.net.Intercept(func(p simnet.Packet) simnet.Verdict {
			if i := bytes.Index(p.Data, []byte("damaged")); i >= 0 && p.From == "n1" && p.To == "s1" {
				p.Data[i]++
			}
			return simnet.Pass
		})
		s.follow()
		s.awaitTopic("t", "says why it waits", func(t private.MirrorTopic) bool {
			return strings.Contains(t.Partitions[0].Obstacle, "cannot append") && t.Records == nil
		})
		s.expect(s.mustEnd(p) == 1, "the copy does not end before the damaged batch")
		damage.Release()
		s.awaitCopied(p)
	})
}

// A source before Kafka 3.1 has no version of Fetch that names a topic by its ID.
func TestMirrorThatFetchesByNameNeverAppendsAnotherTopic(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, s standby) {
		from, n := source.nodes[0], s.nodes[0]
		fetchVersions, lowered := []byte{0, 1, 0, 4, 0, 18}, new(atomic.Bool)
		defer s.net.Intercept(func(p simnet.Packet) simnet.Verdict {
			if i := bytes.Index(p.Data, fetchVersions); i >= 0 && p.From == from.name && p.To == n.name {
				p.Data[i+5] = 12
				lowered.Store(true)
			}
			return simnet.Pass
		}).Release()
		p := source.createPartition("t", nil, from)
		source.newProducer().write(p, "first topic")
		s.follow()
		s.awaitCopied(p)
		s.expect(lowered.Load(), "the source's versions of Fetch were not found in its reply")

		away := s.net.Intercept(func(p simnet.Packet) simnet.Verdict {
			if p.From == n.name && p.To == from.name {
				return simnet.Hold
			}
			return simnet.Pass
		})
		from.kill()
		source.heal()
		source.deleteTopic("t")
		source.newProducer().writeApart(source.createPartition("t", nil, from), "second topic", "second topic")

		metadata := s.hold(func(p packet) bool { return p.is(kmsg.Metadata) && p.between(from, n) })
		away.Release()
		time.Sleep(5 * time.Second)
		metadata.Release()
		s.awaitFailure("t", private.SourceReplaced)
		s.expect(s.mustEnd(p) == 1, "the copy has a record of the second topic")
	})
}

func TestMirrorRaisesItsEpochBeforeItCopiesOneThatReachesIt(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		p := source.createPartition("t", nil, source.nodes[0])
		source.newProducer().write(p, "key")

		// While the source's metadata shows no epoch, the copy gets the epoch 0, which the batch has too.
		partitionLeaderEpoch := []byte{0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 2, 0, 0, 0, 1}
		hidden := s.net.Intercept(func(p simnet.Packet) simnet.Verdict {
			if i := bytes.Index(p.Data, partitionLeaderEpoch); i >= 0 && p.From == "n1" && strings.HasPrefix(p.To, "s") {
				copy(p.Data[i+8:], []byte{0xff, 0xff, 0xff, 0xff})
			}
			return simnet.Pass
		})
		s.follow()
		s.awaitTopic("t", "waits", func(t private.MirrorTopic) bool {
			return strings.Contains(t.Partitions[0].Obstacle, "later leader epoch")
		})
		s.expect(s.mustEnd(p) == 0, "a batch of the partition's own epoch was appended")

		hidden.Release()
		s.awaitCopied(p)
		leader := s.node(s.awaitState(p, "an epoch ahead of the source's", func(s state) bool { return s.Epoch == 1000 }).Leader)
		_, epoch, err := leader.latestOffsetAndEpoch(p)
		s.expect(err == nil && epoch == 0, "ListOffsets gives the epoch %d, and not the log's: %v", epoch, err)
		s.audit()
	})
}

// The follower has a batch from a later epoch of the source than any that its new leader knows.
func TestMirroredFollowerThatIsAheadOfItsNewLeaderCutsBack(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		from := source.nodes[0]
		p, w := source.createPartition("t", nil, from), source.newProducer()
		w.write(p, "first")
		s.follow()
		s.awaitCopied(p)
		a, behind, ahead := s.controllerLast()
		s.moveLeader(p, a, behind, ahead)
		from.stop()
		source.heal()
		s.awaitTopic("t", "has no lag", func(t private.MirrorTopic) bool { return t.Records != nil })

		stall := s.stallFollower(behind)
		ahead.awaitHolds(w.write(p, "second"))
		a.kill()
		s.awaitLeader(p, behind)
		s.throughout(5*time.Second, "the follower stays in sync", func() error {
			state, err := s.state(p)
			return errors.Join(err, unless(slices.Contains(state.ISR, ahead.id), "the ISR is %v", state.ISR))
		})
		s.expect(s.journal.has(ahead, "cutting records"), "%v was not ahead", ahead)
		stall.Release()
		s.awaitCopied(p)
		s.audit()
	})
}

func TestMirrorNeverTakesAGroupBackNorPastTheRecords(t *testing.T) {
	simulateMirror(t, 1, 3, func(source *cluster, s standby) {
		p := source.createPartition("t", nil, source.nodes[0])
		source.newProducer().write(p, keys(10)...)
		source.newGroup("moved").mustCommit(p, 2)
		source.newGroup("joined").mustCommit(p, 2)
		source.newGroup("ahead").mustCommit(p, 50)
		s.follow()
		s.eventually("the offset is copied", s.hasOffset("moved", p, 2))
		s.eventually("the offset is copied", s.hasOffset("joined", p, 2))
		s.eventually("the offset is lowered", s.hasOffset("ahead", p, 10))
		_, epoch, err := s.peek("ahead", p)
		s.expect(err == nil && epoch == 0, "the lowered offset has the epoch %d, and not the log's: %v", epoch, err)

		// The moved group has no members, as between a consumer's restarts, and its coordinator changes too.
		coordinator := s.newGroup("moved").mustCommit(p, 7)
		s.newGroup("joined").join(10 * time.Minute)
		coordinator.stop()
		s.heal()
		for _, name := range []string{"moved", "joined", "ahead"} {
			source.newGroup(name).mustCommit(p, 4)
		}
		s.eventually("a group that has not moved is followed", s.hasOffset("ahead", p, 4))
		time.Sleep(3 * mirrorSync)
		s.must("a group that has committed here", s.hasOffset("moved", p, 7)())
		s.must("a group with a member here", s.hasOffset("joined", p, 2)())
	})
}

func TestMirrorKeepsToItsRateAndAppliesNoRetention(t *testing.T) {
	simulateMirror(t, 1, 1, func(source *cluster, s standby) {
		const rate, batches = 100_000, 50
		w := source.newProducer()
		w.padding = rate / 10
		p := source.createPartition("t", settings{"retention.ms": "60000"}, source.nodes[0])
		for range batches {
			w.write(p, "key")
		}
		limits := settings{"mirror.max.bytes.per.second": fmt.Sprint(rate), "log.retention.check.interval.ms": "1000"}
		s.nodes[0].stop()
		for name, value := range limits {
			s.settings[name] = value
		}
		s.heal()

		began := time.Now()
		s.follow()
		s.awaitTopic("t", "lags", func(t private.MirrorTopic) bool { return t.Records != nil && *t.Records > 0 && t.Seconds != nil })
		s.awaitCopied(p)
		took := time.Since(began)
		s.expect(took > 4*time.Second && took < 7*time.Second, "5 s worth of batches took %v of virtual time", took)

		source.nodes[0].kill()
		time.Sleep(70 * time.Second)
		_, start, err := s.served(p, batches)
		s.expect(err == nil && start == 0, "the only copy starts at %d: %v", start, err)
		s.awaitTopic("t", "shows that its source is away", func(t private.MirrorTopic) bool {
			return t.Records == nil && *t.Seconds >= 70 && strings.Contains(t.Partitions[0].Obstacle, "cannot reach the source")
		})
	})
}
