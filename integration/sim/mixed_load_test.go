//go:build synctests

package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

// The delayed topic starts with the shorter delay, and faults move it between the two.
const (
	shortDelay = 700 * time.Millisecond
	longDelay  = 3 * time.Second
)

// mixedLoad is every kind of client at once.
type mixedLoad struct {
	*cluster
	plain, keyed, delayed, trimmed []partition
	writers, readers               *load
	stage                          *stage
	schemas                        *registrations // It is nil unless the brokers serve the registry.
	queues                         []*queue
	backlog                        []partition // by the node that leads it at first
}

func (c *cluster) startMixedLoad(consumerProtocol bool) *mixedLoad {
	w := &mixedLoad{cluster: c, writers: c.newLoad(), readers: c.newLoad()}
	w.plain = c.createTopic("plain", nil, c.spread(len(c.nodes))...)
	w.keyed = c.createTopic("keyed", settings{"cleanup.policy": "compact"}, c.spread(2)...)
	input := c.createTopic("input", nil, c.spread(2)...)
	output := c.createTopic("output", nil, c.spread(3)[1:]...)
	w.delayed = c.createTopic("delayed", settings{"delivery.delay.ms": fmt.Sprint(shortDelay.Milliseconds())}, c.spread(2)[1:]...)
	w.trimmed = c.createTopic("trimmed", nil, c.spread(3)[2:]...)
	w.backlog = c.createBacklog()
	timers := c.createTimers()
	stock, raw := c.newQueue("stock", false, w.keyed...), c.newQueue("raw", true, w.delayed[0], w.trimmed[0])
	c.createDeadLetterTopic("dlq.raw", c.spread(2)...)
	raw.sendLettersTo("dlq.raw")
	w.queues = []*queue{stock, raw}
	read := slices.Concat(w.plain, w.keyed, w.delayed, timers.target)
	all := w.written()

	w.writers.producer(100*time.Millisecond, all...)
	w.writers.producer(400*time.Millisecond, input...)
	w.writers.weakProducer(200*time.Millisecond, w.plain...)
	w.writers.transactor(400*time.Millisecond, false, all...)
	w.writers.transactor(400*time.Millisecond, true, all...)
	w.writers.rescheduler(300*time.Millisecond, timers)
	w.writers.repeater(2*time.Second, timers)
	if c.settings["schema.registry.listen"] != "" {
		w.schemas = c.newRegistrations()
		w.writers.registrar(700*time.Millisecond, w.schemas)
		w.writers.registrar(700*time.Millisecond, w.schemas)
	}
	w.writers.committer(200*time.Millisecond, w.plain[0])
	w.readers.consumer(true, read...)
	w.writers.trimmer(400*time.Millisecond, w.trimmed[0])
	w.readers.consumerIn(c.nodes[0].name, false, slices.Concat(w.plain, w.delayed, timers.target)...)
	w.readers.endWatcher(200*time.Millisecond, w.plain[0], w.delayed[0])
	w.readers.stockMember(stock)
	for _, p := range []partition{w.delayed[0], w.delayed[0], w.trimmed[0]} {
		w.readers.rawMember(raw, p)
	}
	w.stage = w.readers.stage(input, output, consumerProtocol)
	w.awaitProgress()
	return w
}

// written returns the partitions that every kind of producer writes to.
func (w *mixedLoad) written() []partition {
	return slices.Concat(w.plain, w.keyed, w.delayed, w.trimmed, w.timers.schedule)
}

// awaitProgress waits until every kind of operation has succeeded once more.
func (w *mixedLoad) awaitProgress() {
	w.t.Helper()
	before := w.history.Stats()
	w.eventually("the clients make progress", func() error {
		now := w.history.Stats()
		return unless(progressed(before, now), "from %+v to %+v", before, now)
	})
}

func progressed(a, b history.Stats) bool {
	return b.Acked > a.Acked && b.Reads > a.Reads && b.Committed > a.Committed && b.Commits > a.Commits && b.Fetches > a.Fetches &&
		b.Finished > a.Finished
}

// finish demands progress of the healed cluster, and winds the clients down.
func (w *mixedLoad) finish() {
	w.t.Helper()
	w.awaitProgress()
	w.writers.stop()
	time.Sleep(max(longDelay, maxTimer+time.Second, time.Until(w.timers.farOff)+time.Second))
	if w.schemas != nil {
		w.schemas.check()
	}
	w.stage.drain()
	for _, q := range w.queues {
		q.drain()
	}
	w.readers.stop()
	w.logf("done: %+v", w.history.Stats())
}
