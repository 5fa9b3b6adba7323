package integration

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func keyed(key, value string) *kgo.Record {
	r := &kgo.Record{Topic: "t", Key: []byte(key)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

// compacted returns the committed records as "key=value". It first writes one that marks the end, which also closes a segment.
func (u *user) compacted() (pairs []string) {
	end := keyed("end", "end")
	end.Timestamp = time.Now().Add(-u.clockBehind)
	u.produce(end)
	consumer := u.newClient(kgo.ConsumeTopics("t"), readCommitted())
	defer consumer.Close()
	for {
		for _, r := range u.read(consumer, 1) {
			if r.Offset == end.Offset {
				return pairs
			} else if string(r.Key) != "end" {
				pairs = append(pairs, fmt.Sprintf("%s=%s", r.Key, r.Value))
			}
		}
	}
}

func (u *user) awaitCompacted(want ...string) {
	u.Helper()
	u.await("compaction", func() error { got := u.compacted(); return holds(slices.Equal(got, want), got) })
}

func TestCompactionWaitsForAReplicaThatIsAway(t *testing.T) {
	c, u := spawn(t, 3, "log.cleaner.backoff.ms=50")
	u.create("t", 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "delete.retention.ms=1")
	u.fails("a record without a key", u.newClient().ProduceSync(u.ctx, numbered("t", 0, 0)).FirstErr(), kerr.InvalidRecord)
	u.produce(keyed("kept", "old"), keyed("deleted", "old"))
	producer := u.newClient(kgo.TransactionalID("x"), kgo.TransactionTimeout(patience))
	u.open(producer, "t", "aborted")
	away := c.Node(u.awaitISR("t", 3)[0].Replicas[2])
	u.must(away.Terminate(u.ctx))

	// The marker comes last, since the first batch of a leader epoch always stays.
	u.produce(keyed("kept", "new"), keyed("deleted", ""))
	u.must(producer.EndTransaction(u.ctx, kgo.TryAbort))
	u.awaitCompacted("kept=new", "deleted=")
	// Two more passes, either of which would drop the tombstone if it could.
	for pass := range 2 {
		u.produce(keyed("pass", "old"), keyed("pass", fmt.Sprint(pass)))
		u.awaitCompacted("kept=new", "deleted=", fmt.Sprint("pass=", pass))
	}

	u.must(away.Start(u.ctx))
	u.reassign("t", 0, away.ID, away.ID%3+1, (away.ID+1)%3+1)
	u.awaitPartitions("the returned leader", "t", func(p partition) bool { return p.Leader == away.ID })
	u.await("the tombstone and the marker to go", func() error {
		got := u.compacted()
		if slices.Contains(got, "aborted=aborted") || slices.Contains(got, "deleted=old") && !slices.Contains(got, "deleted=") {
			t.Fatalf("the replica that was away shows %v", got)
		}
		return holds(slices.Equal(got, []string{"kept=new", "pass=1"}), got)
	})
	u.await("every copy to lose them", func() error {
		u.produce(keyed("end", "end"))
		for _, n := range c.Nodes {
			if log := u.logBytes(n.DataDir, "t", 0); bytes.Contains(log, []byte("deleted")) || bytes.Contains(log, []byte("aborted")) {
				return holds(false, "node", n.ID)
			}
		}
		return nil
	})
	// A producer's last marker stays, as in Kafka.
	u.open(producer, "t", "later")
	u.must(producer.EndTransaction(u.ctx, kgo.TryCommit))
	u.await("the abort marker to go", func() error {
		u.produce(keyed("end", "end"))
		first := u.readTopic("t", 2, kgo.KeepControlRecords())[:2]
		return holds(slices.Equal(values(first), []string{"new", "1"}), values(first))
	})
}

func TestOffsetsTopicIsCompacted(t *testing.T) {
	c, u := spawn(t, 1, "log.cleaner.backoff.ms=50", "offsets.topic.num.partitions=1",
		"log.roll.ms=100", "log.retention.ms=1", "log.retention.check.interval.ms=50")
	u.create("t", 1)
	u.must(commitOffset(u.ctx, u.client, "quiet", "t", 7))
	size := func() int { return len(u.logBytes(c.Node(1).DataDir, "__consumer_offsets", 0)) }
	one, last := size(), int64(0)
	u.await("the log to stay small", func() error {
		last++
		u.must(commitOffset(u.ctx, u.client, "busy", "t", last))
		return holds(last > 20 && size() < 10*one, last, size())
	})
	c.Node(1).Kill()
	u.must(c.Start(u.ctx))
	u.equal("offsets", []int64{u.committed("quiet", "t"), u.committed("busy", "t")}, []int64{7, last})
}

func TestTransactionLogIsCompacted(t *testing.T) {
	c, u := spawn(t, 1, "log.cleaner.backoff.ms=50", "transaction.state.log.num.partitions=1",
		"log.roll.ms=100", "log.retention.ms=1", "log.retention.check.interval.ms=50")
	u.create("t", 1)
	u.open(u.newClient(kgo.TransactionalID("quiet"), kgo.TransactionTimeout(10*time.Minute)), "t", "open")
	size := func() int { return len(u.logBytes(c.Node(1).DataDir, "__transaction_state", 0)) }
	busy, one := u.newClient(kgo.TransactionalID("busy")), size()
	for range 10 {
		u.open(busy, "t", "ended")
		u.must(busy.EndTransaction(u.ctx, kgo.TryCommit))
	}
	u.await("the log to shrink", func() error { return holds(size() < 5*one, size(), one) })
	c.Node(1).Kill()
	u.must(c.Start(u.ctx))
	u.await("the open transaction", func() error {
		listed, err := u.admin.ListTransactions(u.ctx, nil, []string{"Ongoing"})
		return holds(slices.Equal(listed.TransactionalIDs(), []string{"quiet"}), listed, err)
	})
}
