//go:build synctests

package sim

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

const (
	// maxTimer is the longest wait of most scheduled records.
	maxTimer = 2 * time.Second
	// farTimer keeps a few pending through the faults, until they are carried forward.
	farTimer = 15 * time.Second
	// growWithin is the time in which a rescheduler begins to ask for one more partition.
	growWithin = 10 * time.Second
	// minInterval is the shortest of a repeating timer. It is well below a failover, so that times are missed.
	minInterval = 400 * time.Millisecond
)

// timers is a schedule and its target.
type timers struct {
	schedule, target []partition
	farOff           time.Time
}

// createTimers puts the first target partition on its schedule's leader, and the second elsewhere. The third is for
// the partition that a rescheduler adds.
func (c *cluster) createTimers() *timers {
	c.t.Helper()
	places := c.spread(3)
	t := &timers{target: c.createTopic("due", nil, places[0], places[2], places[1]), farOff: time.Now().Add(farTimer)}
	t.schedule = c.createTopic("timers", settings{"schedule.target.topic": "due", "retention.ms": "1000"}, places[:2]...)
	c.timers = t
	return t
}

func (c *cluster) isSchedule(topic string) bool {
	return c.configs[topic]["schedule.target.topic"] != ""
}

// time makes w, which was meant for the schedule, a record that is due at the target.
func (t *timers) time(w history.Write) history.Write {
	w.Partition, w.Due = t.target[w.Partition.Index], time.Now().Add(rand.N(maxTimer)).Truncate(time.Millisecond)
	if rand.N(10) == 0 && t.farOff.After(w.Due) {
		w.Due = t.farOff.Truncate(time.Millisecond)
	}
	return w
}

// address sends the record of a scheduled write to the schedule, with its time in either form.
func (t *timers) address(r *kgo.Record, w *history.Write) {
	header := kgo.RecordHeader{Key: "deliver-at", Value: fmt.Append(nil, w.Due.UnixMilli())}
	switch wait := time.Until(w.Due); {
	case w.ByCalendar:
		header = kgo.RecordHeader{Key: "deliver-cron", Value: []byte("* * * * * Europe/Berlin")}
	case w.Every > 0:
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: "deliver-every", Value: []byte(w.Every.String())})
	case wait >= 0 && wait < maxTimer && rand.N(2) == 0:
		header = kgo.RecordHeader{Key: "deliver-after", Value: []byte(wait.String())}
	}
	r.Topic, r.Headers = t.schedule[0].Topic, append(r.Headers, header)
	if w.ScheduleID != "" {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: "schedule-id", Value: []byte(w.ScheduleID)})
	}
	if w.Cancels {
		r.Value = nil
	}
}

// rescheduler adds a producer that gives its records IDs, and replaces or cancels about half of them, in any partition.
// Meanwhile the schedule grows to the size of its target.
func (l *load) rescheduler(every time.Duration, t *timers) {
	l.spawn("grower", func(name string) {
		client := l.c.newClient(name)
		defer client.Close()
		req := kmsg.NewPtrCreatePartitionsRequest()
		req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: t.schedule[0].Topic, Count: int32(len(t.target))}}
		for wait := rand.N(growWithin); sleep(l.ctx, wait); wait = time.Second {
			if resp, err := req.RequestWith(l.ctx, client); err == nil && resp.Topics[0].ErrorCode == 0 {
				return
			}
		}
	})
	l.spawn("rescheduler", func(name string) {
		var known atomic.Int32 // the partitions that the client has heard of
		known.Store(int32(len(t.schedule)))
		manual := kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
			return func(r *kgo.Record, partitions int) int {
				known.Store(int32(partitions))
				return int(r.Partition)
			}
		})
		client := l.c.newClient(name, kgo.StopProducerOnDataLossDetected(), kgo.RecordPartitioner(manual))
		defer client.Close()
		var last [4]*history.Write
		for ids := 0; l.pace(every); ids++ {
			w, i := l.c.randomWrite(name, []partition{{Topic: t.schedule[0].Topic, Index: rand.N(known.Load())}}), rand.N(len(last))
			w.ScheduleID = fmt.Sprint(ids)
			if last[i] != nil && rand.N(2) == 0 {
				w.ScheduleID, w.Cancels, w.Supersedes = last[i].ScheduleID, rand.N(2) == 0, last[i]
			}
			if w.Supersedes != nil && client.BufferedProduceRecords() > 0 {
				w.Partition = last[i].Partition // only one partition keeps the order of writes that overlap
			}
			last[i] = l.c.produce(client, w, func(err error) { l.failf("a retrying producer failed: %v", err) })
		}
		_ = client.Flush(l.c.ctx) // fails only once the test is over
	})
}

// repeater adds a producer that keeps some repeating timers going. It replaces or cancels all but the first now and then, in any
// partition. At the end each must fire once more, and is then cancelled, so that the target comes to rest.
func (l *load) repeater(every time.Duration, t *timers) {
	l.spawn("repeater", func(name string) {
		client := l.c.newClient(name, kgo.StopProducerOnDataLossDetected())
		defer client.Close()
		var last [3]*history.Write
		write := func(i int, cancels bool) {
			w := l.c.randomWrite(name, t.schedule)
			w.ScheduleID, w.Supersedes, w.Cancels = fmt.Sprint(name, i), last[i], cancels
			w.Due, w.Every = time.Now().Truncate(time.Millisecond), minInterval+rand.N(minInterval).Truncate(time.Millisecond)
			if i > 0 && rand.N(4) == 0 {
				w.Due, w.Every, w.ByCalendar = w.Due.Truncate(time.Minute), time.Minute, true
			}
			last[i] = l.c.produce(client, w, func(err error) { l.failf("a retrying producer failed: %v", err) })
			_ = client.Flush(l.c.ctx) // fails only once the test is over
		}

		for i := range last {
			write(i, false)
		}
		for l.pace(every) {
			write(1+rand.N(len(last)-1), rand.N(3) == 0)
		}
		for i, w := range last {
			if !w.Cancels && !w.ByCalendar {
				l.awaitRepeat(w)
			}
			write(i, true)
		}
	})
}

// awaitRepeat leaves it to the checker to report a timer that does not fire.
func (l *load) awaitRepeat(w *history.Write) {
	l.c.history.ExpectRepeat(w)
	deadline := time.Now().Add(patience / 4)
	for !l.c.history.HasRepeated(w) && time.Now().Before(deadline) && l.c.ctx.Err() == nil {
		time.Sleep(minInterval)
	}
}
