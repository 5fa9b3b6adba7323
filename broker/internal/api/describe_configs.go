package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxConfigEntries bounds a reply, since a few bytes of request ask for hundreds of entries.
// A group's count tenfold, because any name will do to ask for them.
const (
	maxConfigEntries = 500_000
	groupEntryWeight = 10
)

// describeConfigs serves v1-4.
func (h *Handlers) describeConfigs(_ context.Context, _ *server.Request, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	img := h.Images.Current()
	resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
	refusal := protocol.Errorf(kerr.InvalidRequest, "the request covers too many settings; ask for fewer resources at once")
	room := maxConfigEntries
	for _, r := range req.Resources {
		if !isResourceType(r.ResourceType) {
			refusal, room = protocol.Errorf(kerr.InvalidRequest, "the request has the unknown resource type %d", r.ResourceType), 0
			break
		}
	}
	for _, r := range req.Resources {
		var entries []config.Entry
		err := refusal
		if room > 0 {
			entries, err = h.configEntries(img, r.ResourceType, r.ResourceName)
			if room -= len(entries); r.ResourceType == kmsg.ConfigResourceTypeGroupConfig {
				room -= (groupEntryWeight - 1) * len(entries)
			}
		}
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
		result.ErrorMessage = cmp.Or(result.ErrorMessage, new(string)) // Kafka's is never null here
		for _, e := range entries {
			if len(r.ConfigNames) > 0 && !slices.Contains(r.ConfigNames, e.Name) {
				continue
			}
			if !req.IncludeSynonyms {
				e.ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				e.Documentation = nil
			}
			result.Configs = append(result.Configs, e)
		}
		resp.Resources = append(resp.Resources, result)
	}
	return resp
}

func isResourceType(kind kmsg.ConfigResourceType) bool {
	switch kind {
	case kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeGroupConfig,
		kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		return true
	}
	return false
}

func (h *Handlers) configEntries(img *image.Image, kind kmsg.ConfigResourceType, name string) ([]config.Entry, error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		if t := img.Topic(name); t != nil {
			return h.topicConfigEntries(img, t), nil
		}
		return nil, kerr.ErrorForCode(missingTopicCode(name))
	case kmsg.ConfigResourceTypeBroker:
		if name == "" {
			return h.Config().DescribeCluster(), nil
		}
		if id, err := strconv.Atoi(name); err != nil || id != int(h.NodeID) {
			return nil, protocol.Errorf(kerr.InvalidRequest, "this is broker %d; it cannot describe broker %q", h.NodeID, name)
		}
		return h.Config().DescribeBroker(len(img.Members())), nil
	case kmsg.ConfigResourceTypeGroupConfig:
		if name == "" {
			return nil, protocol.Errorf(kerr.InvalidRequest, "the group needs a name")
		}
		return h.Config().DescribeGroup(img.GroupConfigs(name)), nil
	}
	return nil, protocol.Errorf(kerr.InvalidRequest, "resources of type %d have no settings here", kind)
}

func (h *Handlers) topicConfigEntries(img *image.Image, t *image.Topic) []config.Entry {
	minISR := img.ConfiguredMinISR(t)
	if minISR == 0 {
		minISR = img.MinISR(t, t.Partitions[0])
	}
	return h.Config().DescribeTopic(t.Configs, minISR)
}
