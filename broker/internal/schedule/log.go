package schedule

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

// Log is a schedule's partition in one leader epoch. replica.Leader implements it.
type Log interface {
	// Bounds returns the log's start, and its end with what is not committed yet.
	Bounds() (start, end int64)
	// HighWatermark fails once the leader epoch is over.
	HighWatermark() (int64, error)
	// Watch signals wake whenever the log moves, until stop is called.
	Watch(wake chan<- struct{}) (stop func())

	// Read returns whole batches from the one that holds offset: about maxBytes of them, but at least one.
	Read(offset int64, maxBytes int) ([]byte, error)
	// ReadInto is Read into the memory of a buffer, if that is large enough. The result is empty after an error.
	ReadInto(buffer []byte, offset int64, maxBytes int) ([]byte, error)
	// ReadPart fills part from a position within the batch that holds offset.
	ReadPart(offset int64, position int, part []byte) error
	// Suspect reports that what was read at offset is damaged.
	Suspect(offset int64)

	// AppendNext appends what build returns, unless that is nil, and returns the log's end. Other appends wait meanwhile.
	AppendNext(build func() (batch.Batch, error)) (end int64, err error)

	// Floor returns the offset at which a replay starts and retention stops.
	Floor() int64
	// RaiseFloor moves that offset up.
	RaiseFloor(offset int64)
	// SparePending says what retention must leave alone once the topic is no schedule.
	SparePending(delaylog.Pending)
}

// readBytes is how much of the log a replay reads at a time.
const readBytes = 256 << 10

// eachBatch calls visit with the batches that hold the offsets from from up to end. It leaves out one that reaches past end.
func eachBatch(log Log, from, end int64, visit func(batch.Batch) error) error {
	for from < end {
		data, err := log.Read(from, readBytes)
		if len(data) == 0 {
			return err
		}

		for len(data) > 0 {
			b, rest, err := batch.Next(data)
			if err == nil {
				err = b.CheckCRC()
			}
			if err != nil {
				return reportDamage(log, from, err)
			}

			data = rest
			from = b.LastOffset() + 1
			if from > end {
				return nil
			}
			if err := visit(b); err != nil {
				return err
			}
		}
	}
	return nil
}

func reportDamage(log Log, offset int64, err error) error {
	log.Suspect(offset)
	return fmt.Errorf("the batch at offset %d: %w", offset, err)
}

// readRecords returns the record that a client wrote for each entry. Entries that are neighbours on disk share one read.
func readRecords(log Log, entries []entry) ([]batch.Record, error) {
	records := make([]batch.Record, 0, len(entries))
	for len(entries) > 0 {
		count, size := leadingNeighbours(entries)
		data := make([]byte, size)
		if err := readEncoded(log, &entries[0], data); err != nil {
			return nil, err
		}

		for _, e := range entries[:count] {
			record, err := parseStored(&e, data[:e.size])
			if err != nil {
				log.Suspect(e.offset)
				return nil, fmt.Errorf("the record at offset %d: %w", e.offset, err)
			}
			records = append(records, record)
			data = data[e.size:]
		}
		entries = entries[count:]
	}
	return records, nil
}

// leadingNeighbours returns how many of the first entries follow each other in one uncompressed batch, and their size in all.
func leadingNeighbours(entries []entry) (count int, size uint32) {
	size = entries[0].size
	for count = 1; count < len(entries); count++ {
		previous, e := &entries[count-1], &entries[count]
		adjacent := previous.position > 0 && e.offset == previous.offset+1 && e.position == previous.position+previous.size
		if !adjacent {
			break
		}
		size += e.size
	}
	return count, size
}

// readEncoded fills data with the stored bytes from the start of an entry's record.
func readEncoded(log Log, e *entry, data []byte) error {
	if e.position > 0 {
		return log.ReadPart(e.offset, int(e.position), data)
	}

	// The batch is compressed, so it must be read whole. That is rare: only what was written before the topic became a schedule can be.
	whole, err := log.Read(e.offset, 0)
	if err != nil {
		return err
	}
	b, _, err := batch.Next(whole)
	if err != nil {
		return err
	}
	return b.EachEncoded(func(r batch.Record, encoded []byte) error {
		if r.Offset == e.offset {
			copy(data, encoded)
		}
		return nil
	})
}

// parseStored returns the client's record from an entry's stored bytes, which may be those of a copy.
func parseStored(e *entry, encoded []byte) (batch.Record, error) {
	if checksum(encoded) != e.checksum {
		return batch.Record{}, errors.New("it has changed on disk")
	}
	record, err := batch.ParseRecord(encoded)
	if err != nil || !e.is(copied) {
		return record, err
	}
	stored, err := decodeCopy(record)
	return stored.Record, err
}

// awaitCommit returns nil once the high watermark has reached end.
func awaitCommit(ctx context.Context, log Log, end int64) error {
	// Usually it has, and then no watch is needed.
	watermark, err := log.HighWatermark()
	if err != nil || watermark >= end {
		return err
	}

	logMoved := make(chan struct{}, 1)
	stopWatching := log.Watch(logMoved)
	defer stopWatching()
	for {
		watermark, err := log.HighWatermark()
		if err != nil || watermark >= end {
			return err
		}
		select {
		case <-logMoved:
		case <-ctx.Done():
			return protocol.Errorf(kerr.RequestTimedOut, "the partition has not committed up to offset %d", end)
		}
	}
}
