package coord

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// ErrTooLarge refuses records that must be written together and do not fit in one batch. Like Kafka's,
// it reaches clients as UNKNOWN_SERVER_ERROR.
var ErrTooLarge = errors.New("the records exceed max.message.bytes of the coordinator's topic")

const (
	recordOverhead = 21 // The most bytes that a record's framing takes here.
	// A shard keeps buffers up to these sizes between appends.
	maxKeptBytes   = 16 << 10
	maxKeptRecords = 128
)

// Shard is a machine's handle on its partition, from one load until it is dropped. Only Partition,
// Epoch, Context and Image may be called outside an operation, a timer or a commit callback.
//
// A record is open after Put, sealed once Seal has found room for it in a batch, then appended, and at last committed.
// Records that were sealed together share a batch, so a new coordinator finds all of them or none.
type Shard struct {
	log       Log
	clock     *clock.Clock
	partition int32
	epoch     int32
	image     func() *image.Image
	limits    func() Limits
	ctx       context.Context
	cancel    context.CancelFunc
	failure   error // Once it is set, nothing more is written, and the shard is dropped when the operation ends.

	end       int64                      // The log end offset. Nobody but this shard moves it.
	committed int64                      // The high watermark as last seen.
	records   []batch.Record             // Those not yet appended: first the sealed ones, then the open ones.
	sealed    int                        // How many of the records are sealed.
	sizes     struct{ sealed, open int } // Of the records, in bytes, with their framing.
	bytes     []byte                     // It holds the keys and values of the records.
	request   storage.Append             // It is reused, so that it need not be allocated for each append.

	barriers []*barrier // They are sorted by offset.
	wake     chan struct{}
	unwatch  func() // It is nil unless the log signals wake.
	timers   timerHeap
}

