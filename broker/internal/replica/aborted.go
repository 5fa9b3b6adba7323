package replica

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// AbortedFilter follows aborted transactions through consecutive batches. It is for the readers whose records the
// broker, and not the consumer, has to tell apart: share groups (KIP-932) and searches.
type AbortedFilter struct {
	ahead []storage.AbortedTransaction // Those that have not begun yet, by first offset.
	open  map[int64]bool               // The producers whose aborted transaction has begun, and has had no marker yet.
}

// NewAbortedFilter takes what Log.AbortedTransactions lists for the batches, and reorders it.
func NewAbortedFilter(list []storage.AbortedTransaction) *AbortedFilter {
	slices.SortFunc(list, func(a, b storage.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &AbortedFilter{list, map[int64]bool{}}
}

// Covers reports whether a batch is part of an aborted transaction. It must be given every batch, in order.
func (a *AbortedFilter) Covers(b batch.Batch) bool {
	for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.LastOffset(); a.ahead = a.ahead[1:] {
		a.open[a.ahead[0].ProducerID] = true
	}
	if b.Control() {
		delete(a.open, b.ProducerID())
	}
	return b.Transactional() && a.open[b.ProducerID()]
}
