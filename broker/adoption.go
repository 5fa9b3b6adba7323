package broker

import (
	"errors"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// checkAdopted looks at what a cluster that came from Kafka lacks without Kafka's server.properties. It runs before any port serves.
func (b *Broker) checkAdopted(img *image.Image) error {
	settings := b.static.WithDynamic(img.ClusterConfigs(), img.BrokerConfigs(b.static.NodeID))
	adopted, kept := false, 0
	for t := range img.Topics() {
		adopted = adopted || config.IsAdopted(t.Configs)
		if settings.KeepsAdoptedRecords(t.Configs) {
			kept++
		}
	}

	if adopted && img.ACLCount() > 0 && !b.static.IsSet("authorizer.class.name") {
		return errors.New("this cluster was adopted from Kafka and has ACLs, which nothing would enforce; start it with Kafka's " +
			"settings (--config server.properties), or open it to everybody with --set authorizer.class.name=" + config.NoAuthorizer)
	}
	if kept > 0 {
		b.log.Warn().Int("topics", kept).Msg("topics that were adopted from Kafka keep all their records, because Kafka's retention " +
			"is unknown; start with its log.retention.hours (168 by default), and its log.cleanup.policy if it had one")
	}
	return nil
}
