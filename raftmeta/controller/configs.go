package controller

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type (
	configEdits = kmsg.IncrementalAlterConfigsRequestResource
	configEdit  = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

// alterConfigs replaces each resource's settings, which is to set them starting from none.
func (a admin) alterConfigs(req *kmsg.AlterConfigsRequest) kmsg.Response {
	resources := make([]configEdits, len(req.Resources))
	for i, r := range req.Resources {
		resources[i] = configEdits{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		for _, c := range r.Configs {
			resources[i].Configs = append(resources[i].Configs, configEdit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for _, result := range a.editResources(resources, true) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return resp
}

func (a admin) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	resp.Resources = a.editResources(req.Resources, false)
	return resp
}

func (a admin) editResources(resources []configEdits, replace bool) []kmsg.IncrementalAlterConfigsResponseResource {
	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}
	key := func(r configEdits) resource { return resource{r.ResourceType, r.ResourceName} }
	twice := repeated(resources, key)
	before := a.img
	results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(resources))
	for i, r := range resources {
		err := protocol.Errorf(kerr.InvalidRequest, "the request names this resource more than once")
		if !twice[key(r)] {
			err = a.editResource(r, replace)
		}
		results[i].ResourceType, results[i].ResourceName = r.ResourceType, r.ResourceName
		results[i].ErrorCode, results[i].ErrorMessage = Outcome(err)
	}
	since := before
	if before.ClusterConfigs()[image.MinISRConfig] != a.img.ClusterConfigs()[image.MinISRConfig] {
		since = image.Empty() // the cluster's default bears on every topic
	}
	for _, t := range a.img.ChangedTopics(since) {
		a.minISRChanged(before, t)
	}
	return results
}

func (a admin) editResource(r configEdits, replace bool) error {
	twice := repeated(r.Configs, func(c configEdit) string { return c.Name })
	for _, c := range r.Configs {
		if twice[c.Name] {
			return protocol.Errorf(kerr.InvalidRequest, "setting %q is given more than once", c.Name)
		}
		if c.Value == nil && c.Op != kmsg.IncrementalAlterConfigOpDelete {
			return protocol.Errorf(kerr.InvalidRequest, "setting %q has a null value", c.Name)
		}
	}
	kind := image.ConfigKind(r.ResourceType)
	name, err := a.resourceName(kind, r.ResourceName)
	if err != nil {
		return err
	}
	old, configs := a.img.Configs(kind, name), map[string]string{}
	if !replace {
		maps.Copy(configs, old)
	}
	for _, c := range r.Configs {
		if err := applyEdit(configs, r.ResourceType, c); err != nil {
			return err
		}
	}
	if err := a.checkConfigs(kind, name, configs); err != nil {
		return err
	}
	if kind == image.TopicConfig && a.img.Topic(name) == nil {
		return unknownTopic(name)
	}
	if !maps.Equal(old, configs) {
		a.add(&image.ConfigsRecord{Kind: kind, Name: name, Configs: configs})
	}
	return nil
}

// resourceName checks a resource's name and returns the form that the image knows it by.
func (a admin) resourceName(kind image.ConfigKind, name string) (string, error) {
	switch {
	case kind != image.TopicConfig && kind != image.BrokerConfig && kind != image.GroupConfig:
		return "", protocol.Errorf(kerr.InvalidRequest, "resources of type %d have no settings here", kind)
	case name == "" && kind != image.BrokerConfig:
		return "", protocol.Errorf(kerr.InvalidRequest, "the resource needs a name")
	case kind == image.TopicConfig:
		return name, CheckTopicName(name)
	case kind == image.GroupConfig || name == "":
		return name, nil
	}
	id, err := strconv.ParseInt(name, 10, 32)
	if err != nil || a.img.Broker(int32(id)) == nil {
		return "", protocol.Errorf(kerr.InvalidRequest, "%q is not the ID of a registered broker", name)
	}
	return strconv.FormatInt(id, 10), nil
}

func applyEdit(configs map[string]string, kind kmsg.ConfigResourceType, c configEdit) error {
	switch c.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		configs[c.Name] = *c.Value
	case kmsg.IncrementalAlterConfigOpDelete:
		delete(configs, c.Name)
	case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
		if !config.IsList(kind, c.Name) {
			return protocol.Errorf(kerr.InvalidConfig, "setting %q is not a list", c.Name)
		}
		if len(*c.Value) > math.MaxInt16 {
			return valueTooLong(c.Name)
		}
		current, ok := configs[c.Name]
		if !ok {
			current = config.Default(kind, c.Name)
		}
		items, given := splitList(current), splitList(*c.Value)
		if c.Op == kmsg.IncrementalAlterConfigOpAppend {
			items = firsts(append(items, given...), func(s string) string { return s })
		} else {
			slices.Sort(given)
			items = slices.DeleteFunc(items, func(s string) bool {
				_, found := slices.BinarySearch(given, s)
				return found
			})
		}
		configs[c.Name] = strings.Join(items, ",")
	default:
		return protocol.Errorf(kerr.InvalidRequest, "unknown operation %d on setting %q", c.Op, c.Name)
	}
	return nil
}

func splitList(value string) []string {
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func valueTooLong(name string) error {
	return protocol.Errorf(kerr.InvalidConfig, "the value of %q is longer than %d bytes", name, math.MaxInt16)
}

// checkConfigs judges the whole set of settings that a resource would have.
func (a admin) checkConfigs(kind image.ConfigKind, name string, configs map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		if len(configs[key]) > math.MaxInt16 {
			return valueTooLong(key)
		}
	}
	code, validate := kerr.InvalidConfig, a.settings.ValidateTopic
	switch kind {
	case image.GroupConfig:
		validate = a.settings.ValidateGroup
	case image.BrokerConfig:
		code, validate = kerr.InvalidRequest, a.settings.ValidateBroker
	}
	if err := validate(configs); err != nil {
		return protocol.Errorf(code, "%v", err)
	}
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		err := a.img.FormatLevel().Require(config.FormatItem(kmsg.ConfigResourceType(kind), key, configs[key]), strconv.Quote(key))
		if err != nil {
			return protocol.Errorf(code, "%v", err)
		}
	}
	if _, set := configs[image.MinISRConfig]; set && kind == image.BrokerConfig && name != "" {
		return protocol.Errorf(kerr.InvalidConfig, "%s must be the same on all brokers: set it for the cluster or for a topic", image.MinISRConfig)
	}
	if kind == image.TopicConfig {
		return a.checkTopicConfigs(name, configs)
	}
	return nil
}

// checkTopicConfigs applies the rules that depend on which topic it is, and on the settings that it has now.
func (a admin) checkTopicConfigs(topic string, configs map[string]string) error {
	compacted := slices.Equal(splitList(configs["cleanup.policy"]), []string{"compact"})
	if systopic.Is(topic) && !compacted {
		return protocol.Errorf(kerr.InvalidConfig, "%s must keep cleanup.policy=compact, or retention would delete live state", topic)
	}

	err := a.settings.ValidateTopicChange(config.TopicChange{
		Topic:      topic,
		Before:     a.img.Configs(image.TopicConfig, topic),
		After:      configs,
		Level:      a.img.FormatLevel(),
		IsInternal: func(other string) bool { return systopic.Is(other) || other == MetadataTopic },
		CheckName:  CheckTopicName,
	})
	if err != nil {
		return protocol.Errorf(kerr.InvalidConfig, "%v", err)
	}
	return nil
}
