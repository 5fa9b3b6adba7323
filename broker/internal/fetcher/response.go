package fetcher

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// maxPause is the longest that a partition is left out of the fetches.
const maxPause = time.Minute

func (f *fetcher) applyResponse(resp *kmsg.FetchResponse) {
	defer f.end()
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		for j := range topic.Partitions {
			reply := &topic.Partitions[j]
			p := f.partitions[replica.Ref{TopicID: topic.TopicID, Partition: reply.Partition, ByID: true}]
			if p != nil && p.inSession && f.begin(p.sink) {
				f.applyPartition(p, reply)
			}
		}
	}
}

// applyPartition hands one partition's reply to its replica, and decides when that partition is fetched again.
//
// A leader sends its newest records without reading them, and a batch's CRC covers neither its offset, its length nor its epoch.
// So records with a bad batch, a gap or an unexpected epoch are asked for again, and are believed only once the leader has checked
// them (TestFollowerCopiesNoDamageFromItsLeader). Compaction and past leaders make such gaps and epochs too.
func (f *fetcher) applyPartition(p *partition, reply *kmsg.FetchResponseTopicPartition) {
	if len(reply.RecordBatches) > 0 {
		p.needsCheck = !continuesLog(reply.RecordBatches, p.sent)
		if p.needsCheck && !p.sent.CheckRecords {
			f.session.update(p)
			return
		}
	}

	throttleWait, err := p.sink.ApplyFetch(p.sent, reply)
	if err != nil {
		f.pauseAfterError(p, err)
		return
	}
	p.backoff.Reset()
	f.session.update(p)

	if throttleWait > 0 {
		f.pause(p, min(throttleWait, maxPause))
	}
}

func (f *fetcher) pauseAfterError(p *partition, err error) {
	if errors.Is(err, replica.ErrWouldLoseCommitted) {
		p.sink.Annotate(f.pool.opts.Log.Error()).Err(err).Msg("this replica has stopped and keeps its files")
		f.pause(p, maxPause)
		return
	}

	if errors.Is(err, storage.ErrBadBatch) {
		p.needsCheck = true
	}
	// The leader's own refusals are not logged. They are normal while the metadata is changing.
	refusedByLeader := errors.As(err, new(*kerr.Error))
	if !refusedByLeader {
		p.sink.Annotate(f.pool.ioErrors.Error()).Err(err).Msg("could not store the leader's records; retrying")
	}
	p.backoff.Max = f.pool.opts.Config().ReplicaFetchBackoff
	f.pause(p, p.backoff.Next())
}

// continuesLog reports whether records are whole batches that go on from the position asked with no gap, each in the epoch of
// the one before it or in that of the current leader.
func continuesLog(records []byte, asked replica.Position) bool {
	offset, epoch := asked.Offset, asked.LastEpoch
	for len(records) > 0 {
		b, rest, err := batch.Next(records)
		if err != nil {
			return false
		}
		expectedEpoch := b.LeaderEpoch() == epoch || b.LeaderEpoch() == asked.LeaderEpoch
		if b.BaseOffset() != offset || !expectedEpoch {
			return false
		}
		offset, epoch, records = b.LastOffset()+1, b.LeaderEpoch(), rest
	}
	return true
}
