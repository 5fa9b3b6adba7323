package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// AwaitedBroker returns the registration that stands for one of Kafka's brokers until its adopted successor first starts. It has
// the epoch 0, which no run has, and the digest of the adopted metadata in place of a directory's ID, which is not known yet.
func AwaitedBroker(id int32, rack string, digest [16]byte) *image.BrokerRecord {
	return &image.BrokerRecord{Broker: image.Broker{
		ID: id, Rack: rack, DirectoryID: digest, Fenced: true, Features: image.SupportedFeatures(),
	}}
}

// succeedsKafka reports whether a registration is the first of an adopted broker, whose logs are then those that Kafka's broker had.
func succeedsKafka(old *image.Broker, r Registration) bool {
	return r.Adoption != [16]byte{} && old != nil && old.Epoch == 0
}

// checkAdoption refuses a broker that was adopted with other metadata than its cluster. It may have left logs behind that the
// cluster counts on.
func checkAdoption(img *image.Image, r Registration) error {
	if old := img.Broker(r.ID); succeedsKafka(old, r) && old.DirectoryID != r.Adoption {
		return protocol.Errorf(kerr.InconsistentClusterID, "node %d was adopted with the metadata digest %x, but its cluster with %x; "+
			"run klamm adopt for it again, with the same --metadata and --skip as the others", r.ID, r.Adoption, old.DirectoryID)
	}
	return nil
}

// errAdoptionMark is the answer to a client that names config.AdoptionMark, which only klamm adopt may write.
func errAdoptionMark() error {
	return protocol.Errorf(kerr.InvalidConfig, "unknown setting %q", config.AdoptionMark)
}
