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

// DeadLetterUser is kept among a group's settings, though it is not one: no client can see or set it. Its value says who last named
// the group's dead-letter topic or turned copies on. It lasts while either setting does, and so never exists below their format level.
const DeadLetterUser = "klamm.deadletterqueue.user"

// Both AlterConfigs and IncrementalAlterConfigs are decided in the latter's terms.
type (
	configEdits = kmsg.IncrementalAlterConfigsRequestResource
	configEdit  = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

// alterConfigs decides AlterConfigs, which replaces all of a resource's settings. That is the same as setting each of them
// on a resource that has none.
func (a admin) alterConfigs(req *kmsg.AlterConfigsRequest) kmsg.Response {
	resources := make([]configEdits, len(req.Resources))
	for i, r := range req.Resources {
		resources[i] = configEdits{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		for _, c := range r.Configs {
			edit := configEdit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value}
			resources[i].Configs = append(resources[i].Configs, edit)
		}
	}

	resp := kmsg.NewPtrAlterConfigsResponse()
	for _, result := range a.editResources(resources, true) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return resp
}

// incrementalAlterConfigs decides IncrementalAlterConfigs (KIP-339), which leaves alone the settings that it does not name.
func (a admin) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	resp.Resources = a.editResources(req.Resources, false)
	return resp
}

// editResources changes each resource on its own, and then updates the partitions whose MinISR has changed.
func (a admin) editResources(resources []configEdits, replace bool) []kmsg.IncrementalAlterConfigsResponseResource {
	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}

	key := func(r configEdits) resource { return resource{r.ResourceType, r.ResourceName} }
	duplicate := duplicateKeys(resources, key)
	before := a.img
	results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(resources))
	for i, r := range resources {
		err := protocol.Errorf(kerr.InvalidRequest, "the request names this resource more than once")
		if !duplicate[key(r)] {
			err = a.editResource(r, replace)
		}
		results[i].ResourceType, results[i].ResourceName = r.ResourceType, r.ResourceName
		results[i].ErrorCode, results[i].ErrorMessage = Outcome(err)
	}

	since := before
	if before.ClusterConfigs()[image.MinISRConfig] != a.img.ClusterConfigs()[image.MinISRConfig] {
		// The cluster's default bears on every topic, and against an empty image every topic counts as changed.
		since = image.Empty()
	}

	for _, t := range a.img.ChangedTopics(since) {
		a.handleMinISRChange(before, t)
	}
	return results
}

