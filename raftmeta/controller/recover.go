package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The lost voters may have committed changes that the survivor never saw. Counters leap past whatever those
// could have handed out, since clients and other brokers may still hold it.
const (
	recoveryEpochLeap      = 100_000
	recoveryProducerIDLeap = 1 << 40
)

// Recover writes off the lost brokers, with the whole cluster stopped. They stay registered, so that the cluster
// keeps its size until they are replaced or removed.
//
// The image may be out of date, so no replica is taken to be complete. Each partition goes to the longest log
// among the survivors that it last counted on, or else among all its survivors, and the others follow that log.
func Recover(img *image.Image, lost []int32) []image.Record {
	d := decide(img)
	d.add(&image.ProducerIDsRecord{Next: img.NextProducerID() + recoveryProducerIDLeap})
	for _, registered := range img.Brokers() {
		b := *registered
		if b.Fenced = true; slices.Contains(lost, b.ID) {
			b.PeerAddr = ""
		}
		d.add(&image.BrokerRecord{Broker: b})
	}
	for p := range d.partitions() {
		d.update(p, func(c *change) {
			candidates := without(slices.Concat(c.ISR, c.ELR, c.LastKnownELR), lost...)
			if len(candidates) == 0 {
				candidates = without(c.Replicas, lost...)
			}
			c.ISR, c.ELR, c.LastKnownELR = nil, nil, within(c.Replicas, candidates)
			c.LeaderEpoch += recoveryEpochLeap
		})
	}
	return d.records
}
