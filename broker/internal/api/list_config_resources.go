package api

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// listConfigResources serves v0-1. v0 lists only client metrics subscriptions. There are none of those here,
// and no broker loggers.
func (h *Handlers) listConfigResources(_ context.Context, _ *server.Request, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListConfigResourcesResponse)
	for _, kind := range req.ResourceTypes {
		if !isResourceType(kmsg.ConfigResourceType(kind)) {
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return resp
		}
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		if req.Version > 0 && (len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind))) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	img := h.Images.Current()
	for _, name := range img.ConfiguredGroups() {
		add(kmsg.ConfigResourceTypeGroupConfig, name)
	}
	for _, b := range img.Brokers() {
		add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(b.ID)))
	}
	for _, t := range controller.SortedTopics(img) {
		add(kmsg.ConfigResourceTypeTopic, t.Name)
	}
	return resp
}
