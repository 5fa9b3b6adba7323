package broker

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/release"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// report gathers what only this broker knows of its state.
func (b *Broker) report() *health.Report {
	r := &health.Report{Release: release.Name(), SickBrokers: map[int32]string{}, Protection: b.protection()}
	if sickness := b.meta.Sickness(); sickness != image.Well {
		r.Sickness = sickness.String()
	}
	for _, c := range b.loadedCertificates() {
		// A trust store may hold authorities that nobody uses any more.
		if c.Store == "keystore" {
			r.Certificates = append(r.Certificates, health.Certificate{Listener: c.Listener, NotBefore: c.NotBefore, NotAfter: c.NotAfter})
		}
	}
	for _, other := range b.meta.Images().Current().Brokers() {
		if other.Sickness != image.Well {
			r.SickBrokers[other.ID] = other.Sickness.String()
		}
	}
	if total, free, err := b.store.Space(); err == nil {
		r.Disk = &health.Disk{TotalBytes: total, FreeBytes: free, FloorBytes: b.settings.Load().LogFreeSpaceFloorBytes}
	}
	for _, log := range b.store.Logs() {
		if log.Damage() != nil {
			r.DamagedLogs++
			r.DamagedTopics = append(r.DamagedTopics, log.ID().Topic)
		}
	}
	for _, p := range b.schedules.DescribeSchedules(private.DescribeSchedulesArgs{}) {
		r.AddOverdue(p.Topic, p.Overdue)
		if p.Loading && p.Obstacle != "" {
			r.UnreadSchedules = append(r.UnreadSchedules, p.Topic)
		}
	}
	r.Bucket = b.bucketReport()
	for _, status := range b.handlers.Mirrors.Statuses() {
		r.Mirrors = append(r.Mirrors, status.Mirror)
	}
	slices.Sort(r.DamagedTopics)
	r.DamagedTopics = slices.Compact(r.DamagedTopics)
	return r
}
