package replica

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/storage"
)

// A fetch reads a partition in two steps. Locate decides under the partition's lock what the reader may have, and Read then
// goes to the disk without it.

// NoReplica stands where a broker ID could: for a reader that is no follower, and for no preferred replica.
const NoReplica int32 = -1

// Reader is the sender of a fetch.
type Reader struct {
	// ReplicaID is the ID of a follower, or NoReplica. A follower's fetch counts as its progress, so the caller must know that it
	// comes from a broker. BrokerEpoch tells which run of that broker sent it.
	ReplicaID   int32
	BrokerEpoch int64
	// Fetcher tells a follower's fetchers apart. Each has a send window of its own.
	Fetcher uint16

	Isolation Isolation
	// Version is the version of the Fetch request.
	Version int16
	// MayReadFollower is set for a consumer that can be served by a follower. Rack, unless empty, asks for one nearby (KIP-392).
	MayReadFollower bool
	Rack            string
	// Encrypted is set if the reply goes out over TLS, and so cannot use sendfile.
	Encrypted bool
	// KeepChecked asks that records which have to be checked stay in memory, as they do for an encrypted reply.
	KeepChecked bool
	// MayCheckLate is set for a client, which fetches again if its connection breaks. Its records may be checked while they are sent.
	// A follower or the console would take a broken connection for a broker that is down.
	MayCheckLate bool
}

// IsFollower reports whether the reader is another replica.
func (r *Reader) IsFollower() bool { return r.ReplicaID != NoReplica }

// Position is what a fetch asks of one partition. For a follower it is also a report on its own log.
type Position struct {
	// Offset is the first offset that is wanted. For a follower, it is the end of its log.
	Offset   int64
	MaxBytes int32
	// LeaderEpoch is the epoch that the reader takes for the current one, or AnyEpoch.
	LeaderEpoch int32
	// LastEpoch is the leader epoch of the batch before Offset, as the reader has it, or -1.
	LastEpoch int32

	// LogStart is the start of the follower's log that would survive a crash, and Cleaned is how far it has compacted.
	LogStart, Cleaned int64
	// CheckRecords asks the leader to check the records against its index and their CRCs before it sends them.
	CheckRecords bool
}

// Bounds is what a reply says of a partition beside its records. A session need not be told the same Bounds twice.
type Bounds struct {
	highWatermark, lastStable, logStart int64
	// These are for a follower only.
	removalBound int64
	tagsDigest   uint64
}

// UnknownBounds returns the Bounds of a reply with an error. They differ from those of any log.
func UnknownBounds() Bounds { return Bounds{highWatermark: -1, lastStable: -1, logStart: -1} }

// Records is a run of whole batches in a file: a *storage.Slice, or a *remotelog.Slice.
type Records interface {
	protocol.Records
	// EndOffset returns the offset after the last batch.
	EndOffset() int64
	// More reports whether batches below the read's limit were left out.
	More() bool
}

// ReadResult is one look at one partition. Its owner must call Release, or else release Records itself.
type ReadResult struct {
	Bounds
	Err error
	// Records is the stretch of the log that was read, or nil. If Filtered is not nil, it is sent in place of that stretch.
	Records  Records
	Filtered []byte
	// Downloading is set if the records have yet to come from the bucket. The cursor's Subscriber hears when they have.
	Downloading bool
	// Limit is the offset up to which this reader may see.
	Limit int64
	// Throttled is set if the records count against a replication throttle. They must not be read while ThrottleWait is above 0.
	Throttled    bool
	ThrottleWait time.Duration

	aborted []storage.AbortedTransaction
	tags    kmsg.Tags // The private tags for a follower.

	// diverged is set if the reader has records that the leader lacks. The leader's last epoch that the two may share is
	// divergingEpoch, and ends at divergingEnd.
	diverged       bool
	divergingEpoch int32
	divergingEnd   int64
	// preferredReplica is the replica that the consumer should read from instead, or NoReplica.
	preferredReplica int32
	// canSpareLeader is set for a follower if the ISR would still reach min.insync.replicas without the leader.
	canSpareLeader bool
}

// Urgent reports whether the reader has to act on r, so that the reply must not wait for records.
func (r *ReadResult) Urgent() bool {
	return r.Err != nil || r.diverged || r.preferredReplica != NoReplica
}

// FollowerCanWait reports whether a follower that was last sent these Bounds is in no hurry for r's. DeleteRecords waits until it has a
// new log start, and its tags are urgent. If it were elected below min.insync.replicas, it could not raise an old high watermark, and
// acknowledged records would stay hidden until a replica returns.
func (r *ReadResult) FollowerCanWait(sent Bounds) bool {
	return r.canSpareLeader && r.logStart == sent.logStart && r.tagsDigest == sent.tagsDigest
}

