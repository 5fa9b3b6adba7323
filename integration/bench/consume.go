package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/frame"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const backlogBytes = 384 << 20

// visitBatches visits the whole batches of a fetch, which must continue at offset, and returns the offset after them.
func visitBatches(records []byte, offset int64, visit func(batch.Batch) error) (int64, error) {
	for len(records) >= batch.HeaderSize && batch.Batch(records).Size() <= len(records) {
		b := batch.Batch(records[:batch.Batch(records).Size()])
		if b.BaseOffset() != offset {
			return offset, fmt.Errorf("got a batch at offset %d, and expected %d", b.BaseOffset(), offset)
		}
		if err := visit(b); err != nil {
			return offset, err
		}
		offset += int64(b.Count())
		records = records[len(b):]
	}
	return offset, nil
}

// read visits the batches from offset to end.
func (w *rawConn) read(topic string, partition int, offset, end int64, visit func(batch.Batch) error) error {
	for offset < end {
		records, err := w.fetch(topic, partition, offset)
		if err == nil {
			offset, err = visitBatches(records, offset, visit)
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
	// A connection for each of hundreds of partitions would swell the broker for the rows that follow.
	readers := make(chan struct{}, partitionCount)
	return inParallel(len(acked), func(p int) error {
		readers <- struct{}{}
		defer func() { <-readers }()

		end, err := t.offset(ctx, p, latest)
		if err != nil {
			return err
		}
		if end != acked[p] {
			return fmt.Errorf("%s-%d ends at %d, but %d records were acknowledged", t.name, p, end, acked[p])
		}
		return t.readBack(ctx, p, end)
	})
}

// readBack reads a partition from its start to end. Retention may overtake the reader, which then begins again at the new start.
func (t topic) readBack(ctx context.Context, partition int, end int64) error {
	var readErr error
	previousStart := int64(-1)
	for {
		start, err := t.offset(ctx, partition, earliest)
		if err != nil || start == previousStart { // If the start has not moved, retention does not explain the last failure.
			return errors.Join(err, readErr)
		}
		previousStart = start

		w, err := t.dial(ctx, partition)
		if err != nil {
			return err
		}
		readErr = w.read(t.name, partition, start, end, batch.Batch.CheckCRC)
		w.close()

		// Kafka hangs up if it deletes a segment that it is sending.
		hungUp := errors.Is(readErr, io.ErrUnexpectedEOF) || errors.Is(readErr, io.EOF)
		if !hungUp && !errors.Is(readErr, kerr.OffsetOutOfRange) {
			return readErr
		}
	}
}

var errStopped = errors.New("the window has ended")

// reread reads a partition over and over until m.stop, calling before ahead of each pass and check for each batch.
func (t topic) reread(ctx context.Context, p int, end int64, m *meter, before func() error, check func(batch.Batch) error) error {
	w, err := t.dial(ctx, p)
	if err != nil {
		return err
	}
	defer w.close()

	for err == nil {
		err = before()
		if err != nil {
			break
		}
		err = w.read(t.name, p, 0, end, func(b batch.Batch) error {
			m.done.Add(int64(b.Count()))
			if m.stop.Load() {
				return errStopped
			}
			return check(b)
		})
	}

	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// consumeBacklog reads data that is in the page cache, with one connection for each partition.
// The CRCs are checked beforehand, so that the timed readers take little of the cores.
func consumeBacklog(overTLS bool) measureFunc {
	return func(ctx context.Context, t *trial) (figures, error) {
		top, acked, err := t.fill(ctx, partitionCount, backlogBytes, 1000)
		if err != nil {
			return nil, err
		}
		if overTLS {
			top = t.overTLS(top)
		}
		if err := top.verify(ctx, acked); err != nil {
			return nil, err
		}
		time.Sleep(time.Second) // Until its batches are this old, Klamm serves them without the check that a backlog costs.

		return t.timed(ctx, func(m *meter) error {
			return inParallel(len(acked), func(p int) error {
				return top.reread(ctx, p, acked[p], m, func() error { return nil }, func(batch.Batch) error { return nil })
			})
		})
	}
}

// serveChecked is the floor of a broker that checks what it serves. It reads a piece of its file, takes the CRC, and writes the piece.
func serveChecked(n floorNode) error {
	return n.accept(func(c net.Conn, path string) error {
		piece := make([]byte, floorPieceSize)
		var crc uint32
		return logFloor{}.loop(c, path, func(file vfs.File, position int64) error {
			for end := position + fetchBytes; position < end; position += floorPieceSize {
				if _, err := file.ReadAt(piece, position); err != nil {
					return err
				}
				crc = frame.Checksum(crc, piece)
				if _, err := c.Write(piece); err != nil {
					return err
				}
			}
			return nil
		})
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
