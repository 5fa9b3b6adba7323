//go:build synctests

package sim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

const (
	// maxTimer is the longest wait of most scheduled records.
	maxTimer = 2 * time.Second
	// farTimer keeps a few pending through the faults, until they are carried forward.
	farTimer = 15 * time.Second
)

// timers is a schedule and its target.
type timers struct {
	schedule, target []partition
	farOff           time.Time
}

// createTimers puts one of the two target partitions on its schedule's leader, and one elsewhere.
func (c *cluster) createTimers() *timers {
	c.t.Helper()
	places := c.spread(3)
	t := &timers{target: c.createTopic("due", nil, places[0], places[2]), farOff: time.Now().Add(farTimer)}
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
	if wait := time.Until(w.Due); wait >= 0 && wait < maxTimer && rand.N(2) == 0 {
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

// rescheduler adds a producer that gives its records IDs, and replaces or cancels about half of them.
func (l *load) rescheduler(every time.Duration, t *timers) {
	l.spawn("rescheduler", func(name string) {
		client := l.c.newClient(name, kgo.StopProducerOnDataLossDetected())
		defer client.Close()
		var last [4]*history.Write
		for ids := 0; l.pace(every); ids++ {
			w, i := l.c.randomWrite(name, t.schedule), rand.N(len(last))
			if w.ScheduleID = fmt.Sprint(ids); last[i] != nil && rand.N(2) == 0 {
				w.Partition, w.ScheduleID, w.Cancels, w.Supersedes = last[i].Partition, last[i].ScheduleID, rand.N(2) == 0, last[i]
			}
			last[i] = l.c.produce(client, w, func(err error) { l.failf("a retrying producer failed: %v", err) })
		}
		_ = client.Flush(l.c.ctx) // fails only once the test is over
	})
}
