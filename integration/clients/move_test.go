//go:build clients

package clients

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/retry"
)

// shop is an application that knows one bootstrap address. An idempotent producer writes orders, a transactional one writes payments
// and aborts every third, and a processor makes one invoice of each order, exactly once. Three groups read all three topics.
type shop struct {
	link
	orders, payments, invoices string

	// These number the records. Each of the producers has the lower or the upper half of a million to itself.
	nextOrder, nextPayment int
	mu                     sync.Mutex
	acknowledged           []string            // It has "topic value" for each record that must be read. mu guards it.
	read                   map[string][]string // It has the lines that each group has printed, over all its runs.
}

// moveApplication takes the steps of docs/migration.md.
func moveApplication(l link) {
	s := &shop{
		link: l, orders: l.name + "-orders", payments: l.name + "-payments", invoices: l.name + "-invoices",
		nextPayment: 500_000, read: map[string][]string{},
	}
	for _, topic := range s.topics() {
		l.from.createTopic(topic, 3)
	}
	stopProducers, stopProcessor, consumers := s.startProducers(l.from), s.startProcessor(l.from), s.startConsumers(l.from)
	s.awaitMore(300)
	l.create()
	s.awaitMore(300)
	l.refuses("nothing was promoted", "promote", "--yes")

	// The consumers and the processor are left behind, so that they have somewhere to resume.
	stopProducers()
	s.drain(l.from, consumers)
	stopProcessor()
	stopProducers = s.startProducers(l.from)
	s.awaitMore(300)
	stopProducers()
	l.run("promote", "--yes")
	l.run("delete")

	stopProducers, stopProcessor, consumers = s.startProducers(l.to), s.startProcessor(l.to), s.startConsumers(l.to)
	s.awaitMore(600)
	stopProducers()
	s.drain(l.to, consumers)
	stopProcessor()
	s.check()
}

func (s *shop) topics() []string { return []string{s.orders, s.payments, s.invoices} }

func (s *shop) acknowledge(topic string, lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range lines {
		_, value, _ := strings.Cut(line, "\t")
		s.acknowledged = append(s.acknowledged, topic+" "+value)
		if topic == s.orders {
			s.acknowledged = append(s.acknowledged, s.invoices+" "+value)
		}
	}
}

func (s *shop) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.acknowledged)
}

func (s *shop) awaitMore(records int) {
	want := s.count() + records
	eventually(s.t, func() error {
		if s.count() < want {
			return fmt.Errorf("%d records are acknowledged, want %d", s.count(), want)
		}
		return nil
	})
}

// repeat runs step until the returned function is called. A step that has begun is finished.
func (s *shop) repeat(client *kgo.Client, step func(stopping context.Context) error) (stop func()) {
	stopping, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		defer client.Close()
		for retry.Sleep(stopping, nil, 100*time.Millisecond) {
			if err := step(stopping); err != nil {
				s.t.Error(err)
				return
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return stop
}

func (s *shop) startProducers(c *cluster) (stop func()) {
	ctx := s.t.Context()
	idempotent, transactional := c.newClient(), c.newClient(kgo.TransactionalID("payments"))
	stopOrders := s.repeat(idempotent, func(context.Context) error {
		lines := numbered(s.nextOrder, s.nextOrder+5)
		s.nextOrder += len(lines)
		err := idempotent.ProduceSync(ctx, toRecords(s.orders, lines)...).FirstErr()
		s.acknowledge(s.orders, lines)
		return err
	})
	stopPayments := s.repeat(transactional, func(context.Context) error {
		lines := numbered(s.nextPayment, s.nextPayment+5)
		s.nextPayment += len(lines)
		commit := s.nextPayment%3 != 0
		err := errors.Join(transactional.BeginTransaction(), transactional.ProduceSync(ctx, toRecords(s.payments, lines)...).FirstErr(),
			transactional.EndTransaction(ctx, kgo.TransactionEndTry(commit)))
		if commit {
			s.acknowledge(s.payments, lines)
		}
		return err
	})
	return func() { stopOrders(); stopPayments() }
}

func (s *shop) startProcessor(c *cluster) (stop func()) {
	ctx := s.t.Context()
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(c.Addrs()...), kgo.TransactionalID("invoices"),
		kgo.ConsumerGroup(s.name+"-processor"), kgo.ConsumeTopics(s.orders), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	must(s.t, err)
	return s.repeat(session.Client(), func(stopping context.Context) error {
		orders := session.PollFetches(stopping).Records()
		if len(orders) == 0 {
			return nil
		}
		err := errors.Join(session.Begin(), session.ProduceSync(ctx, toRecords(s.invoices, each(orders, asInput))...).FirstErr())
		_, endErr := session.End(ctx, err == nil)
		return errors.Join(err, endErr)
	})
}

func (s *shop) startConsumers(c *cluster) map[string]*program {
	const committed = "isolation.level=read_committed"
	consumers := map[string]*program{}
	for _, d := range []driver{
		{name: "classic", command: javaDriver("java", "Driver", "", committed)},
		{name: "kip848", command: javaDriver("java", "Driver", "", committed+" group.protocol=consumer")},
		{name: "librdkafka", command: kcatDriver},
	} {
		consumers[d.name] = d.start(c, "consume", strings.Join(s.topics(), ","), s.name+"-"+d.name)
	}
	return consumers
}

// drain stops the consumers once they have read all that is acknowledged, invoices included.
func (s *shop) drain(c *cluster, consumers map[string]*program) {
	c.await(s.invoices, s.nextOrder)
	for name, consumer := range consumers {
		awaitLines(s.t, s.count()-len(s.read[name]), consumer)
		consumer.stop()
		s.read[name] = append(s.read[name], consumer.lines()...)
	}
}

// check demands that Klamm holds each acknowledged record once and nothing else, and that each group has read just those, in order and
// at those offsets, whichever cluster it got them from.
func (s *shop) check() {
	var stored []*kgo.Record
	for _, topic := range s.topics() {
		stored = append(stored, s.to.records(topic)...)
	}
	must(s.t, same(sorted(each(stored, func(r *kgo.Record) string { return r.Topic + " " + value(r) })), sorted(s.acknowledged)))

	byPartition := func(lines []string) []string {
		partition := func(line string) []string { return strings.SplitN(line, "\t", 3)[:2] }
		return slices.SortedStableFunc(slices.Values(lines), func(a, b string) int { return slices.Compare(partition(a), partition(b)) })
	}
	for name, lines := range s.read {
		if err := same(byPartition(lines), byPartition(each(stored, asOutput))); err != nil {
			s.t.Errorf("the group %s: %v", name, err)
		}
	}
	s.t.Logf("%d records, each read once by %d groups", len(stored), len(s.read))
}
