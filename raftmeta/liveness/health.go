package liveness

import (
	"sync/atomic"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
)

// Health gathers what ails this broker, for its heartbeats. The controller moves partitions from a sick broker to replicas
// that are less sick, and leaves it those that no other can take.
type Health struct {
	metadataStuck func() bool

	disk       atomic.Int32 // It is an image.Sickness.
	wrongClock atomic.Bool
	urgent     notify.Signal // It fires when a heartbeat should go out at once.
}

// NewHealth returns the Health of a broker that is well. The function reports whether Raft has stopped delivering metadata
// that the broker is known to lack.
func NewHealth(metadataStuck func() bool) *Health { return &Health{metadataStuck: metadataStuck} }

// SetDiskSickness says what is wrong with this broker's disk, or that nothing is.
func (h *Health) SetDiskSickness(sickness image.Sickness) {
	h.disk.Store(int32(sickness))
	h.urgent.Fire()
}

// Sickness returns the worst that ails this broker.
func (h *Health) Sickness() image.Sickness {
	worst := image.Sickness(h.disk.Load())
	if h.metadataStuck() {
		worst = max(worst, image.MetadataBehind)
	}
	if h.wrongClock.Load() {
		worst = max(worst, image.WrongClock)
	}
	return worst
}

// HeartbeatWanted returns a channel that is closed when the next heartbeat should not wait for its interval.
func (h *Health) HeartbeatWanted() <-chan struct{} { return h.urgent.Next() }
