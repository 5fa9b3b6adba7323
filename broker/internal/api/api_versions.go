package api

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// apiVersions serves ApiVersions v0-5. v3 adds the client's software and the
// features, v4 features that can be off, and v5 the broker that the client meant
// to reach. The server itself answers a version above these.
type apiVersions struct {
	*Handlers
	keys []kmsg.ApiVersionsResponseApiKey
}

func (v *apiVersions) handle(_ context.Context, _ *server.Request, req *kmsg.ApiVersionsRequest) server.Reply {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.Version = req.Version
	img := v.Images.Current()
	if refusal := v.check(req, img); refusal != nil {
		resp.ErrorCode = refusal.Code
		return server.Reply{Response: resp}
	}
	resp.ApiKeys = v.keys
	for _, f := range image.SupportedFeatures() {
		// Java clients from before v4 cannot read a minimum of 0.
		if f.Min > 0 || req.Version >= 4 {
			resp.SupportedFeatures = append(resp.SupportedFeatures,
				kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MinVersion: f.Min, MaxVersion: f.Max})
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

func (v *apiVersions) check(req *kmsg.ApiVersionsRequest, img *image.Image) *kerr.Error {
	switch {
	case req.Version >= 3 && (!isSoftwareLabel(req.ClientSoftwareName) || !isSoftwareLabel(req.ClientSoftwareVersion)):
		return kerr.InvalidRequest
	case req.Version < 5:
		return nil
	case (req.ClusterID == nil) != (req.NodeID == -1):
		return kerr.InvalidRequest
	case req.ClusterID == nil:
		return nil
	case req.NodeID != v.NodeID, img.ClusterID() != "" && *req.ClusterID != img.ClusterID():
		// A broker that is still starting does not know its cluster, so cannot tell.
		return kerr.RebootstrapRequired
	}
	return nil
}

// isSoftwareLabel allows letters and digits, with dots and dashes between them.
func isSoftwareLabel(s string) bool {
	return s != "" && strings.Trim(s, ".-") == s && !strings.ContainsFunc(s, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '-'
	})
}
