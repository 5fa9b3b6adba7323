package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// The ACL APIs, v1-3. v2 is flexible, and v3 knows the user resource.

var errNoAuthorizer = protocol.Errorf(kerr.SecurityDisabled, "No Authorizer is configured: set authorizer.class.name")

func (h *Handlers) describeACLs(_ context.Context, _ *server.Request, req *kmsg.DescribeACLsRequest) kmsg.Response {
	if h.Authorizer == nil {
		return refuseIf(req, errNoAuthorizer).refusal
	}
	resp := kmsg.NewPtrDescribeACLsResponse()
	found, err := controller.MatchingACLs(h.Images.Current(), kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	})
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	for i, acl := range found {
		if i == 0 || found[i-1].ResourceType != acl.ResourceType || found[i-1].ResourceName != acl.ResourceName || found[i-1].PatternType != acl.PatternType {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: acl.ResourceType, ResourceName: acl.ResourceName, ResourcePatternType: acl.PatternType,
			})
		}
		resource := &resp.Resources[len(resp.Resources)-1]
		resource.ACLs = append(resource.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	return resp
}

func (h *Handlers) createACLs(ctx context.Context, _ *server.Request, req *kmsg.CreateACLsRequest) kmsg.Response {
	if h.Authorizer == nil {
		return failCreateACLs(req, errNoAuthorizer)
	}
	return forwardOr(ctx, h, req, failCreateACLs)
}

func (h *Handlers) deleteACLs(ctx context.Context, _ *server.Request, req *kmsg.DeleteACLsRequest) kmsg.Response {
	if h.Authorizer == nil {
		return failDeleteACLs(req, errNoAuthorizer)
	}
	return forwardOr(ctx, h, req, failDeleteACLs)
}

// forwardOr returns the controller's response, or fail's if there is none.
func forwardOr[R kmsg.Request](ctx context.Context, h *Handlers, req R, fail func(R, error) kmsg.Response) kmsg.Response {
	resp, err := h.forward(ctx, req)
	if err != nil {
		return fail(req, err)
	}
	return resp
}

func failCreateACLs(req *kmsg.CreateACLsRequest, err error) kmsg.Response {
	var result kmsg.CreateACLsResponseResult
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{result}, len(req.Creations))}
}

func failDeleteACLs(req *kmsg.DeleteACLsRequest, err error) kmsg.Response {
	var result kmsg.DeleteACLsResponseResult
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{result}, len(req.Filters))}
}
