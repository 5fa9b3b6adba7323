package metrics

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/txn"
)

// emitTransactions reports the unfinished transactions, since each holds back the read_committed consumers of its partitions.
func (s scrape) emitTransactions(ctx context.Context) {
	unfinished := txn.Filter{States: []string{"Ongoing", "PrepareCommit", "PrepareAbort"}, OlderThanMs: -1}
	open, _, err := s.Txns.List(ctx, unfinished)
	if err != nil {
		return // The coordinator is loading, so the numbers are not known.
	}

	var oldest time.Duration
	for _, transaction := range open {
		if transaction.StartMs >= 0 {
			oldest = max(oldest, time.Since(time.UnixMilli(transaction.StartMs)))
		}
	}
	s.gauge("open_transactions", "Unfinished transactions that this broker coordinates.", float64(len(open)))
	s.gauge("oldest_open_transaction_seconds", "Age of the oldest of them.", oldest.Seconds())
}
