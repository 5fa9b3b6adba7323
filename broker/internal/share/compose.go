package share

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// maxLetterBatchBytes bounds a batch of several letters, whatever its target would take.
const maxLetterBatchBytes = 1 << 20

// errBatchFull ends a walk through the records of a batch.
var errBatchFull = errors.New("the batch of letters is full")

// composer makes the letters of some dead records, in their order.
type composer struct {
	partition *partition
	nowMs     int64
	dead      []sharestate.DeadRecord // Those that have no letter yet.
	letters   []batch.Record
	// These are the bytes that one letter may have, and those that are left for all. The first letter need not fit the latter.
	maxLetter, room int
}

// compose returns the letters of as many of the dead records as make a batch of up to maxBatch bytes, and at least one. A copy of
// a record is left out if it alone would make a batch larger than maxAlone.
func (p *partition) compose(dead []sharestate.DeadRecord, copies bool, maxAlone, maxBatch int) ([]batch.Record, error) {
	c := composer{
		partition: p, nowMs: p.manager.opts.Clock.NowMs(), dead: dead,
		maxLetter: maxAlone - batch.HeaderSize, room: maxBatch - batch.HeaderSize,
	}
	var err error
	for len(c.dead) > 0 && err == nil {
		if copies {
			err = c.addCopies()
		} else {
			err = c.addBare()
		}
	}
	if errors.Is(err, errBatchFull) {
		err = nil
	}
	return c.letters, err
}

// addCopies reads the batch of the next dead record, and adds the letters of all that lie in it.
func (c *composer) addCopies() error {
	leader, offset := c.partition.leader, c.dead[0].Offset
	var read replica.Batches
	err := leader.Partition().AwaitDownload(func() (err error) {
		read, err = leader.ReadBatches(offset, math.MaxInt64, 0, true, replica.ReadToEnd)
		return err
	})
	if errors.Is(err, kerr.OffsetOutOfRange) || err == nil && read.Bytes == nil {
		return c.addBare()
	}
	b := batch.Batch(read.Bytes)
	if err == nil {
		err = b.CheckCRC()
	}
	if err != nil {
		return fmt.Errorf("read the record at offset %d: %w", offset, err)
	}

	err = b.Each(func(r batch.Record) error {
		if err := c.addBareBelow(r.Offset); err != nil || len(c.dead) == 0 || c.dead[0].Offset != r.Offset {
			return err
		}
		return c.addCopy(r)
	})
	if err != nil {
		return err
	}
	return c.addBareBelow(max(offset, b.LastOffset()) + 1)
}

// addBareBelow is for the records that compaction has removed.
func (c *composer) addBareBelow(end int64) (err error) {
	for err == nil && len(c.dead) > 0 && c.dead[0].Offset < end {
		err = c.addBare()
	}
	return err
}

// addBare adds a letter that has only Kafka's headers.
func (c *composer) addBare() error { return c.add(batch.Record{Headers: c.headers(nil)}) }

func (c *composer) addCopy(r batch.Record) error {
	// The record may itself be another group's letter, whose headers would contradict the new ones.
	own := r.HeadersWithout(func(key []byte) bool { return bytes.HasPrefix(key, []byte(protocol.DeadLetterPrefix)) })
	letter := batch.Record{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Headers: c.headers(own)}
	if letter.MaxSize() > c.maxLetter {
		return c.addBare()
	}
	return c.add(letter)
}

func (c *composer) add(letter batch.Record) error {
	c.room -= letter.MaxSize()
	if c.room < 0 && len(c.letters) > 0 {
		return errBatchFull
	}
	letter.Timestamp = c.nowMs
	c.letters, c.dead = append(c.letters, letter), c.dead[1:]
	return nil
}

// headers returns a record's own headers, followed by those that describe the next dead record. The messages are Kafka's.
func (c *composer) headers(own []byte) []byte {
	p, dead := c.partition, c.dead[0]
	message := "Offset rejected by client."
	if dead.Cause == sharestate.Exhausted {
		message = "Offset delivery count exceeded the threshold."
	}
	return batch.WithHeaders(own,
		protocol.DeadLetterTopic, p.topic(),
		protocol.DeadLetterPartition, strconv.Itoa(int(p.ref.Partition)),
		protocol.DeadLetterOffset, strconv.FormatInt(dead.Offset, 10),
		protocol.DeadLetterGroup, p.group,
		protocol.DeadLetterDeliveryCount, strconv.Itoa(int(dead.Deliveries)),
		protocol.DeadLetterMessage, message,
	)
}
