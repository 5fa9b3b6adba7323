package adopt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Settings, ACLs and quotas go to the controller's own code as the requests that a client would send. So what is adopted is
// exactly what a running Klamm accepts, and a refusal has the controller's words.

// decide has the controller answer a request, and takes the records that result.
func (c *conversion) decide(req kmsg.Request) (kmsg.Response, error) {
	req.SetVersion(req.MaxVersion())
	records, resp, err := controller.Admin(c.image, config.Defaults(), [16]byte{}, req)
	if err != nil {
		return nil, err
	}
	return resp, c.add(slices.DeleteFunc(records, func(r image.Record) bool {
		_, isReply := r.(*image.ReplyRecord)
		return isReply
	})...)
}

func (c *conversion) addSettings() error {
	// The cluster's defaults come first, since the others are judged against them.
	order := func(a, b kafkadir.Resource) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type))
	}
	for _, resource := range slices.SortedFunc(maps.Keys(c.kafka.Configs), order) {
		if c.isGone(resource) {
			continue
		}
		if err := c.addSettingsOf(resource); err != nil {
			return err
		}
	}
	return nil
}

// markTopics keeps Klamm's defaults from deleting what those in Kafka's server.properties may have kept.
func (c *conversion) markTopics() error {
	settings := config.Defaults().WithDynamic(c.image.ClusterConfigs(), nil)
	var records []image.Record
	for _, t := range controller.SortedTopics(c.image) {
		configs := map[string]string{config.AdoptionMark: settings.RetentionLimits(t.Configs)}
		maps.Copy(configs, t.Configs)
		records = append(records, &image.ConfigsRecord{Kind: image.TopicConfig, Name: t.Name, Configs: configs})
		if settings.KeepsAdoptedRecords(configs) {
			c.plan.UnknownRetention++
		}
	}
	return c.add(records...)
}

// isGone reports whether settings are those of a topic that is left behind, or of a broker that Kafka has unregistered.
func (c *conversion) isGone(resource kafkadir.Resource) bool {
	if resource.Type == kmsg.ConfigResourceTypeTopic {
		return c.image.Topic(resource.Name) == nil
	}
	id, err := strconv.ParseInt(resource.Name, 10, 32)
	return resource.Type == kmsg.ConfigResourceTypeBroker && err == nil && c.image.Broker(int32(id)) == nil
}

// addSettingsOf takes all of a resource's settings, or else as many as it can. One may be valid only beside another, so the
// refused ones are tried again for as long as any is taken.
func (c *conversion) addSettingsOf(resource kafkadir.Resource) error {
	left := slices.Sorted(maps.Keys(c.kafka.Configs[resource]))
	if refusal, err := c.set(resource, left...); err != nil || refusal == "" {
		return err
	}

	refusals := map[string]string{}
	for before := 0; len(left) != before; {
		before = len(left)
		for _, name := range left {
			var err error
			refusals[name], err = c.set(resource, name)
			if err != nil {
				return err
			}
		}
		left = slices.DeleteFunc(left, func(name string) bool { return refusals[name] == "" })
	}
	for _, name := range left {
		c.plan.drop(Settings, name+" of "+describeResource(resource), refusals[name])
	}
	return nil
}

// set adds some of a resource's settings, or returns why the controller refuses them.
func (c *conversion) set(resource kafkadir.Resource, names ...string) (refusal string, err error) {
	edits := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: resource.Type, ResourceName: resource.Name}
	for _, name := range names {
		edits.Configs = append(edits.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{
			Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: new(c.kafka.Configs[resource][name]),
		})
	}
	resp, err := c.decide(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{edits}})
	if err != nil {
		return "", err
	}
	if result := resp.(*kmsg.IncrementalAlterConfigsResponse).Resources[0]; result.ErrorCode != 0 {
		return *result.ErrorMessage, nil
	}
	c.plan.Settings += len(names)
	return "", nil
}

func describeResource(resource kafkadir.Resource) string {
	switch {
	case resource.Type == kmsg.ConfigResourceTypeTopic:
		return "topic " + resource.Name
	case resource.Type == kmsg.ConfigResourceTypeGroupConfig:
		return "group " + resource.Name
	case resource.Type == kmsg.ConfigResourceTypeBroker && resource.Name == "":
		return "the cluster"
	case resource.Type == kmsg.ConfigResourceTypeBroker:
		return "broker " + resource.Name
	}
	return strings.ToLower(resource.Type.String()) + " " + resource.Name
}

// addACLs drops none, since the loss of one that denies would let somebody in.
func (c *conversion) addACLs() error {
	req := &kmsg.CreateACLsRequest{}
	for _, id := range slices.SortedFunc(maps.Keys(c.kafka.ACLs), func(a, b [16]byte) int { return slices.Compare(a[:], b[:]) }) {
		acl := c.kafka.ACLs[id]
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: acl.ResourceType, ResourceName: acl.ResourceName, ResourcePatternType: acl.PatternType,
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	resp, err := c.decide(req)
	if err != nil {
		return err
	}

	for i, result := range resp.(*kmsg.CreateACLsResponse).Results {
		if acl := req.Creations[i]; result.ErrorCode != 0 {
			return fmt.Errorf("the ACL for %.200q on %s %.200q cannot be adopted: %s; delete it in Kafka",
				acl.Principal, acl.ResourceType, acl.ResourceName, *result.ErrorMessage)
		}
	}
	c.plan.ACLs = c.image.ACLCount()
	return nil
}

func (c *conversion) addQuotas() error {
	for _, entity := range slices.Sorted(maps.Keys(c.kafka.Quotas)) {
		quota := c.kafka.Quotas[entity]
		for _, key := range slices.Sorted(maps.Keys(quota.Values)) {
			resp, err := c.decide(&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
				Entity: quota.Entity, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: quota.Values[key]}},
			}}})
			if err != nil {
				return err
			}
			if result := resp.(*kmsg.AlterClientQuotasResponse).Entries[0]; result.ErrorCode != 0 {
				c.plan.drop(Settings, "the quota "+key+" of "+entity, *result.ErrorMessage)
			} else {
				c.plan.Quotas++
			}
		}
	}
	return nil
}
