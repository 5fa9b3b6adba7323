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

// deleteACLs serves DeleteAcls (KIP-140), which deletes the ACLs that match any of its filters.
func (h *Handlers) deleteACLs(ctx context.Context, _ *server.Request, req *kmsg.DeleteACLsRequest) kmsg.Response {
	if h.Authorize == nil {
		return failDeleteACLs(req, errNoAuthorizer)
	}
	return forwardOrFail(ctx, h, req, failDeleteACLs)
}

// guardDeleteACLs requires Alter on the cluster.
func (c caller) guardDeleteACLs(req *kmsg.DeleteACLsRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failDeleteACLs)
}

func failDeleteACLs(req *kmsg.DeleteACLsRequest, err error) kmsg.Response {
	var result kmsg.DeleteACLsResponseResult
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{result}, len(req.Filters))}
}

func logDeleteACLs(changes changeLog, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) {
	// Several filters may match one ACL, which is logged once.
	logged := map[image.ACL]bool{}
	for i, result := range resp.Results {
		if result.ErrorCode != 0 {
			// The response then lists no ACL, and yet the deletion may have taken place.
			changes.entry(result.ErrorCode).Interface("filter", req.Filters[i]).Msg("deleted the ACLs that match a filter")
		}
		for _, match := range result.MatchingACLs {
			acl := image.ACL{
				ResourceType: match.ResourceType, ResourceName: match.ResourceName, PatternType: match.ResourcePatternType,
				Principal: match.Principal, Host: match.Host, Operation: match.Operation, Permission: match.PermissionType,
			}
			if !logged[acl] {
				logged[acl] = true
				changes.aclEntry(match.ErrorCode, acl).Msg("deleted an ACL")
			}
		}
	}
}