// Fail drops all that r holds, and gives it an error.
func (r *ReadResult) Fail(err error) {
	r.Release()
	*r = ReadResult{Bounds: UnknownBounds(), Err: err, preferredReplica: NoReplica}
}

// Release drops the records.
func (r *ReadResult) Release() {
	if r.Records != nil {
		r.Records.Release()
		r.Records, r.Filtered = nil, nil
	}
}

// Locate checks the position of an attached cursor, counts a follower's as its progress, and fills in r but for the records.
// It returns the log to pass to Read, or nil if there is nothing to read.
func (c *Cursor) Locate(reader *Reader, want Position, now time.Time, r *ReadResult) *storage.Log {
	p := c.partition
	if !reader.IsFollower() {
		if err := p.extension.Advance(); err != nil {
			r.Fail(err)
			return nil
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkReaderLocked(reader, want); err != nil {
		r.Fail(err)
		return nil
	}

	*r = ReadResult{preferredReplica: NoReplica}
	offsets := p.log.Offsets()
	p.findDivergenceLocked(want, offsets, r)
	switch {
	case p.isOutOfRangeLocked(reader, want, offsets, r):
		p.failOutOfRangeLocked(reader, offsets, r)
		return nil
	case r.diverged:
		// The reader's last records are not the leader's, so its offset must not count as progress.
	case reader.IsFollower():
		p.recordFetchLocked(c, reader, want, offsets, now)
		p.maybeMoveBacklogLocked(reader)
		offsets = p.log.Offsets() // The fetch may have raised the high watermark.
		r.removalBound, r.canSpareLeader = p.removalBound, p.state.InSyncCount() > p.minISR
		if !p.inISRLocked(reader.ReplicaID) {
			p.throttleReadLocked(reader.ReplicaID, offsets.End-want.Offset, now, r)
		}
	case reader.Rack != "" && p.role == leading:
		r.preferredReplica = p.closestReplicaLocked(reader.Rack, want.Offset)
	}

	if reader.IsFollower() {
		r.tagsDigest = p.extension.WriteTags(p.log, &r.tags)
	} else {
		offsets = p.extension.Limit(p.log, offsets)
		offsets.Start = p.logStart(offsets)
	}
	r.highWatermark, r.lastStable, r.logStart = offsets.HighWatermark, offsets.LastStable, offsets.Start
	r.Limit = reader.Isolation.limit(offsets)
	if r.Urgent() || want.Offset >= r.Limit {
		return nil
	}
	return p.log
}

// checkReaderLocked checks that this replica, in its present role, serves this reader.
func (p *Partition) checkReaderLocked(reader *Reader, want Position) error {
	if err := p.checkEpochLocked(want.LeaderEpoch); err != nil {
		return err
	}

	var serves bool
	switch {
	case p.role == leading && reader.IsFollower():
		// A late fetch from an earlier run of the broker would report records that it may no longer have.
		f := p.followerLocked(reader.ReplicaID)
		serves = f != nil && reader.BrokerEpoch >= f.brokerEpoch
	case p.role == leading:
		serves = true
	case p.role == following:
		serves = reader.MayReadFollower && p.inISRLocked(p.m.NodeID)
	}
	if !serves {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// findDivergenceLocked compares the end of the reader's log with the leader's log (KIP-595). An epoch has only one leader, so
// two logs that have the same epoch at an offset agree up to there. They differ if the leader lacks the reader's last epoch,
// or has less of it.
func (p *Partition) findDivergenceLocked(want Position, offsets storage.Offsets, r *ReadResult) {
	if p.role != leading || want.LastEpoch < 0 || want.Offset < offsets.Start {
		return
	}
	r.divergingEpoch, r.divergingEnd = p.endOfEpochLocked(want.LastEpoch)
	r.diverged = r.divergingEpoch < want.LastEpoch || r.divergingEnd < want.Offset
}

// isOutOfRangeLocked reports whether the reader can go on neither from its offset, nor from the place where it diverged.
func (p *Partition) isOutOfRangeLocked(reader *Reader, want Position, offsets storage.Offsets, r *ReadResult) bool {
	switch {
	case reader.IsFollower() && p.mayDifferBelowStartLocked(want, offsets.Start, r):
		return true
	case reader.IsFollower() && p.startsAtTieredEndLocked(reader, want):
		return true
	case r.diverged:
		return r.divergingEnd < 0
	case !reader.IsFollower():
		offsets.Start = p.logStart(offsets)
	}
	return want.Offset < offsets.Start || want.Offset > offsets.End
}

// mayDifferBelowStartLocked reports whether a follower would go on at the log's start, with batches before it that this log may
// never have had. They would be deleted, but their producers' retries would pass for duplicates on that follower.
func (p *Partition) mayDifferBelowStartLocked(want Position, start int64, r *ReadResult) bool {
	if r.diverged {
		return start > 0 && r.divergingEnd <= start
	}
	return want.Offset == start && want.LastEpoch >= 0 && want.LastEpoch != p.log.EpochAt(start-1)
}

func (p *Partition) failOutOfRangeLocked(reader *Reader, offsets storage.Offsets, r *ReadResult) {
	if p.role != leading {
		// This replica may merely be behind. Only the leader may make a consumer reset its offset.
		r.Fail(kerr.NotLeaderForPartition)
		return
	}

	r.Fail(kerr.OffsetOutOfRange)
	if !reader.IsFollower() {
		return
	}
	// The follower starts again at the leader's log start, and needs to know what the deleted records would have told it.
	r.logStart = offsets.Start
	if p.tiered() != nil {
		p.moveFollowerLocked(r)
	} else if producers := p.log.ProducersBelowStart(); producers != nil {
		r.tags.Set(producersTag, producers)
	}
	r.tagsDigest = p.extension.WriteTags(p.log, &r.tags)
}

// closestReplicaLocked returns the most caught-up member of the ISR in the consumer's rack, or NoReplica if the leader should
// serve the read.
func (p *Partition) closestReplicaLocked(rack string, offset int64) int32 {
	img := p.m.image.Load()
	inRack := func(id int32) bool {
		broker := img.Broker(id)
		return broker != nil && broker.Rack == rack
	}
	if inRack(p.m.NodeID) {
		return NoReplica
	}

	best, bestEnd := NoReplica, int64(-1)
	for _, f := range p.followers {
		canServe := p.inISRLocked(f.id) && f.start <= offset && offset <= f.end
		if canServe && inRack(f.id) && f.end > bestEnd {
			best, bestEnd = f.id, f.end
		}
	}
	return best
}

// Read adds up to maxBytes of records to a result that Locate has filled in. With atLeastOne, it adds the first batch however
// large that is, so that the reader makes progress (KIP-74).
func (c *Cursor) Read(log *storage.Log, reader *Reader, want Position, maxBytes int, atLeastOne bool, r *ReadResult) {
	p := c.partition
	var slice *storage.Slice
	var err error
	switch {
	case reader.IsFollower() && want.CheckRecords:
		slice, err = readChecked(log, want.Offset, r.Limit, maxBytes, atLeastOne)
	case !reader.IsFollower() && p.extension.Filters(log, reader.Version, want.Offset < p.copiedBelow.Load()):
		var read FilteredRead
		read, err = p.extension.ReadFiltered(log, want.Offset, r.Limit, maxBytes, atLeastOne)
		slice, r.Filtered = read.Source, read.Kept
		if read.NothingLeft {
			r.endAt(want.Offset)
		}
	case reader.MayCheckLate:
		slice, err = log.ReadToSend(want.Offset, r.Limit, maxBytes, atLeastOne, reader.Encrypted)
	case reader.Encrypted || reader.KeepChecked:
		slice, err = log.ReadToCopy(want.Offset, r.Limit, maxBytes, atLeastOne)
	default:
		slice, err = log.Read(want.Offset, r.Limit, maxBytes, atLeastOne)
	}
	r.Records = nil
	if slice != nil {
		r.Records = slice
	}

	// A read_committed consumer gets aborted records too, and drops them by this list.
	if err == nil && r.Records != nil && reader.Isolation == ReadCommitted {
		r.aborted, err = log.AbortedTransactions(want.Offset, r.Records.EndOffset())
	}
	if errors.Is(err, storage.ErrOffsetOutOfRange) && !reader.IsFollower() {
		c.readRemote(log, want.Offset, maxBytes, atLeastOne, r)
	} else if err != nil {
		r.Fail(p.ClientError(err))
	}
}

// endAt tells the consumer that it has reached the end at offset. It would otherwise ask for the same offset for ever.
func (r *ReadResult) endAt(offset int64) {
	if r.Limit == r.highWatermark {
		r.highWatermark = offset
	}
	r.lastStable = min(r.lastStable, offset)
	r.Limit = offset
}

// readChecked is Log.Read for batches that have just been found intact. Log.Read alone trusts those that were written or
// checked a moment ago.
func readChecked(log *storage.Log, offset, limit int64, maxBytes int, atLeastOne bool) (*storage.Slice, error) {
	unchecked, err := log.ReadUnchecked(offset, limit, maxBytes, atLeastOne)
	if unchecked == nil {
		return nil, err
	}
	end := unchecked.EndOffset()
	unchecked.Release()

	if err := log.Check(offset, end); err != nil {
		return nil, err
	}
	return log.Read(offset, end, maxBytes, atLeastOne)
}
