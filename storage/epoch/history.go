// Package epoch records the offset at which each leader epoch of a log began, as Kafka's leader epoch cache does. A
// follower compares this history with its leader's to find where their logs diverge (KIP-101, KIP-279). It is not a
// supported API.
//
// The package does no I/O and takes no locks. The log's mutex guards a History, and the checkpoint stores it.
package epoch

import "sort"

// None stands for the epoch of an offset that the history does not reach back to.
const None = -1

// Start is the first offset of a leader epoch.
type Start struct {
	Epoch  int32
	Offset int64
}

// History lists the starts of a log's epochs. Epochs and offsets both rise strictly, so only the last epoch can be without
// batches.
type History []Start

// Latest returns the newest epoch, whether or not it has written anything, or None.
func (h History) Latest() int32 {
	if len(h) == 0 {
		return None
	}
	return h[len(h)-1].Epoch
}

// At returns the epoch that offset belongs to, or None.
func (h History) At(offset int64) int32 { return h.Below(offset + 1).Latest() }

// Below returns the epochs that began below offset. The result shares its memory with h.
func (h History) Below(offset int64) History {
	return h[:sort.Search(len(h), func(i int) bool { return h[i].Offset >= offset })]
}

// EndOf answers OffsetForLeaderEpoch for a log with these bounds. It returns the largest known epoch that is at most epoch,
// and the offset at which that ended. An epoch before all known ones ends where the first began. None, or an epoch after
// all known ones, gives None and -1.
func (h History) EndOf(epoch int32, logStart, logEnd int64) (found int32, end int64) {
	if epoch == None || epoch > h.Latest() {
		return None, -1
	}

	next := sort.Search(len(h), func(i int) bool { return h[i].Epoch > epoch })
	if next == len(h) {
		return epoch, logEnd
	}
	if next > 0 {
		epoch = h[next-1].Epoch
	}
	return epoch, max(h[next].Offset, logStart)
}

// Assign records that offset, the log's end, belongs to epoch. That replaces a last epoch which has written nothing.
func (h *History) Assign(epoch int32, offset int64) {
	if epoch < 0 || epoch == h.Latest() {
		return
	}

	h.TruncateFromEnd(offset)
	if epoch > h.Latest() {
		*h = append(*h, Start{epoch, offset})
	}
}

// TruncateFromEnd forgets the epochs that began at end or later.
func (h *History) TruncateFromEnd(end int64) { *h = h.Below(end) }

// TruncateFromStart forgets the epochs that ended before the log's start. The epoch of the offset just below the start
// stays, so that a log which retention has emptied still knows the epoch of its last batch.
func (h *History) TruncateFromStart(start int64) { *h = (*h)[max(0, len(h.Below(start))-1):] }
