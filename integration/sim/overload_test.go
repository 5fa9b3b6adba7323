//go:build synctests

package sim

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol"
)

// Small fetches over slow links make half a megabyte a flood: followers need twice the lag limit to copy it.
const (
	floodFetchBytes = "16384"
	floodLatency    = 100 * time.Millisecond
	floodPadding    = 7 << 10
	floodBatches    = 80
)

func floodSettings() settings {
	return settings{"replica.fetch.max.bytes": floodFetchBytes, "replica.lag.time.max.ms": "2000"}
}

// flood is one connection with no limit on its requests in flight. It retries nothing.
type flood struct {
	acks    int16
	batches []*outgoing
}

func (c *cluster) newFlood(acks int16, batches int, partitions ...partition) flood {
	p := c.newWeakProducer()
	if acks == -1 {
		p = c.newProducer()
	}
	return p.newFlood(acks, batches, partitions...)
}

func (p *producer) newFlood(acks int16, batches int, partitions ...partition) flood {
	p.padding = floodPadding
	f := flood{acks: acks}
	for i := range batches {
		f.batches = append(f.batches, p.batch(partitions[i%len(partitions)], "key"))
	}
	return f
}

// send returns once every batch has been answered, or with acks=0 sent.
func (f flood) send(ctx context.Context, to *node) error {
	conn, err := to.c.tester.Dial(ctx, to.addr())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	sent := to.c.background(func() error {
		for i, o := range f.batches {
			req := o.request(patience)
			req.Acks = f.acks
			if _, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, int32(i))); err != nil {
				return err
			}
		}
		return nil
	})
	if f.acks != 0 {
		if err := f.readReplies(conn); err != nil {
			return err
		}
	}
	return <-sent
}

func (f flood) readReplies(conn net.Conn) error {
	const headerLen = 5 // The correlation ID, and no tags.
	in := bufio.NewReader(conn)
	for _, o := range f.batches {
		prefix, err := in.Peek(protocol.SizeLen)
		if err != nil {
			return err
		}
		frame := make([]byte, protocol.SizeLen+protocol.FrameSize(prefix))
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		resp := o.request(0).ResponseKind().(*kmsg.ProduceResponse)
		if err := resp.ReadFrom(frame[protocol.SizeLen+headerLen:]); err != nil {
			return err
		}
		got := resp.Topics[0].Partitions[0]
		if err := kerr.ErrorForCode(got.ErrorCode); err != nil {
			return err
		}
		o.c.history.Ack(o.writes[0], got.BaseOffset)
	}
	return nil
}

// floodHealthy sends floods to a leader whose links are slow and whose followers are well. It demands that every batch is
// taken and committed, and that no ISR changes meanwhile.
func (c *cluster) floodHealthy(leader *node, partitions []partition, floods ...flood) {
	c.t.Helper()
	setLatency := func(d time.Duration) {
		for _, n := range c.others(leader) {
			c.net.SetLatency(leader.name, n.name, d)
		}
	}
	setLatency(floodLatency)
	defer setLatency(simnet.DefaultLatency)
	ends := map[partition]int64{}
	for _, p := range partitions {
		var err error
		ends[p], err = leader.latestOffset(p)
		c.must("the end before the flood", err)
	}
	var results []<-chan error
	for _, f := range floods {
		for _, o := range f.batches {
			ends[o.to]++
		}
		results = append(results, c.background(func() error { return f.send(c.ctx, leader) }))
	}
	c.eventually("the flood is committed", func() error {
		time.Sleep(4 * pollInterval)
		states, err := leader.states()
		c.must("the leader's metadata", err)
		for _, p := range partitions {
			s := states[p]
			c.expect(len(s.ISR) == len(s.Replicas), "finding: %s: a flood shrank the ISR of %v to %v", history.Overrun, p, s.ISR)
		}
		for _, p := range partitions {
			if end, err := leader.latestOffset(p); err != nil || end < ends[p] {
				return errors.Join(err, fmt.Errorf("%v is committed up to %d of %d", p, end, ends[p]))
			}
		}
		return nil
	})
	for _, result := range results {
		c.must("a flood", <-result)
	}
}

