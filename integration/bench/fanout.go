package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// This file has the row fan-out, in which many consumers wait at the end of one partition, and its floor.

const (
	fanOutConsumers = 100
	fanOutInterval  = time.Second / 200
)

func fanOut(ctx context.Context, t *trial) (figures, error) {
	top, err := t.createTopic(ctx, 1, nil)
	if err != nil {
		return nil, err
	}
	return t.fanOutTimed(ctx, top)
}

func fanOutFloor(ctx context.Context, t *trial) (figures, error) {
	return t.fanOutTimed(ctx, t.floorTopic())
}

// fanOutTimed counts deliveries, and times each from when its record was due to be sent. It ends once every consumer has every record.
func (t *trial) fanOutTimed(ctx context.Context, top topic) (figures, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conns := make([]*rawConn, 1+fanOutConsumers) // The first is the producer's.
	for i := range conns {
		var err error
		conns[i], err = top.dial(ctx, 0)
		if err != nil {
			return nil, err
		}
		defer conns[i].close()
	}

	feed := &steadyFeed{topic: top.name, start: time.Now()}
	feed.end.Store(math.MaxInt64)
	return t.timed(ctx, func(m *meter) error {
		tasks := []func() error{
			func() error { return feed.produce(conns[0], m) },
			func() error { return feed.acknowledge(conns[0]) },
		}
		for _, consumer := range conns[1:] {
			tasks = append(tasks, func() error { return feed.consume(consumer, m) })
		}
		return inParallel(len(tasks), func(i int) error {
			if err := tasks[i](); err != nil {
				cancel(err) // Consumers would wait for a failed producer for ever.
			}
			return context.Cause(ctx)
		})
	})
}

// steadyFeed is numbered records, one every fanOutInterval.
type steadyFeed struct {
	topic string
	start time.Time
	end   atomic.Int64 // It is lowered to the count of records before the last of them is sent.
}

func (feed *steadyFeed) due(offset int64) time.Time {
	return feed.start.Add(time.Duration(offset) * fanOutInterval)
}

// produce sends each record in a request of its own and waits for no answer, so that every broker gets the same load.
func (feed *steadyFeed) produce(w *rawConn, m *meter) error {
	for next := int64(0); next < feed.end.Load(); next++ {
		sleepUntil(feed.due(next))
		if m.stop.Load() {
			feed.end.Store(next + 1)
		}
		if _, err := w.Write(numberedRequest(feed.topic, int(next), int(next+1))); err != nil {
			return err
		}
	}
	return nil
}

func (feed *steadyFeed) acknowledge(w *rawConn) error {
	for acked := int64(0); acked < feed.end.Load(); acked++ {
		if err := w.nextAck(feed.topic); err != nil {
			return err
		}
	}
	return nil
}

func (feed *steadyFeed) consume(w *rawConn, m *meter) error {
	receive := func(r batch.Record) error {
		if number := binary.BigEndian.Uint64(r.Value); number != uint64(r.Offset) {
			return fmt.Errorf("record %d is at offset %d", number, r.Offset)
		}
		m.addLatency(time.Since(feed.due(r.Offset)))
		m.done.Add(1)
		return nil
	}

	for offset := int64(0); offset < feed.end.Load(); {
		records, err := w.fetch(feed.topic, 0, offset)
		if err != nil {
			return err
		}
		offset, err = visitBatches(records, offset, func(b batch.Batch) error { return eachChecked(b, receive) })
		if err != nil {
			return err
		}
	}
	return nil
}

// eachChecked checks a batch's CRC, and then visits its records.
func eachChecked(b batch.Batch, visit func(batch.Record) error) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	return b.Each(visit)
}

// sharedResponse is one link in the list of responses that all of the floor's consumers get.
type sharedResponse struct {
	ready chan struct{} // It is closed once the other fields are set.
	frame []byte
	next  *sharedResponse
}

// serveFanOut is the floor of fan-out. It encodes one response for each batch. A delivery is then one read and one write of a socket.
func serveFanOut(n floorNode) error {
	first := &sharedResponse{ready: make(chan struct{})}
	return n.accept(func(c net.Conn, path string) error {
		w := acceptedConn(c)
		start, err := w.in.Peek(6)
		if err != nil {
			return err
		}
		if requestKey(start[4:]) == kmsg.Produce {
			return publishResponses(w, path, first)
		}

		for response := first; ; response = response.next {
			if _, err := w.readFrame(); err != nil {
				return err
			}
			<-response.ready
			if _, err := w.Write(response.frame); err != nil {
				return err
			}
		}
	})
}

// publishResponses stores and acknowledges the one producer's batches, and fills in a response with each.
func publishResponses(producer *rawConn, path string, response *sharedResponse) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()

	for offset := uint64(0); ; offset++ {
		frame, err := producer.readFrame()
		if err != nil {
			return err
		}
		req := kmsg.ProduceRequest{Version: 12}
		if err := req.ReadFrom(frame[requestHeader:]); err != nil {
			return err
		}
		b := batch.Batch(req.Topics[0].Partitions[0].Records)
		if err := b.CheckCRC(); err != nil {
			return err
		}
		binary.BigEndian.PutUint64(b, offset)
		if _, err := file.Write(b); err != nil {
			return err
		}

		response.frame = encodeResponse(&kmsg.FetchResponse{Version: 12, Topics: []kmsg.FetchResponseTopic{
			{Topic: floor, Partitions: []kmsg.FetchResponseTopicPartition{{RecordBatches: b}}},
		}})
		response.next = &sharedResponse{ready: make(chan struct{})}
		close(response.ready)
		response = response.next
		if _, err := producer.Write(zeroAck()); err != nil {
			return err
		}
	}
}
