package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"math"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	partitionCount = 6
	inFlight       = 5 // This is the default of Kafka's max.in.flight.requests.per.connection.
)

// shape is a load of prebuilt batches.
type shape struct {
	records, size int // A batch has this many records, each of this many bytes.
	codec         batch.Codec
	connections   int
	configs       map[string]string // These are settings of the topic.
	tls           bool
	value         []byte // It is the value of every record, in the place of size random bytes.
	timesWrites   bool   // The meter gets the time from each request to its acknowledgement.
}

func (s shape) batch() batch.Batch {
	records, now := make([]batch.Record, s.records), time.Now().UnixMilli()
	for i := range records {
		value := randomBytes(s.size)
		if s.codec != batch.None {
			value = orderText(i, s.size)
		}
		if s.value != nil {
			value = s.value
		}
		records[i] = batch.Record{Timestamp: now, Value: value}
	}
	header := batch.NoProducer()
	header.Codec = s.codec
	return batch.Build(header, records)
}

// orderText is JSON that can be compressed: about threefold at 100 bytes.
func orderText(number, size int) []byte {
	const order = `{"order":%d,"customer":"%.12s","item":"%.8s","state":"paid","note":"%*s"}`
	return fmt.Appendf(nil, order, number, rand.Text(), rand.Text(), size, "")[:size]
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}

// generate sends up to perConnection batches on each connection, and returns the records
// acknowledged for each partition.
func (s shape) generate(ctx context.Context, top topic, perConnection int, m *meter) ([]int64, error) {
	b, counts := s.batch(), make([]atomic.Int64, len(top.leaders))
	err := inParallel(s.connections, func(i int) error {
		p := i % len(top.leaders)
		w, err := top.dial(ctx, p)
		if err != nil {
			return err
		}
		defer w.close()

		// The same bytes are sent again and again, so the load costs little more than its system calls.
		request := produceRequest(top.name, p, b)
		requests := bytes.Repeat(request, inFlight)
		sent, acked := 0, 0
		var sentAt [inFlight]time.Time
		for {
			if n := min(inFlight-(sent-acked), perConnection-sent); n > 0 && !m.stop.Load() {
				for next := sent; s.timesWrites && next < sent+n; next++ {
					sentAt[next%inFlight] = time.Now()
				}
				if _, err := w.Write(requests[:n*len(request)]); err != nil {
					return err
				}
				sent += n
			}
			if acked == sent {
				counts[p].Add(int64(acked * s.records))
				return nil
			}

			// This waits for one acknowledgement, and takes all the others that have arrived.
			before := acked
			for ; acked == before || w.in.Buffered() > 0; acked++ {
				if err := w.nextAck(top.name); err != nil {
					return err
				}
				if s.timesWrites {
					m.addLatency(time.Since(sentAt[acked%inFlight]))
				}
			}
			m.done.Add(int64((acked - before) * s.records))
		}
	})

	acked := make([]int64, len(counts))
	for p := range counts {
		acked[p] = counts[p].Load()
	}
	return acked, err
}

// produceTimed produces at full speed for the window.
func (s shape) produceTimed(ctx context.Context, t *trial, top topic) (f figures, acked []int64, err error) {
	f, err = t.timed(ctx, func(m *meter) (err error) {
		acked, err = s.generate(ctx, top, math.MaxInt, m)
		return err
	})
	return f, acked, err
}

// produce measures the shape on a new topic, and then checks that the topic holds what was acknowledged.
func (s shape) produce(ctx context.Context, t *trial) (figures, error) {
	configs := boundedRetention()
	maps.Copy(configs, s.configs)
	top, err := t.createTopic(ctx, partitionCount, configs)
	if err != nil {
		return nil, err
	}
	if s.tls {
		top = t.overTLS(top)
	}
	f, acked, err := s.produceTimed(ctx, t, top)
	if err != nil {
		return nil, err
	}
	return f, top.verify(ctx, acked)
}

// fill makes a topic that holds about size bytes, and returns the records in each partition.
func (t *trial) fill(ctx context.Context, partitions, size, recordSize int) (topic, []int64, error) {
	top, err := t.createTopic(ctx, partitions, nil)
	if err != nil {
		return top, nil, err
	}
	s := shape{records: 64, size: recordSize, connections: partitions}
	acked, err := s.generate(ctx, top, t.scaled(size/partitions/(s.records*s.size)+1), new(meter))
	return top, acked, err
}
