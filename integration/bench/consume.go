package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const backlogBytes = 384 << 20

// walk visits the whole batches of a fetch, which must continue at offset, and returns the offset after them.
func walk(records []byte, offset int64, visit func(batch.Batch) error) (int64, error) {
	for len(records) >= batch.HeaderSize && batch.Batch(records).Size() <= len(records) {
		b := batch.Batch(records[:batch.Batch(records).Size()])
		if b.BaseOffset() != offset {
			return offset, fmt.Errorf("got a batch at offset %d, and expected %d", b.BaseOffset(), offset)
		}
		if err := visit(b); err != nil {
			return offset, err
		}
		offset, records = offset+int64(b.Count()), records[len(b):]
	}
	return offset, nil
}

// read visits the batches from offset to end.
func (w *wire) read(topic string, partition int, offset, end int64, visit func(batch.Batch) error) error {
	for offset < end {
		records, err := w.fetch(topic, partition, offset)
		if err == nil {
			offset, err = walk(records, offset, visit)
		}
		if err != nil {
			return fmt.Errorf("read %s-%d at %d: %w", topic, partition, offset, err)
		}
	}
	return nil
}

// verify checks that each partition ends at its count of acknowledged records, and that all which
// retention has left can be read back, without a gap and with the right CRC.
func (t topic) verify(ctx context.Context, acked []int64) error {
	return each(len(acked), func(p int) error {
		end, err := t.offset(ctx, p, latest)
		if err != nil {
			return err
		}
		if end != acked[p] {
			return fmt.Errorf("%s-%d ends at %d, but %d records were acknowledged", t.name, p, end, acked[p])
		}
		for previous := int64(-1); ; {
			start, listErr := t.offset(ctx, p, earliest)
			if listErr != nil || start == previous {
				return errors.Join(listErr, err)
			}
			w, dialErr := dial(ctx, t.leaders[p])
			if dialErr != nil {
				return dialErr
			}
			err, previous = w.read(t.name, p, start, end, batch.Batch.CheckCRC), start
			w.close()
			// Retention may overtake the reader, which then starts again. Kafka hangs up if it was sending the segment.
			if !errors.Is(err, kerr.OffsetOutOfRange) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
				return err
			}
		}
	})
}

var errStopped = errors.New("the window has ended")

// reread reads a partition over and over until m.stop, calling before ahead of each pass.
func (t topic) reread(ctx context.Context, p int, end int64, m *meter, before func() error) error {
	w, err := dial(ctx, t.leaders[p])
	if err != nil {
		return err
	}
	defer w.close()
	for err == nil {
		if err = before(); err != nil {
			break
		}
		err = w.read(t.name, p, 0, end, func(b batch.Batch) error {
			if m.done.Add(int64(b.Count())); m.stop.Load() {
				return errStopped
			}
			return nil
		})
	}
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

func consumeBacklog(ctx context.Context, t *trial) (figures, error) {
	top, acked, err := t.fill(ctx, partitionCount, backlogBytes, 1000)
	if err == nil {
		err = top.verify(ctx, acked)
	}
	if err != nil {
		return nil, err
	}
	return t.timed(ctx, func(m *meter) error {
		return each(len(acked), func(p int) error { return top.reread(ctx, p, acked[p], m, func() error { return nil }) })
	})
}

// stalledConsumers has 100 connections ask for 50 MiB, ten times each, and read nothing.
func stalledConsumers(ctx context.Context, t *trial) (figures, error) {
	top, acked, err := t.fill(ctx, 1, 64<<20, 1000)
	if err == nil {
		err = resetPeak(t.Nodes)
	}
	if err != nil {
		return nil, err
	}
	request := encode(fetchRequest(top.name, 0, 0, 50<<20))
	for range 100 {
		w, err := dial(ctx, top.leaders[0])
		if err != nil {
			return nil, err
		}
		defer w.close()
		for range 10 {
			if _, err := w.Write(request); err != nil {
				return nil, err
			}
		}
	}
	time.Sleep(t.window / 4)
	if err := top.verify(ctx, acked); err != nil {
		return nil, err
	}
	return t.withMemory(figures{})
}
