//go:build synctests

package sim

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/simnet"
)

// stage is a group of workers that turns each committed record of one topic
// into one record of another, in transactions.
type stage struct {
	l       *load
	from    []partition
	to      []partition
	options []kgo.Opt
	workers []*worker
}

// worker is a supervised process: it is started again whenever it ends.
type worker struct {
	host  atomic.Pointer[simnet.Host]
	crash atomic.Pointer[context.CancelFunc]
	busy  atomic.Bool // it has written in a transaction that has not ended
}

// stage adds two workers, of the classic or the consumer group protocol.
func (l *load) stage(from, to []partition, consumerProtocol bool) *stage {
	s := &stage{l: l, from: from, to: to, options: []kgo.Opt{
		kgo.ConsumerGroup("of-" + from[0].Topic), kgo.ConsumeTopics(from[0].Topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(6 * time.Second), kgo.RebalanceTimeout(6 * time.Second), kgo.HeartbeatInterval(time.Second),
		kgo.TransactionTimeout(transactionTimeout),
	}}
	if consumerProtocol {
		s.options = append(s.options, kgo.ServerSideBalancer())
	}
	l.c.history.ExpectProcessed(from[0].Topic)
	for range 2 {
		w := &worker{}
		s.workers = append(s.workers, w)
		l.spawn("worker", func(name string) {
			for run := 0; l.pace(200 * time.Millisecond); run++ {
				l.c.logf("%s ends: %v", name, s.work(w, name, run))
			}
		})
	}
	return s
}

// kill ends the worker with no goodbye to its group or its transaction.
func (w *worker) kill() {
	if crash := w.crash.Load(); crash != nil {
		w.host.Load().Kill()
		(*crash)()
	}
}

func (s *stage) work(w *worker, name string, run int) error {
	c := s.l.c
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	host := c.net.Host(name)
	w.host.Store(host)
	w.crash.Store(&cancel)
	session, err := kgo.NewGroupTransactSession(
		c.clientOptions(ctx, host, append([]kgo.Opt{kgo.TransactionalID(name)}, s.options...)...)...)
	if err != nil {
		panic(err)
	}
	defer session.Close()
	polling, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.l.ctx, stop)()
	// Fences the worker's last run, whose open transaction would keep the group's offsets unstable.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for sleep(polling, 300*time.Millisecond) {
		fetches := session.PollFetches(polling)
		if fetches.NumRecords() > 0 {
			err = s.process(ctx, w, session, fmt.Sprintf("%s.%d", name, run), fetches)
		}
		err = errors.Join(err, fetches.Err())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) process(ctx context.Context, w *worker, session *kgo.GroupTransactSession, name string, fetches kgo.Fetches) error {
	c := s.l.c
	c.recordReads(c.history.NewConsumer(name, true), fetches)
	if err := session.Begin(); err != nil {
		return err
	}
	txn := c.history.Begin(name)
	failures := make(chan error, fetches.NumRecords())
	for r := range fetches.RecordsAll() {
		output := history.Write{
			Producer: name, Partition: s.to[int(r.Offset)%len(s.to)], Key: string(r.Key), Txn: txn, Source: recordOf(r).ID,
		}
		c.produce(session.Client(), output, func(err error) { failures <- err })
	}
	if err := session.Client().Flush(ctx); err != nil {
		return err
	}
	if len(failures) > 0 {
		return <-failures
	}
	w.busy.Store(true)
	defer w.busy.Store(false)
	sleep(ctx, 2*pollInterval)
	c.history.Committing(txn)
	committed, err := session.End(ctx, kgo.TryCommit)
	if committed {
		c.history.Committed(txn)
	}
	return err
}

// drain waits until the stage has put out as many records as it has inputs.
func (s *stage) drain() {
	c := s.l.c
	c.t.Helper()
	c.eventually("every input has an output", func() error {
		in, inErr := c.countCommitted(s.from)
		out, outErr := c.countCommitted(s.to)
		err := errors.Join(inErr, outErr, unless(out >= in, "%d inputs, %d outputs", in, out))
		if err != nil {
			sleep(c.ctx, time.Second) // counting is costly
		}
		return err
	})
}

// countCommitted fails while a transaction is open on the partitions.
func (c *cluster) countCommitted(partitions []partition) (count int, err error) {
	for _, p := range partitions {
		leader, err := c.leader(p)
		if err != nil {
			return 0, err
		}
		end, err := leader.latestOffset(p)
		if err != nil {
			return 0, err
		}
		records, _, err := leader.read(p, 0, end, readCommitted)
		if err != nil {
			return 0, err
		}
		count += len(records)
	}
	return count, nil
}
