//go:build synctests

package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/simnet"
)

// Use a load when the scenario needs real clients at work while faults strike: call newLoad, add clients, and call stop once the cluster
// is healthy again. A new kind of client must note what it sends and reads in cluster.history, or the audit cannot judge it.

const (
	keyCount = 12
	// transactionTimeout bounds how long a dead worker holds up readers.
	transactionTimeout = 8 * time.Second
)

// load is a set of franz-go clients that work until stopped.
type load struct {
	c      *cluster
	ctx    context.Context // ends when the clients should wind down
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func (c *cluster) newLoad() *load {
	l := &load{c: c}
	l.ctx, l.cancel = context.WithCancel(c.ctx)
	return l
}

func (c *cluster) clientName(kind string) string {
	c.clients++
	return fmt.Sprint(kind, c.clients)
}

// spawn runs a client, on a host of its own name.
func (l *load) spawn(kind string, run func(name string)) {
	name := l.c.clientName(kind)
	l.wg.Add(1)
	l.c.wg.Go(func() {
		defer l.wg.Done()
		run(name)
	})
}

// stop lets each client finish what it has begun. The cluster must be healthy.
func (l *load) stop() {
	l.c.t.Helper()
	l.c.logf("stop the load")
	l.cancel()
	done := make(chan struct{})
	l.c.wg.Go(func() { l.wg.Wait(); close(done) })
	select {
	case <-done:
	case <-time.After(patience):
		l.c.explainStall()
		l.c.t.Fatalf("the clients did not finish")
	}
}

// pace waits for about d, and reports whether to go on.
func (l *load) pace(d time.Duration) bool { return sleep(l.ctx, d/2+rand.N(d)) }

// failf fails the test, unless it is over and its clients are being torn down.
func (l *load) failf(format string, args ...any) {
	if l.c.ctx.Err() == nil {
		l.c.logf(format, args...)
		l.c.t.Errorf(format, args...)
	}
}

func (c *cluster) clientOptions(ctx context.Context, host *simnet.Host, extra ...kgo.Opt) []kgo.Opt {
	var seeds []string
	for _, n := range c.nodes {
		seeds = append(seeds, n.addr())
	}
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return host.Dial(ctx, addr)
	}
	return append([]kgo.Opt{
		kgo.WithContext(ctx), kgo.SeedBrokers(seeds...), kgo.Dialer(dial), kgo.ClientID(host.Name()),
		kgo.WithLogger(clientLogger{c, host.Name()}),
		kgo.DisableClientMetrics(), kgo.MetadataMinAge(100 * time.Millisecond), kgo.MetadataMaxAge(2 * time.Second),
		kgo.RetryBackoffFn(func(tries int) time.Duration {
			return min(time.Duration(tries+1)*50*time.Millisecond, 500*time.Millisecond)
		}),
		kgo.RequestTimeoutOverhead(time.Second), kgo.ProduceRequestTimeout(2 * time.Second), kgo.FetchMaxWait(time.Second),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
		kgo.DisableFetchCRCValidation(), // as with librdkafka, damage that a broker serves passes for data
		kgo.AlwaysRetryEOF(),            // or a broker that dies during a handshake is taken for one that wants TLS
	}, extra...)
}

type clientLogger struct {
	c    *cluster
	name string
}

func (l clientLogger) Level() kgo.LogLevel {
	if l.c.tracing.Load() {
		return kgo.LogLevelDebug
	}
	return kgo.LogLevelWarn
}

func (l clientLogger) Log(_ kgo.LogLevel, message string, pairs ...any) {
	fmt.Fprintln(&l.c.journal, l.name, message, pairs)
}

func (c *cluster) newClient(name string, extra ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(c.clientOptions(c.ctx, c.net.Host(name), extra...)...)
	if err != nil {
		panic(err)
	}
	return client
}

// randomWrite picks a partition and a key, and on compacted topics deletes now and then.
func (c *cluster) randomWrite(producer string, partitions []partition) history.Write {
	p := partitions[rand.N(len(partitions))]
	w := history.Write{
		Producer: producer, Partition: p, Key: fmt.Sprint("k", rand.N(keyCount)),
		Tombstone: c.compacted(p.Topic) && rand.N(4) == 0,
	}
	if c.isSchedule(p.Topic) {
		return c.timers.time(w)
	}
	return w
}

// produce sends a write and records its outcome. A failed write stays in doubt.
func (c *cluster) produce(client *kgo.Client, write history.Write, failed func(error)) *history.Write {
	w := c.history.Send(write)
	r := &kgo.Record{
		Topic: w.Partition.Topic, Partition: w.Partition.Index, Key: []byte(w.Key),
		Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(w.ID)}},
	}
	if !w.Tombstone {
		r.Value = []byte(w.ID + strings.Repeat(".", rand.N(64)))
	}
	if !w.Due.IsZero() {
		c.timers.address(r, w)
	}
	client.Produce(c.ctx, r, func(r *kgo.Record, err error) {
		if err != nil {
			failed(fmt.Errorf("%s to %v: %w", w.ID, w.Partition, err))
			return
		}
		c.history.Ack(w, r.Offset)
	})
	return w
}

// producer adds an idempotent producer that retries for ever, so none of its writes may fail.
func (l *load) producer(every time.Duration, partitions ...partition) {
	l.spawn("producer", func(name string) {
		client := l.c.newClient(name, kgo.StopProducerOnDataLossDetected())
		defer client.Close()
		var once sync.Once
		failed := func(err error) { once.Do(func() { l.failf("a retrying producer failed: %v", err) }) }
		for l.pace(every) {
			for range 1 + rand.N(3) {
				l.c.produce(client, l.c.randomWrite(name, partitions), failed)
			}
		}
		_ = client.Flush(l.c.ctx) // fails only once the test is over
	})
}

