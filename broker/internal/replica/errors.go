package replica

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

var errOvertakes = protocol.Errorf(kerr.OutOfOrderSequenceNumber,
	"an earlier batch of this producer was refused and has to be written first")

// clientError gives a storage error its Kafka code.
func (p *Partition) clientError(err error) error {
	code := kerr.KafkaStorageError
	var damage *storage.CorruptionError
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*kerr.Error)): // from an append's Preface
		return err
	case errors.Is(err, storage.ErrOffsetOutOfRange):
		return kerr.OffsetOutOfRange
	case errors.Is(err, storage.ErrClosed), errors.Is(err, storage.ErrTruncated):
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
	case errors.As(err, &damage):
		// Clients retry a storage error in silence, which only helps if another
		// copy is about to take over.
		if !p.hasOtherCopy() {
			code = kerr.CorruptMessage
		}
	case errors.Is(err, storage.ErrDiskFull):
	default:
		p.logged(p.m.ioErrors.Error()).Err(err).Msg("log I/O failed")
	}
	return protocol.Errorf(code, "%v", err)
}
