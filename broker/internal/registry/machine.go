package registry

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// recordFraming is more than a record takes in a batch besides its key and value.
const recordFraming = 32

// Log is the topic's partition in one leader epoch.
type Log interface {
	coord.Log
	// CheckLease fails if another broker may be leading by now.
	CheckLease() error
}

// machine ties a state to the shard that it was loaded from.
type machine struct {
	*state
	shard *coord.Shard
}

func newMachine(shard *coord.Shard) *machine { return &machine{newState(), shard} }

// Replay implements coord.Machine. It passes over a record that it cannot read, as Confluent does.
func (m *machine) Replay(_ batch.Batch, r batch.Record) error {
	if err := m.apply(record{r.Key, r.Value}, r.Timestamp); err != nil {
		return fmt.Errorf("%w: %w", coord.ErrUnknownRecord, err)
	}
	return nil
}

// ReplayMarker implements coord.Machine. No registry writes in transactions.
func (*machine) ReplayMarker(int64, bool) {}

// Loaded implements coord.Machine.
func (m *machine) Loaded() {
	_ = m.write(m.repairs()) // If max.message.bytes is too low even for these, the next load tries again.
}

// write appends the records and applies them. If one is too large, it writes none.
func (m *machine) write(records []record) error {
	room := m.shard.MaxWriteBytes() - recordFraming
	if slices.ContainsFunc(records, func(r record) bool { return len(r.key)+len(r.value) > room }) {
		return subjects.Errorf(subjects.TooLarge, "the record would exceed max.message.bytes of the topic _schemas")
	}
	for _, r := range records {
		m.shard.Put(r.key, r.value)
		m.shard.Split()
		if err := m.apply(r, m.shard.Clock().NowMs()); err != nil {
			panic(fmt.Sprintf("registry: apply a new record: %v", err))
		}
	}
	return nil
}
