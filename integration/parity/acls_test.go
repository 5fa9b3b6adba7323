//go:build parity

package parity

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	acl       kmsg.CreateACLsRequestCreation
	aclFilter = kmsg.DeleteACLsRequestFilter
)

func allow(user string, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) acl {
	return acl{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func (a acl) prefixed() acl {
	a.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	return a
}

func (a acl) denied() acl {
	a.PermissionType = kmsg.ACLPermissionTypeDeny
	return a
}

func (a acl) from(host string) acl {
	a.Host = host
	return a
}

func exactly(a acl) aclFilter {
	return aclFilter{
		ResourceType: a.ResourceType, ResourceName: &a.ResourceName, ResourcePatternType: a.ResourcePatternType,
		Principal: &a.Principal, Host: &a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
	}
}

func createACLs(acls ...acl) *kmsg.CreateACLsRequest {
	req := &kmsg.CreateACLsRequest{}
	for _, a := range acls {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation(a))
	}
	return req
}

func describeACLs(f aclFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func deleteACLs(filters ...aclFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: filters}
}

func aclScenario(name string, play func(*script)) scenario {
	return over(name, play, kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs)
}

func withoutAuthorizer(s *script) {
	a := allow("u", kmsg.ACLOperationRead, topicACL, s.name("t"))
	s.do("create", createACLs(a))
	s.do("describe", describeACLs(exactly(a)))
	s.do("delete", deleteACLs(exactly(a)))
}

func managingACLs(s *script) {
	const anyKind = 1 // in each of the enumerations
	user, t := s.name("u"), s.name("topic")
	base := allow(user, kmsg.ACLOperationRead, topicACL, t)
	own := aclFilter{
		ResourceType: anyKind, ResourcePatternType: anyKind, Principal: &base.Principal, Operation: anyKind, PermissionType: anyKind,
	}
	s.must("create",
		createACLs(base, base, base.denied().from("192.0.2.1"), allow(user, kmsg.ACLOperationAll, topicACL, s.name("to")).prefixed(),
			allow(user, kmsg.ACLOperationWrite, topicACL, "*"), allow(user, kmsg.ACLOperationRead, groupACL, t)))
	s.must("again", createACLs(base))
	s.must("nothing", createACLs())
	for i, change := range []func(*acl){
		func(a *acl) { a.ResourceName = "" },
		func(a *acl) { a.ResourceType = clusterACL },
		func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeUser },
		func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeDelegationToken },
		func(a *acl) { a.Principal = user },
		func(a *acl) { a.Host = "" },
		func(a *acl) { a.Host = "192.0.2.0/24" },
		func(a *acl) { a.Host = "192.0.2.0/99" },
		func(a *acl) { a.ResourceType = anyKind },
		func(a *acl) { a.ResourcePatternType = anyKind },
		func(a *acl) { a.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch },
		func(a *acl) { a.Operation = anyKind },
		func(a *acl) { a.PermissionType = anyKind },
		func(a *acl) { a.Operation = 0 },
		func(a *acl) { a.Operation = 99 },
	} {
		s.do(fmt.Sprint("odd ACL ", i), createACLs(base, *with(new(base), change)))
	}
	filters := []func(*aclFilter){
		func(f *aclFilter) { f.Operation = 0 },
		func(f *aclFilter) { f.ResourceType = 99 },
		func(f *aclFilter) { f.ResourceName = new("") },
		func(f *aclFilter) { f.Host = new("192.0.2.1") },
		func(f *aclFilter) { f.ResourceType = groupACL },
		func(f *aclFilter) { f.Operation = kmsg.ACLOperationWrite },
		func(f *aclFilter) { f.PermissionType = kmsg.ACLPermissionTypeDeny },
		func(f *aclFilter) { f.ResourceName = &t },
		func(f *aclFilter) { f.ResourceName, f.ResourcePatternType = &t, kmsg.ACLResourcePatternTypeMatch },
		func(*aclFilter) {},
	}
	for i, change := range filters {
		s.do(fmt.Sprint("filter ", i), describeACLs(*with(new(own), change)))
	}
	s.must("the same twice", deleteACLs(exactly(base), exactly(base)))
	for i, change := range filters {
		s.do(fmt.Sprint("filter ", i), deleteACLs(*with(new(own), change)))
	}
	s.must("nothing", deleteACLs())
	s.must("at the end", describeACLs(own))
}
