package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Setup is what a controller knows about its cluster from outside the metadata.
type Setup struct {
	ClusterID string               // used only if the cluster has none yet
	Voters    []int32              // node IDs
	Settings  *config.Broker       // the controller's static settings
	Features  []image.FeatureRange // a new cluster starts at the highest level of each
}

// Init founds the cluster or brings its record up to date. Call it on taking office, before anything else,
// and whenever the voters change.
func Init(img *image.Image, s Setup) []image.Record {
	d := decide(img)
	cluster := image.ClusterRecord{ID: img.ClusterID(), DefaultMinISR: int32(max(0, s.Settings.MinInsyncReplicas))}
	if cluster.ID == "" {
		cluster.ID = s.ClusterID
		for _, f := range s.Features {
			d.add(&image.FeatureRecord{Name: f.Name, Level: f.Max})
		}
	}
	if cluster.ID != img.ClusterID() || cluster.DefaultMinISR != img.DefaultMinISR() {
		d.add(&cluster)
		for t := range d.img.Topics() {
			d.minISRChanged(img, t)
		}
	}
	if voters := slices.Compact(slices.Sorted(slices.Values(s.Voters))); !slices.Equal(voters, img.Voters()) {
		d.add(&image.VotersRecord{IDs: voters})
	}
	return d.records
}

// Registration is what a broker says about itself at each start.
type Registration struct {
	ID            int32
	ClusterID     string   // from its data directory; empty if that is new
	Incarnation   [16]byte // fresh for each start
	DirectoryID   [16]byte
	PreviousEpoch int64 // from the marker of a clean stop, or -1
	Rack          string
	Endpoints     []image.Endpoint
	PeerAddr      string
	Features      []image.FeatureRange
	Restored      bool `json:",omitempty"` // its logs are from an old copy, and no run has yet brought them up to date
}

// Register admits a run of a broker, fenced, and returns its epoch. A retry gets the same epoch.
// A new run on the same directory replaces the old one at once, as the directory's lock shows that one to be over.
// A run on another directory is refused until the old one is fenced.
func Register(img *image.Image, r Registration) ([]image.Record, int64, error) {
	if err := checkRegistration(img, r); err != nil {
		return nil, -1, err
	}
	old := img.Broker(r.ID)
	if old != nil && old.Incarnation == r.Incarnation {
		return nil, old.Epoch, nil
	}
	// The index alone keeps epochs rising across an unregistration, when the old epoch is forgotten.
	b := image.Broker{
		ID: r.ID, Epoch: int64(img.Index()) + 1, Incarnation: r.Incarnation, DirectoryID: r.DirectoryID, Rack: r.Rack,
		Endpoints: r.Endpoints, PeerAddr: r.PeerAddr, Features: r.Features, Fenced: true,
	}
	if old != nil {
		b.Epoch, b.EmptiedEpoch = max(b.Epoch, old.Epoch+1), old.EmptiedEpoch
	}
	if r.Restored {
		b.EmptiedEpoch = b.Epoch
	}
	d, demote := decide(img), (*change).distrust
	switch {
	case old == nil && !d.assigned(r.ID):
	case old == nil, old.DirectoryID != r.DirectoryID: // after an unregistration, any disk may be a new one
		b.EmptiedEpoch = b.Epoch
		demote = func(c *change, id int32) { c.forget(id) }
	case old.Epoch == r.PreviousEpoch:
		demote = (*change).leave
	}
	d.add(&image.BrokerRecord{Broker: b})
	d.demote(r.ID, demote)
	return d.records, b.Epoch, nil
}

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
	return nil
}

func (d *decision) assigned(id int32) bool { return d.img.Load(id).Replicas > 0 }

// demote applies edit to every partition that counts on the broker.
func (d *decision) demote(id int32, edit func(*change, int32)) {
	for p := range d.partitionsOn(id) {
		if slices.Contains(p.ISR, id) || slices.Contains(p.ELR, id) || slices.Contains(p.LastKnownELR, id) {
			d.update(p, func(c *change) { edit(c, id) })
		}
	}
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

// Fence takes a broker whose lease ran out from all its ISRs and leaderships.
func Fence(img *image.Image, m Member) ([]image.Record, error) {
	return setState(img, m, func(b *image.Broker) { b.Fenced = true })
}

// Unfence lets a broker lead and join ISRs, and elects it where a partition was waiting for it.
// A broker that has begun to stop is left as it is.
func Unfence(img *image.Image, m Member) ([]image.Record, error) {
	return setState(img, m, func(b *image.Broker) { b.Fenced = b.Fenced && b.Stopping })
}

// HandOver takes a stopping broker from all its ISRs and leaderships, for the rest of its epoch.
func HandOver(img *image.Image, m Member) ([]image.Record, error) {
	return setState(img, m, func(b *image.Broker) { b.Stopping = true })
}

func setState(img *image.Image, m Member, edit func(*image.Broker)) ([]image.Record, error) {
	if err := CheckMember(img, m); err != nil {
		return nil, err
	}
	old := img.Broker(m.ID)
	b := *old
	if edit(&b); b.Fenced == old.Fenced && b.Stopping == old.Stopping {
		return nil, nil
	}
	d := decide(img)
	d.add(&image.BrokerRecord{Broker: b})
	if b.Active() {
		d.electWhereLeaderless(m.ID)
		d.demote(m.ID, func(*change, int32) {}) // it may be eligible where a sick broker leads
	} else {
		d.demote(m.ID, (*change).leave)
	}
	return d.records, nil
}

func (d *decision) electWhereLeaderless(id int32) {
	for p := range d.partitionsOn(id) {
		if p.Leader == image.NoLeader {
			d.update(p, func(*change) {})
		}
	}
}

const producerIDBlock = 1000

// AllocateProducerIDs reserves a block of IDs, which may be used once the records are committed.
// A repeat gets another block, so no ID is ever issued twice.
func AllocateProducerIDs(img *image.Image, m Member) (records []image.Record, first, count int64, err error) {
	if err := CheckMember(img, m); err != nil {
		return nil, 0, 0, err
	}
	first = img.NextProducerID()
	return []image.Record{&image.ProducerIDsRecord{Next: first + producerIDBlock}}, first, producerIDBlock, nil
}
