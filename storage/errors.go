package storage

import (
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// Errors for callers to match with errors.Is.
var (
	ErrOffsetOutOfRange   = errors.New("offset is out of range")
	ErrDiskFull           = errors.New("disk is full")
	ErrClosed             = errors.New("log is closed")
	ErrTruncated          = errors.New("log was truncated during the read")
	ErrOutOfOrderSequence = errors.New("out of order sequence number")
	ErrProducerEpoch      = errors.New("producer epoch is too old")
	ErrCoordinatorFenced  = errors.New("transaction coordinator epoch is too old")
	ErrInvalidTxnState    = errors.New("invalid transaction state")
	ErrUnverified         = errors.New("batch is not part of a verified transaction")
	ErrBatchTooLarge      = errors.New("batch is larger than segment.bytes")
	ErrBadBatch           = errors.New("bad record batch")
)

// CorruptionError reports data that was durable and is now wrong or missing.
type CorruptionError struct {
	File      string
	Position  int64 // in bytes, within File
	Offset    int64 // the first offset that cannot be served
	EndOffset int64 // the next offset that can
	Reason    string
}

func (e *CorruptionError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d, offsets %d to %d: %s", e.File, e.Position, e.Offset, e.EndOffset-1, e.Reason)
}

// diskError marks a lack of space as ErrDiskFull.
func diskError(err error) error {
	if vfs.IsFull(err) {
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return err
}
