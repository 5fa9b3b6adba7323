//go:build synctests

package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// Use simulateMirror for a scenario between two clusters. They share one history, so after a promotion the audit of the standby holds
// it to all that the source's clients were told.

const (
	mirrorName = "m"
	// mirrorSync is the standby's mirror.sync.interval.ms.
	mirrorSync = time.Second
)

// standby is a cluster that mirrors another.
type standby struct {
	*cluster
	source *cluster
}

// simulateMirror runs test on two new clusters. The test creates the mirror, and audits the standby if that should hold everything.
func simulateMirror(t *testing.T, sourceSize, size int, test func(source *cluster, s standby)) {
	t.Parallel()
	runCluster(t, sourceSize, nil, func(source *cluster) {
		s, stop := source.newStandby("s", size)
		defer stop()
		test(source, s)
	})
}

// newStandby starts another cluster on the same network, whose nodes' names begin with prefix.
func (c *cluster) newStandby(prefix string, size int) (s standby, stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	s = standby{source: c, cluster: &cluster{
		t: c.t, ctx: ctx, net: c.net, tester: c.tester, history: c.history, configs: c.configs,
		settings: maps.Clone(c.settings), clients: c.clients + 1000, store: new(fakestore.Store),
	}}
	s.settings["mirror.sync.interval.ms"] = fmt.Sprint(mirrorSync.Milliseconds())
	if len(c.nodes) == 1 {
		// The wire cannot make out connections between brokers that began before it did, so only then can packets be held by kind.
		c.net.Intercept(s.wire.follow)
	}
	for range size {
		n := s.addNode()
		n.name = fmt.Sprint(prefix, n.id)
	}
	if size > 1 {
		s.peers = peerList(s.nodes...)
	}

	stop = func() {
		cancel()
		for _, n := range s.nodes {
			n.kill()
		}
		s.wg.Wait()
		if c.t.Failed() {
			s.journal.keep(c.t)
		}
	}
	started := false
	defer func() {
		if !started {
			stop()
		}
	}()
	s.heal()
	started = true
	return s, stop
}

// askMirrors sends one request of a mirror's APIs, and gives it the time for an election.
func askMirrors[R any, A private.Args](n *node, args A) (result R, err error) {
	resp, err := askWithin[*private.Response[A, R]](n, 20*time.Second, 0, &private.Request[A, R]{Args: args})
	if err != nil {
		return result, err
	}
	return resp.Result, resp.Err()
}

// alter is one attempt at an action on the mirror.
func (s standby) alter(action string, topics ...string) error {
	n, err := s.observer()
	if err == nil {
		_, err = askMirrors[private.MirrorOutcome](n, private.AlterMirrorArgs{
			Action: action, Mirror: mirrorName, Topics: topics,
		})
	}
	return err
}

// do repeats an action until it succeeds.
func (s standby) do(action string, topics ...string) {
	s.t.Helper()
	s.logf("%s %v", action, topics)
	s.eventually(action+" succeeds", func() error {
		err := s.alter(action, topics...)
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	})
}

// follow creates the mirror, for all topics and groups.
func (s standby) follow() {
	s.t.Helper()
	args := private.AlterMirrorArgs{Action: private.MirrorCreate, Mirror: mirrorName, TopicPattern: ".*", GroupPattern: ".*"}
	for _, n := range s.source.nodes {
		args.Source += "," + n.addr()
	}
	args.Source = args.Source[1:]
	_, err := askMirrors[private.MirrorOutcome](s.nodes[0], args)
	s.must("create the mirror", err)
}

func (s standby) describe() (private.Mirror, error) {
	n, err := s.observer()
	if err != nil {
		return private.Mirror{}, err
	}
	described, err := askMirrors[private.Mirrors](n, private.DescribeMirrorsArgs{Mirror: mirrorName})
	if err != nil {
		return private.Mirror{}, err
	}
	return described.Mirrors[0], nil
}

// awaitTopic waits until the description of a topic satisfies ok.
func (s standby) awaitTopic(name, what string, ok func(private.MirrorTopic) bool) (topic private.MirrorTopic) {
	s.t.Helper()
	s.eventually(name+" "+what, func() error {
		mirror, err := s.describe()
		i := slices.IndexFunc(mirror.Topics, func(t private.MirrorTopic) bool { return t.Name == name })
		if i < 0 {
			return errors.Join(err, fmt.Errorf("the mirror lacks it; its problems are %q", mirror.Problems))
		}
		topic = mirror.Topics[i]
		return unless(ok(topic), "it is %s %s %s, and its first partition says %q", topic.State, topic.Failure, topic.Detail,
			topic.Partitions[0].Remark())
	})
	return topic
}

