package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The lost voters may have committed changes that the survivor never saw. Clients and other brokers may still hold the leader
// epochs and producer IDs from those changes, so both counters skip far enough ahead never to repeat one.
const (
	recoveryEpochLeap      = 100_000
	recoveryProducerIDLeap = 1 << 40
)

// Recover rebuilds the metadata after a majority of the voters is lost for good. It runs offline, with the whole cluster
// stopped. The lost brokers stay registered, so that the cluster keeps its size until they are replaced or removed.
//
// The image may be out of date, so no replica is taken to be complete. Each partition goes to the longest log
// among the survivors that it last counted on, or else among all its survivors, and the others follow that log.
func Recover(img *image.Image, lost []int32) []image.Record {
	d := newDecision(img)
	d.add(&image.ProducerIDsRecord{Next: img.NextProducerID() + recoveryProducerIDLeap})
	for _, registered := range img.Brokers() {
		broker := *registered
		broker.Fenced = true
		if slices.Contains(lost, broker.ID) {
			broker.PeerAddr = ""
		}
		d.add(&image.BrokerRecord{Broker: broker})
	}

	for p := range d.partitions() {
		d.update(p, func(c *partitionChange) {
			candidates := without(slices.Concat(c.ISR, c.ELR, c.LastKnownELR), lost...)
			if len(candidates) == 0 {
				candidates = without(c.Replicas, lost...)
			}
			c.ISR, c.ELR = nil, nil
			c.LastKnownELR = intersect(c.Replicas, candidates)
			c.LeaderEpoch += recoveryEpochLeap
		})
	}
	return d.records
}
