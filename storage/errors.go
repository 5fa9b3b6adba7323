package storage

import (
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/storage/producer"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The errors of a Log. Match them with errors.Is.
var (
	ErrOffsetOutOfRange = errors.New("offset is out of range")
	ErrDiskFull         = errors.New("disk is full")
	ErrClosed           = errors.New("log is closed")
	ErrTruncated        = errors.New("log was truncated during the read")
	ErrBatchTooLarge    = errors.New("batch is larger than segment.bytes")

	// An append also fails with these, for which package producer has the rules.
	ErrBadBatch           = producer.ErrBadBatch
	ErrOutOfOrderSequence = producer.ErrOutOfOrderSequence
	ErrProducerEpoch      = producer.ErrFencedEpoch
	ErrCoordinatorFenced  = producer.ErrCoordinatorFenced
	ErrInvalidTxnState    = producer.ErrInvalidTxnState
	ErrUnverified         = producer.ErrUnverified
)

// CorruptionError reports data that was durable and is now wrong or missing.
type CorruptionError struct {
	File      string
	Position  int64 // It is in bytes, within File.
	Offset    int64 // It is the first offset that cannot be served.
	EndOffset int64 // It is the next offset that can.
	Reason    string
}

func (e *CorruptionError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d, offsets %d to %d: %s", e.File, e.Position, e.Offset, e.EndOffset-1, e.Reason)
}

func corruptionError(s *segment.Segment, d segment.Damage) *CorruptionError {
	return &CorruptionError{
		File: s.File().Path(), Position: d.From.Position, Offset: d.From.Offset, EndOffset: d.To.Offset, Reason: d.Reason,
	}
}

// markIfFull makes an error that is due to a lack of space match ErrDiskFull.
func markIfFull(err error) error {
	if vfs.IsFull(err) {
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return err
}
