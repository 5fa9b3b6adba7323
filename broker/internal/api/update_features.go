package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// updateFeatures serves UpdateFeatures (KIP-584), which sets the cluster's level of a feature.
func (h *Handlers) updateFeatures(ctx context.Context, _ *server.Request, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	return forwardOrFail(ctx, h, req, failUpdateFeatures)
}

// guardUpdateFeatures requires Alter on the cluster.
func (c caller) guardUpdateFeatures(req *kmsg.UpdateFeaturesRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failUpdateFeatures)
}

func failUpdateFeatures(req *kmsg.UpdateFeaturesRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.UpdateFeaturesResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}

func logUpdateFeatures(changes changeLog, req *kmsg.UpdateFeaturesRequest, resp *kmsg.UpdateFeaturesResponse) {
	if req.ValidateOnly {
		return
	}
	results := indexBy(resp.Results, func(result kmsg.UpdateFeaturesResponseResult) string { return result.Feature })
	for _, update := range req.FeatureUpdates {
		changes.entry(resp.ErrorCode, results[update.Feature].ErrorCode).Str("feature", update.Feature).
			Int16("feature_level", update.MaxVersionLevel).Msg("set a feature's level")
	}
}
