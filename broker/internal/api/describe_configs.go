package api

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxConfigEntries bounds a reply, since a few bytes of request ask for hundreds of entries.
	maxConfigEntries = 500_000
	// groupEntryWeight makes a group's entries count for more, because any name will do to ask for them.
	groupEntryWeight = 10
)

// describeConfigs serves DescribeConfigs (KIP-133) for topics, groups, this broker, its loggers and the cluster's defaults.
func (h *Handlers) describeConfigs(_ context.Context, _ *server.Request, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
	for _, resource := range req.Resources {
		if !isConfigResourceType(resource.ResourceType) {
			err := protocol.Errorf(kerr.InvalidRequest, "the request has the unknown resource type %d", resource.ResourceType)
			resp.Resources = failAll(req.Resources, err, failDescribeResource)
			return resp
		}
	}

	img := h.Images.Current()
	errTooMany := protocol.Errorf(kerr.InvalidRequest, "the request covers too many settings; ask for fewer resources at once")
	room := maxConfigEntries
	for _, resource := range req.Resources {
		if room <= 0 {
			resp.Resources = append(resp.Resources, failDescribeResource(resource, errTooMany))
			continue
		}
		entries, err := h.configEntries(img, resource.ResourceType, resource.ResourceName)
		if err != nil {
			resp.Resources = append(resp.Resources, failDescribeResource(resource, err))
			continue
		}

		resp.Resources = append(resp.Resources, describeResource(req, resource, entries))
		if resource.ResourceType == kmsg.ConfigResourceTypeGroupConfig {
			room -= groupEntryWeight * len(entries)
		} else {
			room -= len(entries)
		}
	}
	return resp
}

// isConfigResourceType reports whether Kafka knows the type. Klamm has no resources of the last.
func isConfigResourceType(resourceType kmsg.ConfigResourceType) bool {
	switch resourceType {
	case kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeGroupConfig,
		kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		return true
	}
	return false
}

// configEntries returns all the settings of a resource.
func (h *Handlers) configEntries(img *image.Image, resourceType kmsg.ConfigResourceType, name string) ([]config.Entry, error) {
	switch resourceType {
	case kmsg.ConfigResourceTypeTopic:
		topic := img.Topic(name)
		if topic == nil {
			return nil, kerr.ErrorForCode(missingTopicCode(name))
		}
		return h.topicConfigEntries(img, topic), nil

	case kmsg.ConfigResourceTypeBroker:
		if name == "" {
			return h.Config().DescribeCluster(), nil
		}
		id, err := strconv.Atoi(name)
		if err != nil || id != int(h.NodeID) {
			return nil, protocol.Errorf(kerr.InvalidRequest, "this is broker %d; it cannot describe broker %q", h.NodeID, name)
		}
		return h.Config().DescribeBroker(len(img.Members())), nil

	case kmsg.ConfigResourceTypeBrokerLogger:
		return h.loggerEntries(), h.checkLoggerResource(name)

	case kmsg.ConfigResourceTypeGroupConfig:
		if name == "" {
			return nil, protocol.Errorf(kerr.InvalidRequest, "the group needs a name")
		}
		return h.Config().DescribeGroup(img.GroupConfigs(name)), nil
	}
	return nil, protocol.Errorf(kerr.InvalidRequest, "resources of type %d have no settings here", resourceType)
}

// topicConfigEntries shows the min.insync.replicas in effect where none is set, since that default follows the number of replicas.
func (h *Handlers) topicConfigEntries(img *image.Image, topic *image.Topic) []config.Entry {
	minISR := img.ConfiguredMinISR(topic)
	if minISR == 0 {
		minISR = img.MinISR(topic, topic.Partitions[0])
	}
	return h.Config().DescribeTopic(topic.Configs, minISR)
}

// describeResource keeps the entries, and the parts of each, that the request asks for.
func describeResource(
	req *kmsg.DescribeConfigsRequest, asked kmsg.DescribeConfigsRequestResource, entries []config.Entry,
) kmsg.DescribeConfigsResponseResource {
	// Kafka's message is never null here.
	result := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
	result.ErrorMessage = new("")

	for _, entry := range entries {
		if len(asked.ConfigNames) > 0 && !slices.Contains(asked.ConfigNames, entry.Name) {
			continue
		}
		if !req.IncludeSynonyms {
			entry.ConfigSynonyms = nil
		}
		// Kafka's loggers have an empty text, and never null.
		if !req.IncludeDocumentation && asked.ResourceType != kmsg.ConfigResourceTypeBrokerLogger {
			entry.Documentation = nil
		}
		result.Configs = append(result.Configs, entry)
	}
	return result
}

// guardDescribeConfigs requires DescribeConfigs on each resource.
func (c caller) guardDescribeConfigs(req *kmsg.DescribeConfigsRequest) verdict {
	check := func(resource kmsg.DescribeConfigsRequestResource) error {
		return c.checkConfigResource(auth.DescribeConfigs, resource.ResourceType, resource.ResourceName)
	}
	refused := removeDenied(&req.Resources, check, failDescribeResource)
	return amend(func(resp *kmsg.DescribeConfigsResponse) { resp.Resources = append(resp.Resources, refused...) })
}

func failDescribeResource(asked kmsg.DescribeConfigsRequestResource, err error) kmsg.DescribeConfigsResponseResource {
	result := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return result
}
