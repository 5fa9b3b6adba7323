package api

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// listConfigResources serves ListConfigResources (KIP-1142). v0 lists only subscriptions to client metrics. Klamm has none
// of those.
func (h *Handlers) listConfigResources(_ context.Context, _ *server.Request, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListConfigResourcesResponse)
	for _, resourceType := range req.ResourceTypes {
		if !isConfigResourceType(kmsg.ConfigResourceType(resourceType)) {
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return resp
		}
	}
	if req.Version == 0 {
		return resp
	}

	addIfWanted := func(resourceType kmsg.ConfigResourceType, name string) {
		resource := kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(resourceType)}
		if len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, resource.Type) {
			resp.ConfigResources = append(resp.ConfigResources, resource)
		}
	}
	img := h.Images.Current()
	for _, name := range img.ConfiguredGroups() {
		addIfWanted(kmsg.ConfigResourceTypeGroupConfig, name)
	}
	for _, broker := range img.Brokers() {
		addIfWanted(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(broker.ID)))
		addIfWanted(kmsg.ConfigResourceTypeBrokerLogger, strconv.Itoa(int(broker.ID)))
	}
	for _, topic := range controller.SortedTopics(img) {
		addIfWanted(kmsg.ConfigResourceTypeTopic, topic.Name)
	}
	return resp
}

// guardListConfigResources requires DescribeConfigs on the cluster.
func (c caller) guardListConfigResources(*kmsg.ListConfigResourcesRequest) verdict {
	if err := c.checkCluster(auth.DescribeConfigs); err != nil {
		return refuse(&kmsg.ListConfigResourcesResponse{ErrorCode: protocol.Code(err)})
	}
	return allow()
}
