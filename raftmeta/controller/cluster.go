package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Setup is what a controller knows about its cluster from outside the metadata.
type Setup struct {
	ClusterID string               // used only if the cluster has none yet
	Voters    []int32              // the node IDs in Raft's configuration
	Settings  *config.Broker       // the controller's static settings
	Features  []image.FeatureRange // A new cluster starts at the highest level of each.
}

// Init creates the cluster's first records, or brings them up to date. A new controller must call it before anything else,
// and again whenever the voters change.
func Init(img *image.Image, setup Setup) []image.Record {
	d := newDecision(img)

	// The static min.insync.replicas goes into the metadata because brokers' files may differ, and all must use one value.
	cluster := image.ClusterRecord{ID: img.ClusterID(), DefaultMinISR: int32(max(0, setup.Settings.MinInsyncReplicas))}
	if cluster.ID == "" {
		cluster.ID = setup.ClusterID
		for _, feature := range setup.Features {
			d.add(&image.FeatureRecord{Name: feature.Name, Level: feature.Max})
		}
	}
	if cluster.ID != img.ClusterID() || cluster.DefaultMinISR != img.DefaultMinISR() {
		d.add(&cluster)
		for t := range d.img.Topics() {
			d.handleMinISRChange(img, t)
		}
	}

	voters := slices.Compact(slices.Sorted(slices.Values(setup.Voters)))
	if !slices.Equal(voters, img.Voters()) {
		d.add(&image.VotersRecord{IDs: voters})
	}
	return d.records
}

// producerIDBlock is how many producer IDs a broker gets at a time, as in Kafka.
const producerIDBlock = 1000

// AllocateProducerIDs reserves a block of IDs, which may be used once the records are committed.
// A repeated request gets another block, so no ID is ever issued twice.
func AllocateProducerIDs(img *image.Image, m Member) (records []image.Record, first, count int64, err error) {
	if err := CheckMember(img, m); err != nil {
		return nil, 0, 0, err
	}
	first = img.NextProducerID()
	return []image.Record{&image.ProducerIDsRecord{Next: first + producerIDBlock}}, first, producerIDBlock, nil
}
