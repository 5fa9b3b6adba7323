package replica

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/storage"
)

// position is what a fetch asks of one partition.
type position struct {
	offset       int64
	logStart     int64
	cleaned      int64
	leaderEpoch  int32
	lastEpoch    int32
	maxBytes     int32
	checked      bool // the leader is to check the records first
	startUnsaved bool // the follower's logStart is about to rise; not sent
}

func positionOf(p *kmsg.FetchRequestTopicPartition) position {
	return position{
		offset: p.FetchOffset, logStart: p.LogStartOffset, cleaned: compactionOffset(&p.UnknownTags),
		leaderEpoch: max(p.CurrentLeaderEpoch, AnyEpoch), lastEpoch: p.LastFetchedEpoch, maxBytes: p.PartitionMaxBytes,
		checked: asksForCheck(&p.UnknownTags),
	}
}

// bounds are the offsets that a reply carries beside the records.
type bounds struct {
	highWatermark, lastStable, logStart, removal, delayMs, floor int64
	grace                                                        storage.Grace
}

var noBounds = bounds{highWatermark: -1, lastStable: -1, logStart: -1}

// readResult is one look at one partition.
type readResult struct {
	bounds
	err      error
	records  *storage.Slice
	filtered []byte // if not nil, it is sent in place of records
	aborted  []storage.AbortedTransaction

	limit     int64              // how far this reader may see
	due       int64              // for a follower, with delayMs
	trimmed   []storage.Delivery // for a follower, with floor
	producers []byte             // for a follower that has to start again
	throttled bool

	diverged       bool
	divergingEpoch int32
	divergingEnd   int64
	// preferred is the replica to read from instead, or -1.
	preferred int32
}

// urgent reports whether the fetcher has to act on r, so that it must not wait.
func (r *readResult) urgent() bool { return r.err != nil || r.diverged || r.preferred >= 0 }

func (r *readResult) fail(err error) {
	r.release()
	*r = readResult{bounds: noBounds, err: err, preferred: -1}
}

func (r *readResult) release() {
	if r.records != nil {
		r.records.Release()
		r.records, r.filtered = nil, nil
	}
}

// locate checks a fetch's position, counts a follower's as progress, and fills
// in e.result but for the records. It returns the log if there are any to read.
func (p *Partition) locate(f *Fetch, e *entry, now time.Time) *storage.Log {
	r, want := &e.result, e.want
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkReaderLocked(f, want); err != nil {
		r.fail(err)
		return nil
	}
	offsets := p.log.Offsets()
	*r = readResult{preferred: -1}
	if want.offset >= offsets.Start && want.lastEpoch >= 0 && p.role == leading {
		r.divergingEpoch, r.divergingEnd = p.log.EndOfEpoch(want.lastEpoch)
		r.diverged = r.divergingEpoch < want.lastEpoch || r.divergingEnd < want.offset
	}
	switch {
	case f.fromFollower() && p.mayDifferBelowStart(r, want, offsets.Start):
		p.outOfRangeLocked(f, r, offsets)
		return nil
	case r.diverged && r.divergingEnd >= 0:
	case r.diverged || want.offset < offsets.Start || want.offset > offsets.End:
		p.outOfRangeLocked(f, r, offsets)
		return nil
	case f.fromFollower():
		follower := p.followerLocked(f.replicaID)
		at := progress{brokerEpoch: f.replicaEpoch, start: want.logStart, end: want.offset, cleaned: want.cleaned}
		e.following.Store(true)
		p.noteFetchLocked(follower, at, e, offsets, now)
		offsets = p.log.Offsets()
		r.removal = p.removalBound
		r.throttled = !p.inISRLocked(f.replicaID) && p.cfg.LeaderReplicationThrottledReplicas.Has(p.id.Partition, p.m.NodeID)
	case f.rack != "" && p.role == leading:
		r.preferred = p.closestReplicaLocked(f.rack, want.offset)
	}
	if !f.fromFollower() {
		offsets = p.capLocked(offsets)
	} else {
		p.informFollowerLocked(r)
	}
	r.highWatermark, r.lastStable, r.logStart = offsets.HighWatermark, offsets.LastStable, offsets.Start
	r.limit = f.isolation.limit(offsets)
	if r.urgent() || want.offset >= r.limit {
		return nil
	}
	return p.log
}

