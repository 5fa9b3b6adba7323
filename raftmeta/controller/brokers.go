package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Registration is what a broker says about itself at each start. It travels as JSON, so its field names are a format.
type Registration struct {
	ID            int32
	ClusterID     string   // from its data directory, and empty if that is new
	Incarnation   [16]byte // drawn at each start, so that a retry can be told from a restart
	DirectoryID   [16]byte // drawn once for each data directory, so that a new disk can be told from the old one
	PreviousEpoch int64    // its broker epoch if it stopped cleanly, with every log synced, or else -1
	Rack          string
	Endpoints     []image.Endpoint
	PeerAddr      string
	Features      []image.FeatureRange
	Restored      bool `json:",omitempty"` // Its logs are from an old copy, and no run has yet brought them up to date.
	Cordoned      bool `json:",omitempty"` // Its static settings have cordoned.log.dirs.

	Adoption [16]byte `json:",omitzero"` // the digest of the metadata that it took from Kafka, if it did
}

// Register records a new run of a broker, which starts fenced, and returns its epoch. A retry gets the same epoch.
//
// A new run on the same data directory replaces the old one at once, because the directory's lock proves that the old one
// has ended. A run on another directory is refused until the old one is fenced.
func Register(img *image.Image, r Registration) ([]image.Record, int64, error) {
	if err := checkRegistration(img, r); err != nil {
		return nil, -1, err
	}
	old := img.Broker(r.ID)
	if old != nil && old.Incarnation == r.Incarnation {
		return nil, old.Epoch, nil
	}

	// Taking the epoch from the Raft index keeps it rising across an unregistration, which forgets the old epoch.
	broker := image.Broker{
		ID: r.ID, Epoch: int64(img.Index()) + 1, Incarnation: r.Incarnation, DirectoryID: r.DirectoryID, Rack: r.Rack,
		Endpoints: r.Endpoints, PeerAddr: r.PeerAddr, Features: r.Features, Fenced: true,
		StartedCordoned: r.Cordoned && img.FormatLevel().Allows(format.CordonedBrokers),
	}
	if old != nil {
		broker.Epoch = max(broker.Epoch, old.Epoch+1)
		broker.EmptiedEpoch = old.EmptiedEpoch
	}

	// If a broker has replicas but no registration, nothing says which disk held them, so this one counts as new.
	unknownDisk := old == nil && img.Load(r.ID).Replicas > 0
	newDisk := unknownDisk || old != nil && old.DirectoryID != r.DirectoryID && !succeedsKafka(old, r)
	stoppedCleanly := old != nil && old.Epoch == r.PreviousEpoch
	if newDisk || r.Restored {
		broker.EmptiedEpoch = broker.Epoch
	}

	// How the last run ended decides how far the broker's logs can still be trusted (KIP-966).
	d := newDecision(img)
	d.add(&image.BrokerRecord{Broker: broker})
	switch {
	case newDisk:
		d.demote(r.ID, (*partitionChange).removeFromAllSets)
	case stoppedCleanly:
		d.demote(r.ID, (*partitionChange).moveToELR)
	default:
		d.demote(r.ID, (*partitionChange).moveToLastKnownELR)
	}
	return d.records, broker.Epoch, nil
}

// checkRegistration refuses a broker of another cluster, a second broker with one ID, and a release that cannot run at the
// cluster's feature levels.
func checkRegistration(img *image.Image, r Registration) error {
	if r.ClusterID != "" && r.ClusterID != img.ClusterID() {
		return protocol.Errorf(kerr.InconsistentClusterID, "node %d has data of cluster %q, but this is cluster %q",
			r.ID, r.ClusterID, img.ClusterID())
	}
	if old := img.Broker(r.ID); old != nil && !old.Fenced && old.DirectoryID != r.DirectoryID {
		return protocol.Errorf(kerr.DuplicateBrokerRegistration,
			"duplicate node ID %d: a live broker with another data directory already has it", r.ID)
	}

	for _, name := range img.FinalizedFeatures() {
		if f := image.Supported(r.Features, name); !f.Contains(img.Feature(name)) {
			return protocol.Errorf(kerr.UnsupportedVersion, "the cluster runs %s at level %d, but node %d supports only %d to %d",
				name, img.Feature(name), r.ID, f.Min, f.Max)
		}
	}
	return checkAdoption(img, r)
}

// demote applies edit to every partition that has the broker in its ISR, ELR or LastKnownELR.
func (d *decision) demote(id int32, edit func(*partitionChange, int32)) {
	for p := range d.partitionsOn(id) {
		if isLeaderCandidate(p.Partition, id) {
			d.update(p, func(c *partitionChange) { edit(c, id) })
		}
	}
}

// reevaluatePartitionsOn updates the partitions whose leader or ISR may depend on the state of the broker, after that state
// has changed. Those include the leaderless ones, since a sole replica may lead without being in any of the three sets.
func (d *decision) reevaluatePartitionsOn(id int32) {
	for p := range d.partitionsOn(id) {
		if p.Leader == image.NoLeader || isLeaderCandidate(p.Partition, id) {
			d.reevaluate(p)
		}
	}
}

func isLeaderCandidate(p *image.Partition, id int32) bool {
	return slices.Contains(p.ISR, id) || slices.Contains(p.ELR, id) || slices.Contains(p.LastKnownELR, id)
}

// CheckMember fails unless m is the broker's current registration.
func CheckMember(img *image.Image, m Member) error {
	b := img.Broker(m.ID)
	if b == nil {
		return protocol.Errorf(kerr.BrokerIDNotRegistered, "broker %d is not registered", m.ID)
	}
	if b.Epoch != m.Epoch {
		return protocol.Errorf(kerr.StaleBrokerEpoch, "broker %d is at epoch %d, not %d", m.ID, b.Epoch, m.Epoch)
	}
	return nil
}

// Fence takes a dead or silent broker from all its ISRs, and elects other leaders for its partitions. It is all one change, so
// no image shows a fenced leader. The election needs no call here: update holds one whenever the leader has left the ISR.
func Fence(img *image.Image, m Member) ([]image.Record, error) {
	return setBrokerState(img, m, func(b *image.Broker) { b.Fenced = true })
}

// Unfence lets a broker lead and join ISRs, and elects it where a partition was waiting for it.
// A broker that has begun to stop is left as it is.
func Unfence(img *image.Image, m Member) ([]image.Record, error) {
	return setBrokerState(img, m, func(b *image.Broker) { b.Fenced = b.Fenced && b.Stopping })
}

// HandOver is Kafka's controlled shutdown. It takes a stopping broker from all its ISRs and leaderships, and keeps it out
// for the rest of its epoch.
func HandOver(img *image.Image, m Member) ([]image.Record, error) {
	return setBrokerState(img, m, func(b *image.Broker) { b.Stopping = true })
}

// setBrokerState applies edit to a broker's registration, and then makes its partitions agree with the result.
func setBrokerState(img *image.Image, m Member, edit func(*image.Broker)) ([]image.Record, error) {
	if err := CheckMember(img, m); err != nil {
		return nil, err
	}
	old := img.Broker(m.ID)
	broker := *old
	edit(&broker)
	if broker.Fenced == old.Fenced && broker.Stopping == old.Stopping {
		return nil, nil
	}

	d := newDecision(img)
	d.add(&image.BrokerRecord{Broker: broker})
	if broker.Active() {
		d.reevaluatePartitionsOn(m.ID)
	} else {
		// Its logs are still intact, as far as anyone knows. If it crashed, its next registration will say so before it can lead.
		d.demote(m.ID, (*partitionChange).moveToELR)
	}
	return d.records, nil
}
