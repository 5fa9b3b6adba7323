package manage

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACL is one rule: a principal, from a host, is allowed or denied an operation on the resources that a name and a pattern match.
type ACL = kmsg.CreateACLsRequestCreation

// Keyword spells one of the protocol's names as users type it: IDEMPOTENT_WRITE becomes idempotent-write.
func Keyword(name fmt.Stringer) string {
	return strings.ReplaceAll(strings.ToLower(name.String()), "_", "-")
}

// OperationNames lists the operations that a rule can have.
func OperationNames() (names []string) {
	for op := kmsg.ACLOperationAll; op <= kmsg.ACLOperationIdempotentWrite; op++ {
		names = append(names, Keyword(op))
	}
	return names
}

// Principal returns a user's name in Kafka's form, "User:NAME". It takes the name with or without that prefix.
func Principal(name string) string {
	if kind, rest, ok := strings.Cut(name, ":"); ok && strings.EqualFold(strings.TrimSpace(kind), "user") {
		name = rest
	}
	return "User:" + strings.TrimSpace(name)
}

// ListACLs returns every ACL.
func ListACLs(ctx context.Context, client kmsg.Requestor) (acls []ACL, err error) {
	resp, err := (&kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}).RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}

	for _, resource := range resp.Resources {
		for _, r := range resource.ACLs {
			acls = append(acls, ACL{
				ResourceType: resource.ResourceType, ResourceName: resource.ResourceName, ResourcePatternType: resource.ResourcePatternType,
				Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.PermissionType,
			})
		}
	}
	return acls, ResponseError(resp.ErrorCode, resp.ErrorMessage)
}

// DeleteACLs sends a filter for each ACL that matches only that one. So no ACL is deleted that the user was not shown, even if it was
// created in the meantime.
func DeleteACLs(ctx context.Context, client kmsg.Requestor, acls []ACL) error {
	var req kmsg.DeleteACLsRequest
	for _, r := range acls {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: r.ResourceType, ResourceName: &r.ResourceName, ResourcePatternType: r.ResourcePatternType,
			Principal: &r.Principal, Host: &r.Host, Operation: r.Operation, PermissionType: r.PermissionType,
		})
	}

	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, result := range resp.Results {
		err = cmp.Or(err, ResponseError(result.ErrorCode, result.ErrorMessage))
		for _, match := range result.MatchingACLs {
			err = cmp.Or(err, ResponseError(match.ErrorCode, match.ErrorMessage))
		}
	}
	return err
}
