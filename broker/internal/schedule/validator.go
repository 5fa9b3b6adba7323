package schedule

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage"
)

// Check implements produce.Validator. It passes every batch for a topic that is no schedule.
func (m *Manager) Check(
	partition storage.ID, cfg *config.Topic, a *storage.Append, sender fairshare.Client, now time.Time,
) (produce.Receipt, error) {
	if cfg.ScheduleTarget == "" {
		return nil, nil
	}
	receipt, err := m.Admit(partition, a, Client(sender), now)
	if receipt == nil {
		return nil, err // A nil pointer would make an interface that is not nil.
	}
	return receipt, err
}

// AwaitEffect implements produce.Validator.
func (m *Manager) AwaitEffect(ctx context.Context, topic string, partition int32) error {
	return m.AwaitNotices(ctx, topic, partition)
}
