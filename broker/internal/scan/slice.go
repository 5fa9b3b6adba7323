package scan

import (
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/bufpool"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/storage"
)

// sliceBytes is how much a turn reads. So much stays in a core's cache between the read, the check and the scan.
const sliceBytes = 256 << 10

// slice is a run of checked batches in memory, with what it takes to tell the state of their transactions.
type slice struct {
	buffer  *bufpool.Buffer
	batches []batch.Batch
	end     int64 // It is the offset that follows the batches.
	// openFrom has, by producer, the first offset of each transaction that is still open.
	openFrom map[int64]int64
	aborted  *replica.AbortedFilter
}

// readSlice returns batches from the one that holds the offset from. They end by the offset to, unless the first one reaches beyond
// it, and always by end. The slice is nil if there are none, and must otherwise be released.
func readSlice(log *storage.Log, from, to, end int64) (*slice, error) {
	stored, err := log.ReadToCopy(from, to, sliceBytes, true)
	if err == nil && stored == nil {
		stored, err = log.ReadToCopy(from, end, 0, true)
	}
	if err != nil || stored == nil {
		return nil, err
	}

	s := &slice{buffer: bufpool.Get(stored.Len()), end: stored.EndOffset()}
	err = stored.CopyTo(s.buffer.B)
	stored.Release()
	if err == nil {
		err = s.split()
	}
	if err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

// readRemoteSlice is readSlice and findTransactions for the bucket, in which no transaction is still open.
func readRemoteSlice(leader *replica.Leader, from, end int64) (*slice, error) {
	read, err := leader.ReadRemote(from, end, sliceBytes, true)
	if err != nil || read.Bytes == nil {
		return nil, err
	}
	s := &slice{buffer: bufpool.Get(len(read.Bytes)), aborted: replica.NewAbortedFilter(read.Aborted)}
	copy(s.buffer.B, read.Bytes)
	if err := s.split(); err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

func (s *slice) release() { s.buffer.Release() }

func (s *slice) split() error {
	for rest := s.buffer.B; len(rest) > 0; {
		b, next, err := batch.Next(rest)
		if err != nil {
			return err
		}
		s.batches, rest = append(s.batches, b), next
	}
	return nil
}

// findTransactions asks for the open transactions before the aborted ones. In the other order, one that was aborted between the
// two questions would be in neither answer, and pass for committed.
func (s *slice) findTransactions(log *storage.Log, from int64) error {
	lastStable, transactional := log.Offsets().LastStable, false
	s.openFrom = map[int64]int64{}
	for _, b := range s.batches {
		transactional = transactional || b.Transactional()
		if !b.Transactional() || b.LastOffset() < lastStable {
			continue
		}
		if first, open := log.OpenTransaction(b.ProducerID()); open {
			s.openFrom[b.ProducerID()] = first
		}
	}
	if !transactional {
		return nil
	}

	aborted, err := log.AbortedTransactions(from, s.end)
	s.aborted = replica.NewAbortedFilter(aborted)
	return err
}

// stateOf needs findTransactions first, and must be given the slice's batches in order, none left out.
func (s *slice) stateOf(b batch.Batch) private.TxnState {
	if !b.Transactional() {
		return ""
	}
	first, open := s.openFrom[b.ProducerID()]
	switch {
	case s.aborted.Covers(b):
		return private.TxnAborted
	case open && first <= b.LastOffset():
		return private.TxnUncommitted
	}
	return private.TxnCommitted
}