// editResource applies all the edits to one resource, or none. With replace, it starts from no settings.
func (a admin) editResource(r configEdits, replace bool) error {
	duplicate := duplicateKeys(r.Configs, func(c configEdit) string { return c.Name })
	for _, c := range r.Configs {
		if c.Name == config.AdoptionMark {
			return errAdoptionMark()
		}
		if duplicate[c.Name] {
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

	if kind == image.TopicConfig {
		if config.IsAdopted(old) {
			configs[config.AdoptionMark] = old[config.AdoptionMark]
		}
		if err := checkMirroredSettings(a.img.Topic(name), configs); err != nil {
			return err
		}
	}

	user := ""
	if kind == image.GroupConfig {
		user = configs[DeadLetterUser]
		delete(configs, DeadLetterUser)
	}
	if err := a.checkConfigs(kind, name, configs); err != nil {
		return err
	}
	if topic, copies := config.DeadLettersOf(configs); user != "" && (topic != "" || copies) {
		configs[DeadLetterUser] = user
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

func applyEdit(configs map[string]string, kind kmsg.ConfigResourceType, edit configEdit) error {
	switch edit.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		configs[edit.Name] = *edit.Value
	case kmsg.IncrementalAlterConfigOpDelete:
		delete(configs, edit.Name)
	case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
		return applyListEdit(configs, kind, edit)
	default:
		return protocol.Errorf(kerr.InvalidRequest, "unknown operation %d on setting %q", edit.Op, edit.Name)
	}
	return nil
}

// applyListEdit appends to a list or subtracts from it. A list that is not set starts from its default.
func applyListEdit(configs map[string]string, kind kmsg.ConfigResourceType, edit configEdit) error {
	if !config.IsList(kind, edit.Name) {
		return protocol.Errorf(kerr.InvalidConfig, "setting %q is not a list", edit.Name)
	}
	if len(*edit.Value) > math.MaxInt16 {
		return valueTooLong(edit.Name)
	}

	current, set := configs[edit.Name]
	if !set {
		current = config.Default(kind, edit.Name)
	}

	items, given := splitList(current), splitList(*edit.Value)
	if edit.Op == kmsg.IncrementalAlterConfigOpAppend {
		items = firstOfEachKey(append(items, given...), func(item string) string { return item })
	} else {
		// Both lists may have thousands of items, so a linear search for each would hold up the controller.
		slices.Sort(given)
		items = slices.DeleteFunc(items, func(item string) bool {
			_, found := slices.BinarySearch(given, item)
			return found
		})
	}
	configs[edit.Name] = strings.Join(items, ",")
	return nil
}

func splitList(value string) []string {
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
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

	// A setting that an earlier release would refuse must wait until the cluster can no longer roll back to it.
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		err := a.img.FormatLevel().Require(config.FormatItem(kmsg.ConfigResourceType(kind), key, configs[key]), strconv.Quote(key))
		if err != nil {
			return protocol.Errorf(code, "%v", err)
		}
	}

	// The ELR is safe only if a leader and the controller use the same MinISR (KIP-966).
	_, setsMinISR := configs[image.MinISRConfig]
	if setsMinISR && kind == image.BrokerConfig && name != "" {
		return protocol.Errorf(kerr.InvalidConfig,
			"%s must be the same on all brokers: set it for the cluster or for a topic", image.MinISRConfig)
	}
	if kind == image.BrokerConfig {
		return checkBrokerScope(name, configs)
	}
	if kind == image.TopicConfig {
		return a.checkTopicConfigs(name, configs)
	}
	if kind == image.GroupConfig {
		return a.checkDeadLetterTopic(name, configs)
	}
	return nil
}

// checkDeadLetterTopic refuses to give a group a dead-letter topic that would never get a letter. What the operator can still
// mend, such as a topic that is missing, is checked when a letter is written, as in Kafka.
func (a admin) checkDeadLetterTopic(group string, configs map[string]string) error {
	topic, _ := config.DeadLettersOf(configs)
	current, _ := config.DeadLettersOf(a.img.GroupConfigs(group))
	if topic == "" || topic == current {
		return nil
	}
	if err := CheckTopicName(topic); err != nil {
		return protocol.Errorf(kerr.InvalidConfig, "%s: %v", config.DeadLetterTopic, err)
	}
	if level := a.img.Feature(image.ShareVersion); level < image.ShareDeadLetters {
		return protocol.Errorf(kerr.InvalidConfig, "%s needs %s %d, and the cluster is at %d; raise it with klamm cluster upgrade",
			config.DeadLetterTopic, image.ShareVersion, image.ShareDeadLetters, level)
	}
	return nil
}

// checkBrokerScope refuses a setting where it would have no effect. The broker named "" holds the cluster's settings.
func checkBrokerScope(broker string, configs map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		if broker == "" && key == image.CordonConfig {
			return invalidRequest("%s must be set for one broker, and not for the cluster", key)
		}
		if broker != "" && strings.HasPrefix(key, "auto.balance.") {
			return invalidRequest("%s must be set for the cluster, and not for one broker", key)
		}
	}
	return nil
}

// checkTopicConfigs applies the rules that depend on which topic it is, and on the settings that it has now.
func (a admin) checkTopicConfigs(topic string, configs map[string]string) error {
	compacted := slices.Equal(splitList(configs["cleanup.policy"]), []string{"compact"})
	if spec, _ := systopic.Lookup(topic); spec.CheckConfigs != nil {
		if err := spec.CheckConfigs(a.settings, a.img.Configs(image.TopicConfig, topic), configs); err != nil {
			return protocol.Errorf(kerr.InvalidConfig, "%v", err)
		}
	} else if systopic.Is(topic) && !compacted {
		return protocol.Errorf(kerr.InvalidConfig, "%s must keep cleanup.policy=compact, or retention would delete live state", topic)
	}

	if existing := a.img.Topic(topic); config.IsSchemaStore(configs) && existing != nil && len(existing.Partitions) > 1 {
		return protocol.Errorf(kerr.InvalidConfig, "%s needs a topic of one partition", config.SchemaStore)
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
