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

// checkSecurityLimit fails if there is no room for another ACL, credential or quota. Every broker holds them all in memory.
func checkSecurityLimit(count int, what string) error {
	if count >= maxSecurityEntries {
		return protocol.Errorf(kerr.PolicyViolation, "the cluster has %d %s, which is the limit", count, what)
	}
	return nil
}

// createACLs decides CreateAcls. Creating an ACL that exists succeeds and changes nothing.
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
		return invalidRequest("invalid resource type %d", acl.ResourceType)
	case acl.PatternType != kmsg.ACLResourcePatternTypeLiteral && acl.PatternType != kmsg.ACLResourcePatternTypePrefixed:
		return invalidRequest("the pattern type must be literal or prefixed")
	case acl.Operation <= kmsg.ACLOperationAny || acl.Operation > lastOperation:
		return invalidRequest("invalid operation %d", acl.Operation)
	case acl.Permission != kmsg.ACLPermissionTypeAllow && acl.Permission != kmsg.ACLPermissionTypeDeny:
		return invalidRequest("the permission must be allow or deny")
	case acl.ResourceName == "":
		return invalidRequest("the resource name is empty")
	case acl.ResourceType == kmsg.ACLResourceTypeCluster && acl.ResourceName != "kafka-cluster":
		return invalidRequest("the only name of the cluster resource is kafka-cluster")
	case !strings.Contains(acl.Principal, ":"):
		return invalidRequest("the principal %q is not of the form User:NAME", acl.Principal)
	case acl.Host == "" || strings.Contains(acl.Host, "/") && rangeErr != nil:
		return invalidRequest("the host %q is not *, an address or a CIDR range", acl.Host)
	case max(len(acl.ResourceName), len(acl.Principal), len(acl.Host)) > maxSecurityName:
		return invalidRequest("a name is longer than %d bytes", maxSecurityName)
	}

	if !a.img.HasACL(acl) {
		if err := checkSecurityLimit(a.img.ACLCount(), "ACLs"); err != nil {
			return err
		}
		a.add(&image.ACLRecord{ACL: acl})
	}
	if a.img.MirrorOfACL(acl) != "" {
		// An ACL that somebody has asked for here stays when the mirror's source drops it.
		a.add(&image.MirroredACLRecord{ACL: acl})
	}
	return nil
}

// lastOperation is Kafka's TWO_PHASE_COMMIT.
const lastOperation kmsg.ACLOperation = 15

var errUnknownFilter = invalidRequest("the filter has an unknown resource type, pattern type, operation or permission")

// MatchingACLs returns, in order, the ACLs that a filter of DescribeAcls or DeleteAcls selects.
func MatchingACLs(img *image.Image, f kmsg.DeleteACLsRequestFilter) ([]image.ACL, error) {
	// In each of these enumerations, 0 is Kafka's UNKNOWN.
	if min(int8(f.ResourceType), int8(f.ResourcePatternType), int8(f.Operation), int8(f.PermissionType)) <= 0 {
		return nil, errUnknownFilter
	}

	var found []image.ACL
	for acl := range candidateACLs(img, &f) {
		if matchesResource(&f, &acl) && matchesEntry(&f, &acl) {
			found = append(found, acl)
		}
	}
	slices.SortFunc(found, compareACLs)
	return found, nil
}

func compareACLs(a, b image.ACL) int {
	return cmp.Or(
		cmp.Compare(a.ResourceType, b.ResourceType),
		cmp.Compare(a.ResourceName, b.ResourceName),
		cmp.Compare(a.PatternType, b.PatternType),
		cmp.Compare(a.Principal, b.Principal),
		cmp.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation),
		cmp.Compare(a.Permission, b.Permission),
	)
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
		// A MATCH filter also selects the wildcard, and prefixed ACLs on any prefix of the name.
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

// matchesOptional compares a field of a filter, in which null matches everything.
func matchesOptional(wanted *string, value string) bool { return wanted == nil || *wanted == value }

// matchesEntry compares the part of an ACL that says who may do what.
func matchesEntry(f *kmsg.DeleteACLsRequestFilter, acl *image.ACL) bool {
	who := matchesOptional(f.Principal, acl.Principal) && matchesOptional(f.Host, acl.Host)
	operation := f.Operation == kmsg.ACLOperationAny || f.Operation == acl.Operation
	permission := f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == acl.Permission
	return who && operation && permission
}

// matchesResource compares the part of an ACL that names its resource. A MATCH filter selects every ACL that would apply to
// the resource of that name (KIP-290). Any other filter compares the names literally.
func matchesResource(f *kmsg.DeleteACLsRequestFilter, acl *image.ACL) bool {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != acl.ResourceType:
		return false
	case f.ResourcePatternType != kmsg.ACLResourcePatternTypeMatch:
		patternMatches := f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == acl.PatternType
		return patternMatches && matchesOptional(f.ResourceName, acl.ResourceName)
	case f.ResourceName == nil:
		return true
	case acl.PatternType == kmsg.ACLResourcePatternTypePrefixed:
		return strings.HasPrefix(*f.ResourceName, acl.ResourceName)
	}
	return acl.ResourceName == *f.ResourceName || acl.ResourceName == "*"
}

// hasUnknownValue reports whether a filter uses a number beyond the last one that Kafka defines.
func hasUnknownValue(f *kmsg.DeleteACLsRequestFilter) bool {
	unknownResource := f.ResourceType > kmsg.ACLResourceTypeUser || f.ResourcePatternType > kmsg.ACLResourcePatternTypePrefixed
	unknownEntry := f.Operation > lastOperation || f.PermissionType > kmsg.ACLPermissionTypeAllow
	return unknownResource || unknownEntry
}

// deleteACLs decides DeleteAcls. It matches every filter against the ACLs as they were before the request, as Kafka does.
func (a admin) deleteACLs(req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteACLsResponse()
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	before, deleted := a.img, 0
	for i, filter := range req.Filters {
		result := &resp.Results[i]
		if len(req.Filters) > maxACLFilters {
			result.ErrorCode, result.ErrorMessage = Outcome(invalidRequest("a request may have %d filters", maxACLFilters))
			continue
		}

		found, err := MatchingACLs(before, filter)
		if hasUnknownValue(&filter) {
			err = errUnknownFilter
		}
		if deleted+len(found) > maxDeletedACLs {
			found, err = nil, invalidRequest("a request may delete %d ACLs", maxDeletedACLs)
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
