//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

// setAfter sets a timer with deliver-after on the first partition.
func (s *shop) setAfter(wait time.Duration) {
	s.c.t.Helper()
	w := s.c.history.Send(history.Write{Producer: "shop", Partition: s.c.timers.target[0], Key: "key", Due: time.Now().Add(wait)})
	r := &kgo.Record{Topic: "timers", Key: []byte(w.Key), Value: []byte(w.ID), Headers: []kgo.RecordHeader{
		{Key: "id", Value: []byte(w.ID)}, {Key: "deliver-after", Value: []byte(wait.String())},
	}}
	s.c.must("set a timer", s.client.ProduceSync(s.c.ctx, r).FirstErr())
	s.c.history.Ack(w, r.Offset)
	s.flush()
}

func TestACorrectedClockFreezesNoDelayAndNoSchedule(t *testing.T) {
	const delay = 2 * time.Second
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			simulateNodes(t, nodes, nil, func(c *cluster) {
				delayed := c.createTopic("delayed", settings{"delivery.delay.ms": fmt.Sprint(delay.Milliseconds())}, c.spread(1)...)[0]
				s := c.newShop(c.spread(1)...)
				defer s.close()
				setClocks := func(offset time.Duration) {
					for _, n := range c.nodes {
						n.clockOffset.Store(int64(offset))
					}
				}
				write := func() {
					c.must("write", s.client.ProduceSync(c.ctx, &kgo.Record{Topic: delayed.Topic}).FirstErr())
					s.setAfter(delay)
				}
				setClocks(time.Hour)
				time.Sleep(10 * time.Second) // for the brokers to agree on it
				write()
				setClocks(0)
				time.Sleep(10 * time.Second)
				write()
				for _, p := range []partition{delayed, c.timers.target[0]} {
					c.within(2*delay, fmt.Sprint("both records of ", p, " are due"), func() error {
						leader, err := c.leader(p)
						if err != nil {
							return err
						}
						end, err := leader.latestOffset(p)
						return errors.Join(err, unless(end == 2, "it ends at %d", end))
					})
				}
				for _, logged := range []string{
					"delayed records are stamped in the future", "the schedule has records that are stamped in the future",
				} {
					c.expect(c.journal.has(c.nodes[0], logged), "the log lacks %q", logged)
				}
				c.deleteTopic(delayed.Topic) // the audit allows no stamp to fall
			})
		})
	}
}
