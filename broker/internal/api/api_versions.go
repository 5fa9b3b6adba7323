package api

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// apiVersions serves ApiVersions. v3 adds the client's software (KIP-511) and the features (KIP-584), v4 features that can
// be off, and v5 the broker that the client meant to reach. The server itself answers a version above these.
func (h *Handlers) apiVersions(_ context.Context, r *server.Request, req *kmsg.ApiVersionsRequest) server.Reply {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.Version = req.Version
	img := h.Images.Current()
	if err := h.validateApiVersions(req, img); err != nil {
		resp.ErrorCode = protocol.Code(err)
		return server.Reply{Response: resp}
	}

	if req.Version >= 3 {
		r.Meter.SetLibrary(req.ClientSoftwareName, req.ClientSoftwareVersion)
	}
	resp.ApiKeys = h.advertisedTo(req.ClientSoftwareName)
	for _, feature := range image.SupportedFeatures() {
		// Java clients from before v4 cannot read a minimum of 0.
		if feature.Min > 0 || req.Version >= 4 {
			resp.SupportedFeatures = append(resp.SupportedFeatures,
				kmsg.ApiVersionsResponseSupportedFeature{Name: feature.Name, MinVersion: feature.Min, MaxVersion: feature.Max})
		}
	}

	resp.FinalizedFeaturesEpoch = img.FeaturesEpoch()
	for _, name := range img.FinalizedFeatures() {
		level := img.Feature(name)
		resp.FinalizedFeatures = append(resp.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: name, MinVersionLevel: level, MaxVersionLevel: level})
	}
	return server.Reply{Response: resp}
}

// advertisedTo leaves out the private APIs, which come last, unless the client is one of Klamm's own tools.
func (h *Handlers) advertisedTo(softwareName string) []kmsg.ApiVersionsResponseApiKey {
	firstPrivate := slices.IndexFunc(h.advertised, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey >= private.FirstKey })
	if softwareName == private.SoftwareName || firstPrivate < 0 {
		return h.advertised
	}
	return h.advertised[:firstPrivate]
}

func (h *Handlers) validateApiVersions(req *kmsg.ApiVersionsRequest, img *image.Image) error {
	validSoftware := isSoftwareLabel(req.ClientSoftwareName) && isSoftwareLabel(req.ClientSoftwareVersion)
	if req.Version >= 3 && !validSoftware {
		return kerr.InvalidRequest
	}
	if req.Version < 5 {
		return nil
	}

	namesCluster, namesNode := req.ClusterID != nil, req.NodeID != -1
	if namesCluster != namesNode {
		return kerr.InvalidRequest
	}
	if !namesCluster {
		return nil
	}

	// A broker that is still starting does not know its cluster, and so cannot tell.
	otherCluster := img.ClusterID() != "" && *req.ClusterID != img.ClusterID()
	if otherCluster || req.NodeID != h.NodeID {
		return kerr.RebootstrapRequired
	}
	return nil
}

// isSoftwareLabel allows letters and digits, with dots and dashes between them.
func isSoftwareLabel(label string) bool {
	const inner, alphanumeric = ".-", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return label != "" && strings.Trim(label, inner) == label && strings.Trim(label, inner+alphanumeric) == ""
}