func newShard(ctx context.Context, log Log, partition, epoch int32, end int64) *Shard {
	s := &Shard{log: log, partition: partition, epoch: epoch, end: end, wake: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.timers.clock = time.NewTimer(time.Hour)
	s.timers.clock.Stop()
	return s
}

// Partition returns the shard's partition of the internal topic.
func (s *Shard) Partition() int32 { return s.partition }

// Epoch returns the coordinator epoch, which is the partition's leader epoch.
func (s *Shard) Epoch() int32 { return s.epoch }

// Context ends when the shard is dropped. Whoever waits on the machine must also wait on this.
func (s *Shard) Context() context.Context { return s.ctx }

// Image returns the newest image given to the runtime.
func (s *Shard) Image() *image.Image { return s.image() }

// Clock returns the broker's wall clock.
func (s *Shard) Clock() *clock.Clock { return s.clock }

// Log returns the partition that Options.Open gave. Writes must go through the shard.
func (s *Shard) Log() Log { return s.log }

// NextOffset returns the offset that the next record will have.
func (s *Shard) NextOffset() int64 { return s.end + int64(len(s.records)) }

// MaxWriteBytes returns how many bytes of records, framing included, one atomic write may hold.
func (s *Shard) MaxWriteBytes() int { return s.limits().MaxBatchBytes - batch.HeaderSize }

// Put writes a record and returns its offset. It copies its arguments; a nil value is a tombstone. The
// machine makes the matching change to its memory itself.
func (s *Shard) Put(key, value []byte) int64 {
	offset := s.NextOffset()
	s.records = append(s.records, batch.Record{Key: s.copyBytes(key), Value: s.copyBytes(value)})
	s.sizes.open += len(key) + len(value) + recordOverhead
	return offset
}

// copyBytes copies p into the shard's buffer. Nil stays nil, since that is a tombstone.
func (s *Shard) copyBytes(p []byte) []byte {
	if len(p) == 0 {
		return p
	}
	s.bytes = append(s.bytes, p...)
	return s.bytes[len(s.bytes)-len(p):]
}

// Seal makes one atomic write of the records put since the last Seal: they share a batch. If they are
// too large for one, it discards them and returns ErrTooLarge, so a machine that seals before it changes
// its memory can refuse the request and carry on.
//
// The end of an operation seals what is left. If that is too large, memory is already ahead of the log:
// nothing of it is written, the call fails with ErrTooLarge and the shard is reloaded.
func (s *Shard) Seal() error {
	if s.sealed == len(s.records) {
		return nil
	}

	room := s.MaxWriteBytes()
	if s.sizes.open > room {
		s.discardOpen()
		return ErrTooLarge
	}
	if s.sizes.sealed+s.sizes.open > room {
		s.flush()
	}

	s.sealed = len(s.records)
	s.sizes.sealed += s.sizes.open
	s.sizes.open = 0
	return nil
}

// Split is Seal for a machine that has already changed its memory. It marks a point where a long operation may be cut into
// batches, so the records up to here must make sense on their own. If they are too large, the shard is reloaded.
func (s *Shard) Split() {
	if err := s.Seal(); err != nil {
		s.fail(err)
	}
}

func (s *Shard) discardOpen() {
	s.records = s.records[:s.sealed]
	s.sizes.open = 0
}

// AppendTransactional appends the open records at once, as part of a producer's transaction. The log may
// refuse them, so the machine changes its memory only after success.
func (s *Shard) AppendTransactional(producerID int64, epoch int16, guard storage.Guard) error {
	defer s.discardOpen()
	if s.sizes.open > s.MaxWriteBytes() {
		return ErrTooLarge
	}
	s.flush()
	header := batch.Header{ProducerID: producerID, ProducerEpoch: epoch, Transactional: true}
	return s.append(&storage.Append{Batch: s.build(header, s.records), Origin: storage.Coordinator, Guard: guard})
}

// AppendMarker appends a transaction marker at once; no records may be open. The machine applies the
// marker only after success, and not if a.Duplicate is set.
func (s *Shard) AppendMarker(a *storage.Append) error {
	s.flush()
	return s.append(a)
}

// flush appends the sealed records as one batch. Memory already reflects them, so a refusal fails the shard.
func (s *Shard) flush() {
	if s.sealed == 0 {
		return
	}
	s.request = storage.Append{Batch: s.build(batch.NoProducer(), s.records[:s.sealed]), Origin: storage.Coordinator}
	if err := s.append(&s.request); err != nil {
		s.fail(err)
	}
	s.request.Batch = nil
	open := copy(s.records, s.records[s.sealed:])
	clear(s.records[open:])
	s.records, s.sealed, s.sizes.sealed = s.records[:open], 0, 0
}

// resetBuffers empties the buffers, and lets large ones go. No records may be waiting.
func (s *Shard) resetBuffers() {
	s.bytes = s.bytes[:0]
	if cap(s.bytes) > maxKeptBytes || cap(s.records) > maxKeptRecords {
		s.bytes, s.records = nil, nil
	}
}

func (s *Shard) build(header batch.Header, records []batch.Record) batch.Batch {
	now := s.clock.NowMs()
	for i := range records {
		records[i].Timestamp = now
	}
	return batch.Build(header, records)
}

// append writes one batch. It fails the shard if the log then holds anything that memory does not account for.
func (s *Shard) append(a *storage.Append) error {
	if s.failure != nil {
		return clientError(s.failure)
	}

	err := s.log.Append(a)
	switch {
	case err != nil:
		if _, end := s.log.Bounds(); end != s.end {
			s.fail(err)
		}
	case a.Duplicate: // Nothing was written.
	case a.FirstOffset != s.end:
		s.fail(fmt.Errorf("another writer moved the log end from %d to %d", s.end, a.FirstOffset))
		return kerr.NotCoordinator
	default:
		s.end = a.EndOffset
	}
	return coordinatorError(err)
}

// fail records why the shard must be dropped. The first cause is kept.
func (s *Shard) fail(err error) {
	if s.failure == nil {
		s.failure = err
	}
}

// coordinatorError turns a partition's errors into a coordinator's. A producer's own errors pass through.
func coordinatorError(err error) error {
	var code *kerr.Error
	if err == nil || !errors.As(err, &code) {
		return err
	}

	switch code {
	case kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.RequestTimedOut, kerr.UnknownTopicOrPartition:
		return kerr.CoordinatorNotAvailable
	case kerr.NotLeaderForPartition, kerr.KafkaStorageError:
		return kerr.NotCoordinator
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return ErrTooLarge
	}
	return err
}

// clientError says why a shard was dropped, to the operation that was running.
func clientError(failure error) error {
	err := coordinatorError(failure)
	if errors.Is(err, ErrTooLarge) || errors.Is(err, kerr.CoordinatorNotAvailable) {
		return err
	}
	return kerr.NotCoordinator
}
