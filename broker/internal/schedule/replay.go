package schedule

import (
	"sync"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// Most of a replay's work is to parse headers and hash IDs, which needs no state. So a long replay decodes the next parts of the log on
// other goroutines, while its own reads the log and applies what they have decoded.

// decodeAhead is the most chunks that are read and not yet applied.
const decodeAhead = 4

// decodedRecord is a client's record, ready for the index. Its entry has the time that the log gives it.
type decodedRecord struct {
	entry
	// waitMs is request.waitMs, or invalidWait if the record has no valid request.
	waitMs int64
	// mark is set only for a state with a horizon. A far record then has no checksum, and its ID is hashed only if it is compressed.
	mark uint32
}

const invalidWait = -1

// decodedBatch has no records if it is a control batch.
type decodedBatch struct {
	batch.Batch
	records []decodedRecord
}

// chunk is the batches of one read. Its memory is used again.
type chunk struct {
	from    int64
	horizon *horizon
	data    []byte
	batches []decodedBatch
	records []decodedRecord // The records of batches are parts of it.

	// decoded is closed when another goroutine has decoded the chunk. It is nil if none was asked to.
	decoded chan struct{}
	// err is why the batch after the last of batches could not be read.
	err error
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// eachDecodedBatch is eachBatch for a caller that applies the batches to a state. The horizon is that state's, and may be nil.
func eachDecodedBatch(log Log, from, end int64, horizon *horizon, visit func(decodedBatch) error) error {
	var queue []*chunk
	defer func() {
		for _, c := range queue {
			c.release()
		}
	}()

	for from < end || len(queue) > 0 {
		for from < end && len(queue) < decodeAhead {
			c := chunks.Get().(*chunk)
			c.horizon = horizon
			from = c.read(log, from, end)
			c.startDecoding(from < end || len(queue) > 0)
			queue = append(queue, c)
		}

		c := queue[0]
		c.awaitDecoding()
		if err := c.visit(log, visit); err != nil {
			return err
		}
		queue = queue[1:]
		c.release()
	}
	return nil
}

// read fills the chunk, and returns where the next one begins. That is end if there is nothing more to read.
func (c *chunk) read(log Log, from, end int64) (next int64) {
	c.from, c.batches, c.records = from, c.batches[:0], c.records[:0]
	c.data, c.err = log.ReadInto(c.data, from, readBytes)
	next = end
	for rest := c.data; len(rest) > 0; {
		b, after, err := batch.Next(rest)
		if err != nil {
			c.err = damageError{err}
			return end
		}
		if b.LastOffset() >= end {
			return end
		}
		c.batches = append(c.batches, decodedBatch{Batch: b})
		next, rest = b.LastOffset()+1, after
	}
	return next
}

// startDecoding spares the usual chunk, which is the only one, a goroutine.
func (c *chunk) startDecoding(inBackground bool) {
	if !inBackground {
		c.decode()
		return
	}
	c.decoded = make(chan struct{})
	go func() {
		defer close(c.decoded)
		c.decode()
	}()
}

func (c *chunk) awaitDecoding() {
	if c.decoded != nil {
		<-c.decoded
	}
}

// decode drops the batches from the first that is damaged.
func (c *chunk) decode() {
	for i := range c.batches {
		b, first := &c.batches[i], len(c.records)
		err := b.CheckCRC()
		if err == nil && !b.Control() {
			c.records, err = appendDecoded(c.records, b.Batch, c.from, c.horizon)
		}
		if err != nil {
			c.batches, c.err = c.batches[:i], damageError{err}
			return
		}
		b.records = c.records[first:]
	}
}

func (c *chunk) visit(log Log, visit func(decodedBatch) error) error {
	next := c.from
	for _, b := range c.batches {
		if err := visit(b); err != nil {
			return err
		}
		next = b.LastOffset() + 1
	}
	if damage, ok := c.err.(damageError); ok { //nolint:errorlint // Only this file makes one, and it never wraps it.
		return reportDamage(log, next, damage.error)
	}
	return c.err
}

func (c *chunk) release() {
	c.awaitDecoding()
	c.decoded, c.err, c.horizon = nil, nil, nil
	chunks.Put(c)
}

// damageError tells bytes that are wrong from bytes that could not be read.
type damageError struct{ error }

// appendDecoded adds those records of a client's batch that lie at from or above. A replay may start in the middle of a batch.
func appendDecoded(records []decodedRecord, b batch.Batch, from int64, horizon *horizon) ([]decodedRecord, error) {
	locator := newLocator(b)
	err := b.EachEncoded(func(r batch.Record, encoded []byte) error {
		e := locator.next(r.Offset, encoded)
		if r.Offset < from {
			return nil
		}

		var req request
		if req.parse(&r, r.Timestamp) != nil {
			records = append(records, decodedRecord{entry: e, waitMs: invalidWait})
			return nil
		}
		e.setDue(req.dueMs)
		switch {
		case req.cancel:
			e.flags = cancels
		case req.repeats:
			e.flags = repeats
		}

		var mark uint32
		if horizon != nil {
			mark = horizon.markOf(req.id)
		}
		if horizon == nil || horizon.isNear(&e) || e.position == 0 {
			e.id, e.checksum = hashID(req.id), checksum(encoded)
		}
		records = append(records, decodedRecord{e, req.waitMs, mark})
		return nil
	})
	return records, err
}

// locator follows the records of one batch. It is the position of the next, or 0 throughout a compressed batch.
type locator uint32

func newLocator(b batch.Batch) locator {
	if b.Codec() != batch.None {
		return 0
	}
	return batch.HeaderSize
}

// next returns an entry that locates the next record. It has no checksum yet.
func (l *locator) next(offset int64, encoded []byte) entry {
	e := entry{offset: offset, position: uint32(*l), size: uint32(len(encoded)), rank: uint32(offset)}
	if *l > 0 {
		*l += locator(e.size)
	}
	return e
}
