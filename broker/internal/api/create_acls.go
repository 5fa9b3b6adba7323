package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// createACLs serves CreateAcls (KIP-140).
func (h *Handlers) createACLs(ctx context.Context, _ *server.Request, req *kmsg.CreateACLsRequest) kmsg.Response {
	if h.Authorize == nil {
		return failCreateACLs(req, errNoAuthorizer)
	}
	return forwardOrFail(ctx, h, req, failCreateACLs)
}

// guardCreateACLs requires Alter on the cluster.
func (c caller) guardCreateACLs(req *kmsg.CreateACLsRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failCreateACLs)
}

func failCreateACLs(req *kmsg.CreateACLsRequest, err error) kmsg.Response {
	var result kmsg.CreateACLsResponseResult
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{result}, len(req.Creations))}
}

func logCreateACLs(changes changeLog, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) {
	for i, result := range resp.Results {
		asked := req.Creations[i]
		acl := image.ACL{
			ResourceType: asked.ResourceType, ResourceName: asked.ResourceName, PatternType: asked.ResourcePatternType,
			Principal: asked.Principal, Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
		}
		changes.aclEntry(result.ErrorCode, acl).Msg("created an ACL")
	}
}
