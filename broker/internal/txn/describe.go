package txn

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/pattern"
	"github.com/klamm-mq/klamm/protocol"
)

// Description is the committed state of one transactional ID, for DescribeTransactions and ListTransactions (KIP-664).
type Description struct {
	TransactionalID string
	Producer        Producer
	State           string
	TimeoutMs       int32
	StartMs         int64                     // It is -1 before the producer's first transaction.
	Partitions      []protocol.TopicPartition // They are sorted, and must not be changed.
}

func (t *transaction) describe() Description {
	return Description{
		TransactionalID: t.id, Producer: t.Producer, State: t.status.String(),
		TimeoutMs: t.timeoutMs, StartMs: t.startMs, Partitions: t.partitions,
	}
}

// Describe returns one transactional ID's state.
func (c *Coordinator) Describe(ctx context.Context, id string) (Description, error) {
	var description Description
	err := c.update(ctx, id, func(m *machine) error {
		t, ok := m.transactions[id]
		if !ok {
			return kerr.TransactionalIDNotFound
		}
		description = t.describe()
		return nil
	})
	if err != nil {
		return Description{}, err
	}
	return description, nil
}

// Filter picks transactional IDs. An empty field picks all.
type Filter struct {
	States      []string
	ProducerIDs []int64
	OlderThanMs int64  // Counted from the transaction's start. A negative value picks all.
	Pattern     string // A regular expression that must match the whole ID.
}

// List returns this broker's transactional IDs that pass the filter, sorted, and the filter's unknown state names.
func (c *Coordinator) List(ctx context.Context, filter Filter) (found []Description, unknownStates []string, err error) {
	ids, err := pattern.Compile(filter.Pattern)
	if err != nil {
		return nil, nil, err
	}
	states := slices.Compact(slices.Sorted(slices.Values(filter.States)))
	producers := slices.Sorted(slices.Values(filter.ProducerIDs))
	now := c.opts.Clock.NowMs()
	for _, partition := range c.shards.LedPartitions() {
		err := c.shards.Do(ctx, partition, func(m *machine) error {
			for _, t := range m.transactions {
				oldEnough := filter.OlderThanMs < 0 || now-t.startMs > filter.OlderThanMs
				if oldEnough && passes(states, t.status.String()) && passes(producers, t.ID) {
					found = append(found, t.describe())
				}
			}
			return nil
		})
		if err != nil {
			return nil, nil, kerr.CoordinatorLoadInProgress // This is the one error here that admin clients retry.
		}
	}

	// The pattern is matched outside the shards, which a costly one must not hold up.
	if filter.Pattern != "" {
		found = slices.DeleteFunc(found, func(d Description) bool { return !ids.Matches(d.TransactionalID) })
	}
	slices.SortFunc(found, func(a, b Description) int { return strings.Compare(a.TransactionalID, b.TransactionalID) })
	known := kmsg.TransactionStateStrings()
	return found, slices.DeleteFunc(states, func(name string) bool { return slices.Contains(known, name) }), nil
}

// passes reports whether a filter's list is empty or has the value.
func passes[T int64 | string](sorted []T, v T) bool {
	_, ok := slices.BinarySearch(sorted, v)
	return ok || len(sorted) == 0
}
