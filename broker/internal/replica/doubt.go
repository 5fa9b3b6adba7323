package replica

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// A leader sends its newest records unread, as one of the first release does all
// of them, and a batch's CRC covers neither its offset, its length nor its epoch.
// So a follower that meets a bad batch, a gap or an unexpected epoch asks again,
// for records that the leader has checked.

// checkTag is a private tagged field on a replica fetch's partitions, with no value.
const checkTag = 10_100

func asksForCheck(tags *kmsg.Tags) (asks bool) {
	tags.Each(func(key uint32, _ []byte) { asks = asks || key == checkTag })
	return asks
}

// isPlain reports whether records are whole batches that go on from asked with
// no gap, each in the epoch of the one before it or of the current leader.
func isPlain(records []byte, asked position) bool {
	for offset, epoch := asked.offset, asked.lastEpoch; len(records) > 0; {
		b, rest, err := batch.Next(records)
		if err != nil || b.BaseOffset() != offset || b.LeaderEpoch() != epoch && b.LeaderEpoch() != asked.leaderEpoch {
			return false
		}
		offset, epoch, records = b.LastOffset()+1, b.LeaderEpoch(), rest
	}
	return true
}

// readChecked is Log.Read, for batches that have just been found intact.
func readChecked(log *storage.Log, offset, limit int64, maxBytes int, atLeastOne bool) (*storage.Slice, error) {
	unchecked, err := log.ReadUnchecked(offset, limit, maxBytes, atLeastOne)
	if unchecked == nil {
		return nil, err
	}
	limit = unchecked.EndOffset()
	unchecked.Release()
	if err := log.Check(offset, limit); err != nil {
		return nil, err
	}
	return log.Read(offset, limit, maxBytes, atLeastOne)
}
