package integration

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

// open begins a transaction with one record.
func (u *user) open(producer *kgo.Client, topic, value string) {
	u.Helper()
	u.must(producer.BeginTransaction())
	u.must(producer.ProduceSync(u.ctx, &kgo.Record{Topic: topic, Key: []byte(value), Value: []byte(value)}).FirstErr())
}

func TestOnlyCommittedRecordsAreRead(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"older": kversion.V3_0_0(), "newer": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			c, u := embed(t, 3)
			u.create(name, 1)
			producer := u.newClient(kgo.TransactionalID(name), kgo.MaxVersions(versions), kgo.TransactionTimeout(patience))
			u.open(producer, name, "aborted")
			u.must(producer.EndTransaction(u.ctx, kgo.TryAbort))
			u.open(producer, name, "committed")
			u.produce(&kgo.Record{Topic: name, Value: []byte("plain")})
			u.equal("the last stable offset", u.offset(u.admin.ListCommittedOffsets(u.ctx, name)), int64(2))
			described, err := u.admin.DescribeTransactions(u.ctx, name)
			u.must(err)
			u.equal("state", described[name].State, "Ongoing")

			c.Node(described[name].Coordinator).Kill()
			u.must(producer.EndTransaction(u.ctx, kgo.TryCommit))
			u.equal("read_committed", values(u.readTopic(name, 2, readCommitted())), []string{"committed", "plain"})
			u.equal("read_uncommitted", values(u.readTopic(name, 3)), []string{"aborted", "committed", "plain"})
		})
	}
}

func TestAbandonedTransactionsAreAborted(t *testing.T) {
	_, u := embed(t, 1)
	u.create("t", 1)
	zombie, successor := u.newClient(kgo.TransactionalID("fenced")), u.newClient(kgo.TransactionalID("fenced"))
	u.open(zombie, "t", "fenced")
	u.open(u.newClient(kgo.TransactionalID("slow"), kgo.TransactionTimeout(2*time.Second)), "t", "timed out")
	u.open(successor, "t", "kept")
	u.must(successor.EndTransaction(u.ctx, kgo.TryCommit))
	u.fails("the zombie's commit", zombie.EndTransaction(u.ctx, kgo.TryCommit), kerr.ProducerFenced)
	u.equal("records", values(u.readTopic("t", 1, readCommitted())), []string{"kept"})
	producers, err := u.admin.DescribeProducers(u.ctx, kadm.TopicsSet{"t": {0: {}}})
	u.must(err)
	u.equal("producers", len(producers.SortedProducers()), 2)
	for _, p := range producers.SortedProducers() {
		u.equal("an open transaction", p.CurrentTxnStartOffset, int64(-1))
	}
}

// worker copies one topic to another in transactions. It starts again after any error, as a supervised process would.
type worker struct {
	*user
	name, from, to string
	opts           []kgo.Opt
	doomed         atomic.Bool // the worker is to die between its next writes and their commit
	copied         atomic.Int64
}

func (w *worker) run(ctx context.Context) {
	for ctx.Err() == nil {
		network := new(plug)
		life, die := context.WithCancel(ctx)
		session, err := kgo.NewGroupTransactSession(append(w.options(), append(w.opts,
			kgo.WithContext(life), network.option(), kgo.TransactionalID(w.name), kgo.ConsumerGroup("to-"+w.to), kgo.ConsumeTopics(w.from),
			readCommitted(), kgo.SessionTimeout(2*time.Second), kgo.RebalanceTimeout(5*time.Second), kgo.TransactionTimeout(5*time.Second),
		)...)...)
		if err != nil {
			w.Error(err)
			die()
			return
		}
		_, _, err = session.Client().ProducerID(life) // ends the transaction that the last run left open
		for err == nil && !network.pulled.Load() {
			err = w.copySome(life, session, network)
		}
		die()
		session.Close()
	}
}

func (w *worker) copySome(ctx context.Context, session *kgo.GroupTransactSession, network *plug) error {
	fetches := session.PollRecords(ctx, 100)
	if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
		return err
	}
	var out []*kgo.Record
	for r := range fetches.RecordsAll() {
		out = append(out, &kgo.Record{Topic: w.to, Partition: r.Partition, Value: r.Value})
	}
	if err := session.ProduceSync(ctx, out...).FirstErr(); err != nil {
		return err
	}
	if w.doomed.CompareAndSwap(true, false) {
		network.pulled.Store(true)
		return nil
	}
	committed, err := session.End(ctx, kgo.TryCommit)
	if committed {
		w.copied.Add(int64(len(out)))
	}
	return err
}

func TestChainGivesEachInputOneOutput(t *testing.T) {
	c, u := spawn(t, 3, append(quickGroups(), "group.consumer.session.timeout.ms=2000")...)
	l := u.startLoad()
	u.create("middle", loadPartitions)
	u.create("out", loadPartitions)
	workers := []*worker{
		{user: u, name: "a", from: loadTopic, to: "middle"},
		{user: u, name: "b", from: loadTopic, to: "middle", opts: []kgo.Opt{kgo.MaxVersions(kversion.V3_0_0())}},
		{user: u, name: "c", from: "middle", to: "out", opts: []kgo.Opt{kgo.ServerSideBalancer()}},
	}
	ctx, cancel := context.WithCancel(u.ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	for _, w := range workers {
		running.Go(func() { w.run(ctx) })
	}
	progress := func() {
		for _, w := range workers {
			before := w.copied.Load()
			u.await("work by "+w.name, func() error { return holds(w.copied.Load() > before) })
		}
	}
	for i, n := range c.Nodes {
		progress()
		workers[i].doomed.Store(true)
		n.Kill()
		u.await("the worker's death", func() error { return holds(!workers[i].doomed.Load()) })
		progress()
		u.must(n.Start(u.ctx))
	}
	l.verify()

	// A last record on each partition shows that nothing more is to come.
	total := 0
	for index := range int32(loadPartitions) {
		u.produce(numbered(loadTopic, index, l.acked[index].Load()))
		total += int(l.acked[index].Load()) + 1
	}
	var next [loadPartitions]int
	for _, r := range u.readTopic("out", total, readCommitted()) {
		u.equal(fmt.Sprint("the output at ", r.Partition, "/", r.Offset), string(r.Value), strconv.Itoa(next[r.Partition]))
		next[r.Partition]++
	}
}
