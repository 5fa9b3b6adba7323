package broker

import (
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/release"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// report gathers what only this broker knows of its state.
func (b *Broker) report() *health.Report {
	r := &health.Report{Release: release.Name()}
	if s := b.meta.Sickness(); s != image.Well {
		r.Impairment = s.String()
	}
	if total, free, err := b.store.Space(); err == nil {
		r.Disk = &health.Disk{TotalBytes: total, FreeBytes: free, FloorBytes: b.settings.Load().LogFreeSpaceFloorBytes}
	}
	for _, log := range b.store.Logs() {
		if log.Damage() != nil {
			r.DamagedLogs++
		}
	}
	return r
}
