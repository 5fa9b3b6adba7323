package systopic

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
)

func TestEverySpecDescribesAValidTopic(t *testing.T) {
	settings := config.Defaults()
	for _, spec := range specs {
		if !Is(spec.Name) || spec.Partitions(settings) < 1 || spec.ReplicationFactor(settings) != config.Unset {
			t.Errorf("%s is not found, has no partitions or has a fixed replication factor", spec.Name)
		}

		configs := spec.Configs(settings)
		err := settings.ValidateTopic(configs)
		if err != nil || (configs["cleanup.policy"] == "compact") == (spec.Name == AuditLog) {
			t.Errorf("%s has the settings %v: %v", spec.Name, configs, err)
		}
	}
}

func TestOtherNamesAreNotSystemTopics(t *testing.T) {
	for _, name := range []string{"", "orders", "__consumer_offsets2", "__cluster_metadata"} {
		if Is(name) {
			t.Errorf("%q counts as a system topic", name)
		}
	}
}
