package sourcecheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
)

// topicsPerRequest keeps a reply, which has every setting of each topic, to about a megabyte.
const topicsPerRequest = 500

func brokerName(id int32) string { return fmt.Sprint("broker ", id) }

// describe calls check with the settings of each of the resources that the source describes.
func (c *checker) describe(ctx context.Context, kind kmsg.ConfigResourceType, names []string, check func(string, []config.Entry)) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name})
	}
	resp, err := req.RequestWith(ctx, c.client)

	described := map[string]kmsg.DescribeConfigsResponseResource{}
	if resp != nil {
		for _, resource := range resp.Resources {
			described[resource.ResourceName] = resource
		}
	}
	noun := map[kmsg.ConfigResourceType]string{
		kmsg.ConfigResourceTypeTopic: "topic", kmsg.ConfigResourceTypeBroker: "broker", kmsg.ConfigResourceTypeGroupConfig: "group",
	}[kind]
	for _, name := range names {
		resource, found := described[name]
		cause := kerr.ErrorForCode(resource.ErrorCode)
		if !found {
			cause = cmp.Or(err, errors.New("the source did not describe it"))
		}
		if !c.failed(kindSetting, "the settings of "+noun+" "+name, cause) {
			check(name, resource.Configs)
		}
	}
}

func (c *checker) checkBrokerSettings(ctx context.Context) {
	for _, id := range c.brokers {
		c.describe(ctx, kmsg.ConfigResourceTypeBroker, []string{strconv.Itoa(int(id))}, func(_ string, entries []config.Entry) {
			for _, entry := range entries {
				c.checkBrokerSetting(entry)
			}
		})
	}
}

// checkBrokerSetting passes over Kafka's defaults, and over what Klamm can be given in its own server.properties.
func (c *checker) checkBrokerSetting(entry config.Entry) {
	isLive := entry.Source == kmsg.ConfigSourceDynamicBrokerConfig || entry.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig
	if !isLive && entry.Source != kmsg.ConfigSourceStaticBrokerConfig {
		return
	}

	name := entry.Name + " of a broker"
	known, err := config.CheckStatic(entry.Name, entry.Value)
	switch {
	case entry.Name == "delegation.token.secret.key" || entry.Name == "delegation.token.master.key":
		c.add(Lost, kindFeature, "delegation tokens", "Klamm has none, so their holders need another login")
	case errors.Is(err, config.ErrValueHidden):
		c.add(Unknown, kindSetting, name, "the source hides its value, and Klamm refuses some")
	case err != nil:
		c.add(Lost, kindSetting, name, "%v", err)
	case !known:
		c.add(Note, kindSetting, name, "Klamm does not know it, and ignores it")
	case !isLive:
	case entry.Value == nil || config.Defaults().ValidateBroker(map[string]string{entry.Name: *entry.Value}) != nil:
		c.add(Note, kindSetting, name, "it was set while Kafka ran, and Klamm must be given it at its start")
	default:
		c.add(Note, kindSetting, name, "a mirror copies no broker's setting, so set it by hand; klamm adopt keeps it")
	}
}

func (c *checker) checkTopicSettings(ctx context.Context) {
	for topics := range slices.Chunk(c.topics, topicsPerRequest) {
		var names []string
		for _, t := range topics {
			names = append(names, t.Topic)
		}
		c.describe(ctx, kmsg.ConfigResourceTypeTopic, names, c.checkSettingsOfTopic)
	}
}

// checkSettingsOfTopic judges the topic's own settings, and those inherited ones that a mirror would copy.
func (c *checker) checkSettingsOfTopic(topic string, entries []config.Entry) {
	copied := config.MirroredSettings()
	values := map[string]string{}
	for _, entry := range entries {
		inherited := entry.Source != kmsg.ConfigSourceDynamicTopicConfig
		switch {
		case inherited && !slices.Contains(copied, entry.Name):
		case entry.Value == nil:
			c.add(Unknown, kindSetting, entry.Name+" of topic "+topic, "the source hides its value")
		default:
			values[entry.Name] = *entry.Value
		}
	}

	refusals := refusalsOf(values, config.Defaults().ValidateTopic)
	for key, value := range values {
		switch name := key + " of topic " + topic; {
		case key == "remote.storage.enable" && value == "true":
			c.add(Note, kindSetting, name, "a mirror copies the tiered records, but not this setting; klamm adopt refuses the topic")
		case refusals[key] != nil:
			c.add(Lost, kindSetting, name, "%v", refusals[key])
		case !slices.Contains(copied, key):
			c.add(Note, kindSetting, name, "a mirror does not copy it, so set it by hand; klamm adopt keeps it")
		}
	}
}

// refusalsOf judges each setting alone only if the whole is refused, since some are valid only beside others.
func refusalsOf(values map[string]string, validate func(map[string]string) error) map[string]error {
	if validate(values) == nil {
		return nil
	}
	refusals := map[string]error{}
	for key, value := range values {
		refusals[key] = validate(map[string]string{key: value})
	}
	return refusals
}