// weakProducer adds a producer with acks=1.
func (l *load) weakProducer(every time.Duration, partitions ...partition) {
	l.spawn("weak", func(name string) {
		client := l.c.newClient(name, kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
		defer client.Close()
		for l.pace(every) {
			w := l.c.randomWrite(name, partitions)
			w.Weak = true
			l.c.produce(client, w, func(error) {})
		}
		_ = client.Flush(l.c.ctx) // fails only once the test is over
	})
}

// consumer adds a reader that must never be told that the log was cut under it.
func (l *load) consumer(committed bool, partitions ...partition) {
	l.consumerIn("", committed, partitions...)
}

// consumerIn adds a consumer that reads from the replica in its rack.
func (l *load) consumerIn(rack string, committed bool, partitions ...partition) {
	assigned := map[string]map[int32]kgo.Offset{}
	for _, p := range partitions {
		if assigned[p.Topic] == nil {
			assigned[p.Topic] = map[int32]kgo.Offset{}
		}
		assigned[p.Topic][p.Index] = kgo.NewOffset().AtStart()
	}
	opts := []kgo.Opt{kgo.ConsumePartitions(assigned), kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.Rack(rack)}
	if committed {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	l.spawn("consumer", func(name string) {
		client := l.c.newClient(name, opts...)
		defer client.Close()
		reader := l.c.history.NewConsumer(name, committed)
		for l.pace(50 * time.Millisecond) {
			fetches := client.PollFetches(l.ctx)
			fetches.EachError(func(topic string, index int32, err error) {
				if errors.As(err, new(*kgo.ErrDataLoss)) || errors.Is(err, kerr.OffsetOutOfRange) {
					l.failf("finding: %s: %s read records of %s-%d that are gone: %v", history.Lost, name, topic, index, err)
				}
			})
			l.c.recordReads(reader, fetches)
		}
	})
}

func (c *cluster) recordReads(reader *history.Consumer, fetches kgo.Fetches) {
	fetches.EachRecord(func(r *kgo.Record) {
		c.history.Read(reader, partition{Topic: r.Topic, Index: r.Partition}, recordOf(r))
	})
}

// transactor adds a transactional producer. After any error it starts anew
// under the same transactional ID, as an application would.
func (l *load) transactor(every time.Duration, olderProtocol bool, partitions ...partition) {
	l.spawn("transactor", func(name string) {
		opts := []kgo.Opt{kgo.TransactionalID(name), kgo.TransactionTimeout(transactionTimeout)}
		if olderProtocol {
			opts = append(opts, kgo.MaxVersions(kversion.V3_7_0()))
		}
		for run := 0; l.pace(every); run++ {
			client := l.c.newClient(name, opts...)
			var err error
			for err == nil && l.pace(every) {
				err = l.transact(client, fmt.Sprintf("%s.%d", name, run), partitions)
			}
			l.c.logf("%s ends: %v", name, err)
			client.Close()
		}
	})
}

func (l *load) transact(client *kgo.Client, name string, partitions []partition) error {
	c := l.c
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	txn := c.history.Begin(name)
	failures := make(chan error, 4)
	for range 1 + rand.N(cap(failures)) {
		w := c.randomWrite(name, partitions)
		w.Txn = txn
		c.produce(client, w, func(err error) { failures <- err })
		l.pace(40 * time.Millisecond)
	}
	if err := client.Flush(c.ctx); err != nil {
		return err
	}
	if len(failures) > 0 {
		return <-failures
	}
	if rand.N(4) == 0 {
		c.history.Aborted(txn)
		return client.EndTransaction(c.ctx, kgo.TryAbort)
	}
	c.history.Committing(txn)
	err := client.EndTransaction(c.ctx, kgo.TryCommit)
	if err == nil {
		c.history.Committed(txn)
	}
	return err
}

// committer adds a client that commits rising offsets and reads them back.
func (l *load) committer(every time.Duration, p partition) {
	l.spawn("committer", func(name string) {
		g := l.c.newGroup(name)
		for offset := int64(1); l.pace(every); offset++ {
			// Any node will do: one that wrongly thinks itself the coordinator is the best test.
			n, err := l.c.nodes[rand.N(len(l.c.nodes))].findCoordinator(groupKey, name)
			if err != nil {
				continue
			}
			// The history judges the outcomes.
			if rand.N(2) == 0 {
				_ = g.commit(n, p, offset)
			} else {
				_, _ = g.fetch(n, p, true)
			}
		}
	})
}

// endWatcher adds a client that asks any node where a partition ends.
func (l *load) endWatcher(every time.Duration, partitions ...partition) {
	l.spawn("watcher", func(string) {
		for l.pace(every) {
			p := partitions[rand.N(len(partitions))]
			for _, n := range l.c.nodes {
				if !n.answers() {
					continue
				}
				if end, epoch, err := n.latestOffsetAndEpoch(p); err == nil {
					l.c.history.ReportedEnd(p, end, epoch)
				}
			}
		}
	})
}

// trimmer adds a client that deletes all but a partition's last few records,
// so that a follower that was away has to start anew.
func (l *load) trimmer(every time.Duration, p partition) {
	l.spawn("trimmer", func(string) {
		for l.pace(every) {
			n := l.c.nodes[rand.N(len(l.c.nodes))]
			end, err := n.latestOffset(p)
			if err != nil {
				continue
			}
			_ = n.deleteRecords(p, max(0, end-rand.N[int64](8))) // the checker allows for either outcome
		}
	})
}

func (n *node) deleteRecords(p partition, below int64) error {
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.TimeoutMillis = 500
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: below}},
	}}
	n.c.history.Trimming(p, below)
	resp, err := ask[*kmsg.DeleteRecordsResponse](n, 2, req)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}