func (s standby) awaitPromoted(topics ...string) {
	s.t.Helper()
	for _, name := range topics {
		s.awaitTopic(name, "is promoted", func(t private.MirrorTopic) bool { return t.State == "promoted" })
	}
}

func (s standby) awaitFailure(topic, failure string) {
	s.t.Helper()
	s.awaitTopic(topic, "fails with "+failure, func(t private.MirrorTopic) bool { return t.State == "failed" && t.Failure == failure })
}

// end returns a partition's high watermark.
func (c *cluster) end(p partition) (int64, error) {
	leader, err := c.leader(p)
	if err != nil {
		return 0, err
	}
	return leader.latestOffset(p)
}

func (c *cluster) mustEnd(p partition) (end int64) {
	c.t.Helper()
	c.eventually(fmt.Sprint(p, " has an end"), func() (err error) {
		end, err = c.end(p)
		return err
	})
	return end
}

// served returns what a partition's leader gives a consumer from an offset to the end, and the log's start.
func (c *cluster) served(p partition, offset int64) (batches []batch.Batch, start int64, err error) {
	leader, err := c.leader(p)
	for err == nil {
		var data *kmsg.FetchResponseTopicPartition
		data, err = leader.fetch(p, offset, readUncommitted)
		if err != nil {
			break
		}
		if len(data.RecordBatches) == 0 {
			return batches, data.LogStartOffset, nil
		}
		for b, rest, err := batch.Next(bytes.Clone(data.RecordBatches)); err == nil; b, rest, err = batch.Next(rest) {
			batches, offset = append(batches, b), b.LastOffset()+1
		}
	}
	return nil, 0, err
}

// awaitCopied waits until the standby has the source's start and end, and then demands the very same batches.
func (s standby) awaitCopied(partitions ...partition) {
	s.t.Helper()
	for _, p := range partitions {
		end := s.source.mustEnd(p)
		_, start, err := s.source.served(p, end)
		s.must("read the source", err)
		s.eventually(fmt.Sprint(p, " is copied"), func() error {
			ownEnd, err := s.end(p)
			if err != nil {
				return err
			}
			_, ownStart, err := s.served(p, ownEnd)
			same := ownStart == start && ownEnd == end
			return errors.Join(err, unless(same, "it has %d to %d, and not %d to %d", ownStart, ownEnd, start, end))
		})
		if s.compacted(p.Topic) {
			continue // Each side compacts in its own time.
		}

		originals, _, err := s.source.served(p, start)
		s.must("read the source", err)
		copies, _, err := s.served(p, start)
		s.must("read the copy", err)
		if !sameBatches(copies, originals) {
			s.t.Errorf("finding: %s: the copy of %v has other batches than its source", history.ReplicasDiffer, p)
		}
	}
}

// trim deletes the records below an offset.
func (c *cluster) trim(p partition, below int64) {
	c.t.Helper()
	c.eventually(fmt.Sprint(p, " is trimmed"), func() error {
		leader, err := c.leader(p)
		if err != nil {
			return err
		}
		return leader.deleteRecords(p, below)
	})
}

// peek returns a group's offset, and leaves no trace in the history: a copy may be behind what the source has acknowledged.
func (c *cluster) peek(group string, p partition) (offset int64, leaderEpoch int32, err error) {
	n, err := c.observer()
	if err == nil {
		n, err = n.findCoordinator(groupKey, group)
	}
	if err != nil {
		return 0, 0, err
	}
	req := &kmsg.OffsetFetchRequest{Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	resp, err := ask[*kmsg.OffsetFetchResponse](n, 7, req)
	if err != nil || resp.ErrorCode != 0 {
		return 0, 0, errors.Join(err, errors.New("the group's coordinator does not serve it"))
	}
	got := resp.Topics[0].Partitions[0]
	return got.Offset, got.LeaderEpoch, kerr.ErrorForCode(got.ErrorCode)
}

func (c *cluster) hasOffset(group string, p partition, want int64) func() error {
	return func() error {
		got, _, err := c.peek(group, p)
		return errors.Join(err, unless(got == want, "%s is at %d of %v, want %d", group, got, p, want))
	}
}
