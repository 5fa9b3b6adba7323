package replica

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

// ClientError gives an error from the partition's log its Kafka code, and returns nil for nil. The caller must not hold p.mu.
//
// It does not act on a failing disk. The watchdog sees every failed operation, and has the broker give up its partitions.
func (p *Partition) ClientError(err error) error {
	code := kerr.KafkaStorageError
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*kerr.Error)):
		return err // An append's Preface has chosen the code.
	case errors.Is(err, storage.ErrOffsetOutOfRange):
		return kerr.OffsetOutOfRange
	case errors.Is(err, storage.ErrClosed), errors.Is(err, storage.ErrTruncated):
		// The replica was removed or became a follower during the call.
		return kerr.NotLeaderForPartition
	case errors.Is(err, storage.ErrOutOfOrderSequence):
		code = kerr.OutOfOrderSequenceNumber
	case errors.Is(err, storage.ErrProducerEpoch):
		code = kerr.InvalidProducerEpoch
	case errors.Is(err, storage.ErrCoordinatorFenced):
		code = kerr.TransactionCoordinatorFenced
	case errors.Is(err, storage.ErrInvalidTxnState), errors.Is(err, storage.ErrUnverified):
		code = kerr.InvalidTxnState
	case errors.Is(err, storage.ErrBatchTooLarge):
		code = kerr.RecordListTooLarge
	case errors.Is(err, storage.ErrBadBatch):
		code = kerr.CorruptMessage
	case errors.As(err, new(*storage.CorruptionError)):
		// Clients retry a storage error in silence, which only helps if another copy is about to take over.
		if !p.hasOtherCopy() {
			code = kerr.CorruptMessage
		}
	case errors.Is(err, storage.ErrDiskFull):
		// The disk has not failed, and the watchdog reports that it is full.
	default:
		p.Annotate(p.m.ioErrors.Error()).Err(err).Msg("log I/O failed")
	}
	return protocol.Errorf(code, "%v", err)
}