// mayDifferBelowStart reports whether a follower would go on at the log's start with batches before it that
// this log may never have had. They would be deleted, but their producers' retries would pass for duplicates.
func (p *Partition) mayDifferBelowStart(r *readResult, want position, start int64) bool {
	if r.diverged {
		return start > 0 && r.divergingEnd <= start
	}
	return want.offset == start && want.lastEpoch >= 0 && want.lastEpoch != p.log.EpochAt(start-1)
}

// informFollowerLocked adds what a follower needs to take over delays and schedules.
func (p *Partition) informFollowerLocked(r *readResult) {
	if p.delayed.Load() {
		d := p.log.Delay()
		r.delayMs, r.due = d.Ms, d.Due
	}
	s := p.log.ScheduleState()
	r.floor, r.trimmed = s.Floor, s.Trimmed
	r.grace = p.log.Grace()
}

func (p *Partition) checkReaderLocked(f *Fetch, want position) error {
	if err := p.checkEpochLocked(want.leaderEpoch); err != nil {
		return err
	}
	switch {
	case p.role == leading && !f.fromFollower():
		return nil
	case p.role == leading:
		if follower := p.followerLocked(f.replicaID); follower != nil && f.replicaEpoch >= follower.brokerEpoch {
			return nil
		}
	case p.role == following && f.mayReadFollower && p.inISRLocked(p.m.NodeID):
		return nil
	}
	return kerr.NotLeaderForPartition
}

func (p *Partition) outOfRangeLocked(f *Fetch, r *readResult, offsets storage.Offsets) {
	if p.role != leading {
		// This copy may merely be behind; only the leader may make a consumer reset.
		r.fail(kerr.NotLeaderForPartition)
		return
	}
	r.fail(kerr.OffsetOutOfRange)
	if f.fromFollower() {
		r.logStart, r.producers = offsets.Start, p.log.ProducersBelowStart() // where it has to start again, and with what
		p.informFollowerLocked(r)
	}
}

// closestReplicaLocked returns the most caught-up follower in the client's rack,
// or -1 if the leader should serve the read.
func (p *Partition) closestReplicaLocked(rack string, offset int64) int32 {
	img := p.m.image.Load()
	inRack := func(id int32) bool {
		b := img.Broker(id)
		return b != nil && b.Rack == rack
	}
	best, bestEnd := int32(-1), int64(-1)
	if inRack(p.m.NodeID) {
		return best
	}
	for _, f := range p.followers {
		if inRack(f.id) && p.inISRLocked(f.id) && f.start <= offset && offset <= f.end && f.end > bestEnd {
			best, bestEnd = f.id, f.end
		}
	}
	return best
}

// read adds the records to a result that locate has filled in.
func (p *Partition) read(log *storage.Log, f *Fetch, e *entry, maxBytes int, atLeastOne bool) {
	r, isolation := &e.result, f.isolation
	var err error
	switch {
	case e.want.checked && isolation == ReadToEnd:
		r.records, err = readChecked(log, e.want.offset, r.limit, maxBytes, atLeastOne)
	case f.resp.Version < firstVersionWithControl && !f.fromFollower() && log.HoldsSchedule():
		err = p.readClientBatches(log, r, e.want.offset, maxBytes, atLeastOne)
	default:
		r.records, err = log.Read(e.want.offset, r.limit, maxBytes, atLeastOne)
	}
	if err == nil && r.records != nil && isolation == ReadCommitted {
		r.aborted, err = log.AbortedTransactions(e.want.offset, r.records.EndOffset())
	}
	if err != nil {
		r.fail(p.clientError(err))
	}
}
