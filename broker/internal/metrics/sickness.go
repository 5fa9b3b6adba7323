package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (s scrape) sickness(img *image.Image) {
	var (
		own    = desc("sick", "1 for the worst that ails this broker.", "reason")
		others = desc("sick_brokers", "Running brokers that have reported a sickness to the controller.", "reason")
	)
	counts := map[image.Sickness]int{}
	for _, b := range img.Brokers() {
		if !b.Fenced {
			counts[b.Sickness]++
		}
	}
	current := s.Meta.Sickness()
	for _, sickness := range image.Sicknesses() {
		s.out <- prometheus.MustNewConstMetric(own, prometheus.GaugeValue, oneIf(current == sickness), sickness.Name())
		s.out <- prometheus.MustNewConstMetric(others, prometheus.GaugeValue, float64(counts[sickness]), sickness.Name())
	}
	s.gauge("disk_floor_bytes", "Free space below which this broker counts as full.", float64(s.Config().LogFreeSpaceFloorBytes))
}
