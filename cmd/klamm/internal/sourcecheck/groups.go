package sourcecheck

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
)

const groupsPerRequest = 100

// checkGroupSettings also reports subscriptions to client metrics, since the same request lists them.
func (c *checker) checkGroupSettings(ctx context.Context) {
	var groups []string
	if _, lists := c.versions[kmsg.ListConfigResources]; lists {
		c.withTimeout(ctx, func(ctx context.Context) { groups = c.listConfigResources(ctx) })
	}
	// Groups have settings from Kafka 4.0 on, as has version 1 of their heartbeat. Only 4.1 can list the groups that have any.
	if c.versions[kmsg.ListConfigResources] == 0 && c.versions[kmsg.ConsumerGroupHeartbeat] > 0 {
		groups = c.groups
	}
	for names := range slices.Chunk(groups, groupsPerRequest) {
		c.describe(ctx, kmsg.ConfigResourceTypeGroupConfig, names, c.checkSettingsOfGroup)
	}
}

// listConfigResources returns the groups that have settings, which need not exist yet.
func (c *checker) listConfigResources(ctx context.Context) (groups []string) {
	req := kmsg.NewPtrListConfigResourcesRequest()
	req.ResourceTypes = []int8{int8(kmsg.ConfigResourceTypeGroupConfig), int8(kmsg.ConfigResourceTypeClientMetrics)}
	resp, err := req.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if c.failed(kindSetting, "the settings of groups", err) {
		return nil
	}
	for _, resource := range resp.ConfigResources {
		if kmsg.ConfigResourceType(resource.Type) == kmsg.ConfigResourceTypeGroupConfig {
			groups = append(groups, resource.Name)
		} else {
			c.add(Lost, kindSetting, "client metrics "+resource.Name, "Klamm has no subscriptions to client metrics")
		}
	}
	return groups
}

func (c *checker) checkSettingsOfGroup(group string, entries []config.Entry) {
	values := map[string]string{}
	for _, entry := range entries {
		switch {
		case entry.Source != kmsg.ConfigSourceGroupConfig:
		case entry.Value == nil:
			c.add(Unknown, kindSetting, entry.Name+" of group "+group, "the source hides its value")
		default:
			values[entry.Name] = *entry.Value
		}
	}

	refusals := refusalsOf(values, config.Defaults().ValidateGroup)
	for key := range values {
		if name := key + " of group " + group; refusals[key] != nil {
			c.add(Lost, kindSetting, name, "%v", refusals[key])
		} else {
			c.add(Note, kindSetting, name, "a mirror copies no group's setting, so set it by hand; klamm adopt keeps it")
		}
	}
}
