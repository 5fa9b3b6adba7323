package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// errNoAuthorizer is the answer of all three ACL APIs on a broker that would not heed any ACL.
var errNoAuthorizer = protocol.Errorf(kerr.SecurityDisabled, "No Authorizer is configured: set authorizer.class.name")

// describeACLs serves DescribeAcls (KIP-140). v3 knows the user resource (KIP-373).
func (h *Handlers) describeACLs(_ context.Context, _ *server.Request, req *kmsg.DescribeACLsRequest) kmsg.Response {
	if h.Authorize == nil {
		return failDescribeACLs(req, errNoAuthorizer)
	}
	acls, err := controller.MatchingACLs(h.Images.Current(), kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	})
	if err != nil {
		return failDescribeACLs(req, err)
	}

	// The ACLs come sorted, so those of one resource pattern are adjacent.
	resp := req.ResponseKind().(*kmsg.DescribeACLsResponse)
	for i, acl := range acls {
		if i == 0 || !samePattern(acls[i-1], acl) {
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

func samePattern(a, b image.ACL) bool {
	return a.ResourceType == b.ResourceType && a.ResourceName == b.ResourceName && a.PatternType == b.PatternType
}

// guardDescribeACLs requires Describe on the cluster.
func (c caller) guardDescribeACLs(req *kmsg.DescribeACLsRequest) verdict {
	return refuseIf(c.checkCluster(auth.Describe), req, failDescribeACLs)
}

func failDescribeACLs(req *kmsg.DescribeACLsRequest, err error) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeACLsResponse)
	resp.ErrorCode, resp.ErrorMessage = controller.Outcome(err)
	return resp
}
