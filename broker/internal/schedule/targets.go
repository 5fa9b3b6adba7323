package schedule

import (
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// TargetOf implements produce.Targets.
func (m *Manager) TargetOf(scheduleID [16]byte) (name string, cfg *config.Topic) {
	schedule := m.schedule(scheduleID)
	if schedule == nil {
		return "", nil
	}
	return schedule.targetName, schedule.targetConfig
}

// IsCancellation implements produce.Targets.
func (m *Manager) IsCancellation(r batch.Record) bool {
	if r.Value != nil {
		return false
	}
	var headers scheduleHeaders
	headers.find(&r)
	return headers.id.count == 1
}
