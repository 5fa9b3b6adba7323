package controller

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxSecurityEntries bounds each of the cluster's ACLs, credentials and quotas.
	maxSecurityEntries = 100_000
	// maxSecurityName bounds each string in them.
	maxSecurityName = 1024
	// maxACLFilters and maxDeletedACLs bound the work and the reply of one DeleteAcls.
	maxACLFilters  = 1000
	maxDeletedACLs = 10_000
)

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

func checkRoom(count int, what string) error {
	if count >= maxSecurityEntries {
		return protocol.Errorf(kerr.PolicyViolation, "the cluster has %d %s, which is the limit", count, what)
	}
	return nil
}

func (a admin) createACLs(req *kmsg.CreateACLsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreateACLsResponse()
	resp.Results = make([]kmsg.CreateACLsResponseResult, len(req.Creations))
	for i, c := range req.Creations {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = Outcome(a.createACL(image.ACL{
			ResourceType: c.ResourceType, ResourceName: c.ResourceName, PatternType: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}))
	}
	return resp
}

func (a admin) createACL(acl image.ACL) error {
	_, rangeErr := netip.ParsePrefix(acl.Host)
	switch {
	case acl.ResourceType <= kmsg.ACLResourceTypeAny || acl.ResourceType > kmsg.ACLResourceTypeUser:
		return invalid("invalid resource type %d", acl.ResourceType)
	case acl.PatternType != kmsg.ACLResourcePatternTypeLiteral && acl.PatternType != kmsg.ACLResourcePatternTypePrefixed:
		return invalid("the pattern type must be literal or prefixed")
	case acl.Operation <= kmsg.ACLOperationAny || acl.Operation > lastOperation:
		return invalid("invalid operation %d", acl.Operation)
	case acl.Permission != kmsg.ACLPermissionTypeAllow && acl.Permission != kmsg.ACLPermissionTypeDeny:
		return invalid("the permission must be allow or deny")
	case acl.ResourceName == "":
		return invalid("the resource name is empty")
	case acl.ResourceType == kmsg.ACLResourceTypeCluster && acl.ResourceName != "kafka-cluster":
		return invalid("the only name of the cluster resource is kafka-cluster")
	case !strings.Contains(acl.Principal, ":"):
		return invalid("the principal %q is not of the form User:NAME", acl.Principal)
	case acl.Host == "" || strings.Contains(acl.Host, "/") && rangeErr != nil:
		return invalid("the host %q is not *, an address or a CIDR range", acl.Host)
	case max(len(acl.ResourceName), len(acl.Principal), len(acl.Host)) > maxSecurityName:
		return invalid("a name is longer than %d bytes", maxSecurityName)
	case a.img.HasACL(acl):
		return nil
	}
	err := checkRoom(a.img.ACLCount(), "ACLs")
	if err == nil {
		a.add(&image.ACLRecord{ACL: acl})
	}
	return err
}

// lastOperation is Kafka's TWO_PHASE_COMMIT.
const lastOperation kmsg.ACLOperation = 15

var errUnknownFilter = invalid("the filter has an unknown resource type, pattern type, operation or permission")

// MatchingACLs returns, in order, the ACLs that a filter of DescribeAcls or DeleteAcls selects.
func MatchingACLs(img *image.Image, f kmsg.DeleteACLsRequestFilter) ([]image.ACL, error) {
	if f.ResourceType <= 0 || f.ResourcePatternType <= 0 || f.Operation <= 0 || f.PermissionType <= 0 {
		return nil, errUnknownFilter
	}
	var found []image.ACL
	for acl := range candidateACLs(img, &f) {
		if matchesResource(&f, &acl) && anyOr(f.Principal, acl.Principal) && anyOr(f.Host, acl.Host) &&
			(f.Operation == kmsg.ACLOperationAny || f.Operation == acl.Operation) &&
			(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == acl.Permission) {
			found = append(found, acl)
		}
	}
	slices.SortFunc(found, func(a, b image.ACL) int {
		return cmp.Or(cmp.Compare(a.ResourceType, b.ResourceType), cmp.Compare(a.ResourceName, b.ResourceName), cmp.Compare(a.PatternType, b.PatternType),
			cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
	})
	return found, nil
}

// candidateACLs yields at least the ACLs that a filter selects, each once. It passes over the ACLs of other resources
// or principals wherever the filter names one.
func candidateACLs(img *image.Image, f *kmsg.DeleteACLsRequestFilter) iter.Seq[image.ACL] {
	switch {
	case f.ResourceName == nil && f.Principal == nil:
		return img.ACLs()
	case f.ResourceName == nil:
		return img.ACLsOfPrincipal(*f.Principal)
	}
	names := []string{*f.ResourceName}
	if f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch {
		names = append(names, "*")
		for n := range min(len(*f.ResourceName), maxSecurityName+1) {
			names = append(names, (*f.ResourceName)[:n])
		}
		slices.Sort(names)
		names = slices.Compact(names)
	}
	return func(yield func(image.ACL) bool) {
		for _, name := range names {
			for acl := range img.ACLsOnName(name, f.Principal) {
				if !yield(acl) {
					return
				}
			}
		}
	}
}

func anyOr(wanted *string, value string) bool { return wanted == nil || *wanted == value }

func matchesResource(f *kmsg.DeleteACLsRequestFilter, acl *image.ACL) bool {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != acl.ResourceType:
		return false
	case f.ResourcePatternType != kmsg.ACLResourcePatternTypeMatch:
		return anyOr(f.ResourceName, acl.ResourceName) && (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == acl.PatternType)
	case f.ResourceName == nil:
		return true
	case acl.PatternType == kmsg.ACLResourcePatternTypePrefixed:
		return strings.HasPrefix(*f.ResourceName, acl.ResourceName)
	}
	return acl.ResourceName == *f.ResourceName || acl.ResourceName == "*"
}

// deleteACLs matches every filter against the ACLs as they were before the request, as Kafka does.
func (a admin) deleteACLs(req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteACLsResponse()
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	before, deleted := a.img, 0
	for i, filter := range req.Filters {
		result := &resp.Results[i]
		if len(req.Filters) > maxACLFilters {
			result.ErrorCode, result.ErrorMessage = Outcome(invalid("a request may have %d filters", maxACLFilters))
			continue
		}
		found, err := MatchingACLs(before, filter)
		if filter.ResourceType > kmsg.ACLResourceTypeUser || filter.ResourcePatternType > kmsg.ACLResourcePatternTypePrefixed ||
			filter.Operation > lastOperation || filter.PermissionType > kmsg.ACLPermissionTypeAllow {
			err = errUnknownFilter
		}
		if deleted+len(found) > maxDeletedACLs {
			found, err = nil, invalid("a request may delete %d ACLs", maxDeletedACLs)
		}
		deleted += len(found)
		result.ErrorCode, result.ErrorMessage = Outcome(err)
		for _, acl := range found {
			a.add(&image.ACLRecord{ACL: acl, Removed: true})
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: acl.ResourceType, ResourceName: acl.ResourceName, ResourcePatternType: acl.PatternType,
				Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
			})
		}
	}
	return resp
}