// floodAtStart is the part of a random schedule in which nothing is wrong but the load. It returns the partition.
func (c *cluster) floodAtStart(acks int16) partition {
	p := c.createPartition("flooded", nil, c.nodes[:3]...)
	c.heal()
	c.floodHealthy(c.nodes[0], []partition{p}, c.newFlood(acks, floodBatches, p))
	return p
}

// floodDuringFaults sends a short flood, which may well fail, in the middle of a round.
func (c *cluster) floodDuringFaults(p partition) {
	leader, err := c.leader(p)
	if err != nil {
		return
	}
	f := c.newWeakProducer().newFlood(1, floodBatches/4, p)
	c.background(func() error {
		ctx, cancel := context.WithTimeout(c.ctx, faultWindow)
		defer cancel()
		sleep(ctx, faultWindow/2)
		return f.send(ctx, leader)
	})
}

func TestFloodsCostNoISR(t *testing.T) {
	for name, shape := range map[string]struct {
		acks                    int16
		connections, partitions int
	}{
		"acks=all":         {-1, 1, 1},
		"acks=1":           {1, 1, 1},
		"acks=0":           {0, 1, 1},
		"many connections": {-1, 40, 1},
		"many partitions":  {1, 10, 20},
	} {
		t.Run(name, func(t *testing.T) {
			set := floodSettings()
			set["replica.fetch.response.max.bytes"] = "32768"
			simulate(t, set, func(c *cluster, a, b, z *node) {
				partitions := c.createTopic("t", nil, slices.Repeat([][]*node{{a, b, z}}, shape.partitions)...)
				c.heal()
				var floods []flood
				for range shape.connections {
					floods = append(floods, c.newFlood(shape.acks, 3*floodBatches/shape.connections, partitions...))
				}
				c.floodHealthy(a, partitions, floods...)
			})
		})
	}
}

func TestAStalledFollowerStopsAcksOneBriefly(t *testing.T) {
	simulate(t, settings{"replica.fetch.max.bytes": floodFetchBytes, "replica.lag.time.max.ms": "30000"}, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		c.heal()
		stall, began := c.stallFollower(z), time.Now()
		c.must("the flood", c.newFlood(1, floodBatches, p).send(c.ctx, a))
		c.expect(time.Since(began) < 4*time.Second, "the flood took %v", time.Since(began))
		stall.Release()
		c.floodHealthy(a, []partition{p}, c.newFlood(1, floodBatches, p))
	})
}

func TestAFollowerWaitsForASlowReplyAndReportsSilence(t *testing.T) {
	simulate(t, settings{"replica.lag.time.max.ms": "60000"}, func(c *cluster, _, _, _ *node) {
		leader, follower, _ := c.controllerLast()
		p, producer := c.createPartition("t", settings{"max.message.bytes": "20000000"}, leader, follower), c.newWeakProducer()
		c.heal()
		// A link carries simnet.BufferBytes in each latency, so this reply takes 12 s.
		producer.padding = 48 * simnet.BufferBytes
		c.net.SetLatency(leader.name, follower.name, 250*time.Millisecond)
		large := producer.batch(p, "key")
		c.must("the write", large.try(leader))
		time.Sleep(15 * time.Second)
		c.expect(follower.holds(large), "the follower lacks the batch")
		c.expect(!c.journal.has(follower, "the leader has sent nothing"), "a slow reply was taken for silence")

		c.hold(func(p packet) bool { return p.is(kmsg.Fetch) && p.Reply && p.between(leader, follower) })
		c.within(15*time.Second, "the follower logs the silence", func() error {
			return unless(c.journal.has(follower, "the leader has sent nothing"), "it has not")
		})
	})
}
