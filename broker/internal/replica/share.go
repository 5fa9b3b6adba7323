package replica

import "github.com/klamm-mq/klamm/storage"

// What share groups need of a leader. They decide batch by batch what to deliver, so they read into memory.

// CurrentLeader returns a hold on a partition in whichever epoch this broker leads it now.
func (m *Manager) CurrentLeader(ref Ref) (*Leader, error) {
	p, err := m.Lookup(ref)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkLeaderLocked(AnyEpoch); err != nil {
		return nil, err
	}
	return &Leader{p: p, epoch: p.state.LeaderEpoch}, nil
}

// Epoch is the leader epoch of the hold.
func (l *Leader) Epoch() int32 { return l.epoch }

// Readable returns the offsets that a consumer may read, from start up to limit. Watch tells when limit moves,
// by a delivery delay too.
func (l *Leader) Readable(isolation Isolation) (start, limit int64, err error) {
	offsets, err := l.p.Visible()
	if err == nil {
		err = l.CheckLease()
	}
	return offsets.Start, isolation.limit(offsets), err
}

// OffsetAt answers as ListOffsets answers a read_uncommitted consumer.
func (l *Leader) OffsetAt(timestamp int64) (int64, error) {
	found, err := l.p.ListOffset(OffsetQuery{Timestamp: timestamp, LeaderEpoch: l.epoch})
	return found.Offset, err
}

// Batches is a run of whole batches.
type Batches struct {
	Bytes   []byte
	Aborted []storage.AbortedTransaction // for ReadCommitted
}

// ReadBatches is storage.Log.Read into memory.
func (l *Leader) ReadBatches(offset, limit int64, maxBytes int, atLeastOne bool, isolation Isolation) (Batches, error) {
	log, err := l.log()
	if err != nil {
		return Batches{}, err
	}
	slice, err := log.Read(offset, limit, maxBytes, atLeastOne)
	if err != nil || slice == nil {
		return Batches{}, l.p.clientError(err)
	}
	defer slice.Release()
	read := Batches{Bytes: make([]byte, slice.Len())}
	if err = slice.CopyTo(read.Bytes); err == nil && isolation == ReadCommitted {
		read.Aborted, err = log.AbortedTransactions(offset, slice.EndOffset())
	}
	if err != nil {
		return Batches{}, l.p.clientError(err)
	}
	return read, nil
}

// BytesBetween returns the size of the batches from offset up to limit, or enough if there is no point in waiting
// for more.
func (l *Leader) BytesBetween(offset, limit int64, enough int) int {
	slice, err := l.p.Log().ReadUnchecked(offset, limit, enough, true)
	defer slice.Release()
	switch {
	case err != nil || slice != nil && slice.More():
		return enough
	case slice == nil:
		return 0
	}
	return slice.Len()
}
