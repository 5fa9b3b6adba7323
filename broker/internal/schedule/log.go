package schedule

import (
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// Log is a schedule's partition in one leader epoch, as replica.Leader has it.
type Log interface {
	Bounds() (start, end int64)
	HighWatermark() (int64, error)
	Watch(wake chan<- struct{}) (stop func())
	Read(offset int64, maxBytes int) ([]byte, error)
	ReadPart(offset int64, position int, part []byte) error
	AppendNext(build func() (batch.Batch, error)) (end int64, err error)
	Floor() int64
	RaiseFloor(offset int64)
	SparePending(storage.Pending)
	Suspect(offset int64)
}

const readBytes = 256 << 10

// eachBatch calls f with the batches that hold the offsets from from up to end.
func eachBatch(log Log, from, end int64, f func(batch.Batch) error) error {
	for from < end {
		data, err := log.Read(from, readBytes)
		if len(data) == 0 {
			return err
		}
		for len(data) > 0 {
			var b batch.Batch
			if b, data, err = batch.Next(data); err == nil {
				err = b.CheckCRC()
			}
			if err != nil {
				log.Suspect(from)
				return fmt.Errorf("the batch at offset %d: %w", from, err)
			}
			if from = b.LastOffset() + 1; from > end {
				return nil
			}
			if err := f(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// readRecords returns what clients wrote, for each entry in turn. Neighbours share a read.
func readRecords(log Log, entries []entry) ([]batch.Record, error) {
	records := make([]batch.Record, 0, len(entries))
	for len(entries) > 0 {
		n, size := 1, entries[0].size
		for ; n < len(entries) && entries[n].follows(&entries[n-1]); n++ {
			size += entries[n].size
		}
		data := make([]byte, size)
		if err := readEncoded(log, &entries[0], data); err != nil {
			return nil, err
		}
		for _, e := range entries[:n] {
			r, err := e.parse(data[:e.size])
			if err != nil {
				log.Suspect(e.offset)
				return nil, fmt.Errorf("the record at offset %d: %w", e.offset, err)
			}
			records, data = append(records, r), data[e.size:]
		}
		entries = entries[n:]
	}
	return records, nil
}

func (e *entry) follows(previous *entry) bool {
	return previous.position > 0 && e.offset == previous.offset+1 && e.position == previous.position+previous.size
}

func readEncoded(log Log, e *entry, data []byte) error {
	if e.position > 0 {
		return log.ReadPart(e.offset, int(e.position), data)
	}
	// Only what was written before the topic became a schedule is compressed.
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

func (e *entry) parse(encoded []byte) (batch.Record, error) {
	if checksum(encoded) != e.checksum {
		return batch.Record{}, errors.New("it has changed on disk")
	}
	r, err := batch.ParseRecord(encoded)
	if err != nil || !e.is(copied) {
		return r, err
	}
	c, err := decodeCopy(r)
	return c.Record, err
}
