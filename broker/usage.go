package broker

import (
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/raftmeta/balancer"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// usage tells the controller's balancer about some replicas, or about all if none is named. It returns nil until there are any.
func (b *Broker) usage(refs []image.PartitionRef) *balancer.Usage {
	replicas := b.replicas.Load()
	if replicas == nil {
		return nil
	}

	usage := &balancer.Usage{FreeBytes: -1}
	var partitions []*replica.Partition
	if len(refs) == 0 {
		partitions = replicas.Partitions()
		if _, free, err := b.store.Space(); err == nil {
			usage.FreeBytes = max(0, free-b.settings.Load().LogFreeSpaceFloorBytes)
		}
	}
	for _, ref := range refs {
		if p, err := replicas.Lookup(replica.Ref{TopicID: ref.TopicID, Partition: ref.Partition, ByID: true}); err == nil {
			partitions = append(partitions, p)
		}
	}

	for _, p := range partitions {
		log, traffic := p.Log(), p.Traffic()
		usage.Replicas = append(usage.Replicas, balancer.ReplicaUsage{
			PartitionRef: image.PartitionRef{TopicID: p.ID().TopicID, Partition: p.ID().Partition},
			Bytes:        log.Size(), EndOffset: log.Offsets().End, Written: traffic.BytesIn, Read: traffic.BytesOut,
		})
	}
	return usage
}
