package auth

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// AuthorizeFunc is the type of Authorizer.Authorize, through which other packages ask. A broker without an authorizer has
// a nil one, and its callers then skip their checks altogether.
type AuthorizeFunc func(Principal, Operation, Resource) bool

// Caller is a principal together with the way to ask about it, for code that makes several checks for one request.
type Caller struct {
	Principal Principal
	// Authorize is nil if everyone may do everything.
	Authorize AuthorizeFunc
}

// Allows reports whether the caller may perform the operation on the resource.
func (c Caller) Allows(op Operation, resource Resource) bool {
	return c.Authorize == nil || c.Authorize(c.Principal, op, resource)
}

// Authorizer decides as Kafka's StandardAuthorizer does (KIP-801).
type Authorizer struct {
	superUsers []string
	// allowIfNoACL is allow.everyone.if.no.acl.found.
	allowIfNoACL bool

	// mu guards the fields below.
	mu sync.RWMutex
	// loaded is false until the first Update. Before it, the lack of an ACL must not be taken for permission.
	loaded bool
	acls   aclIndex
}

// NewAuthorizer returns an Authorizer that allows only the super users until its first Update.
func NewAuthorizer(superUsers []string, allowIfNoACL bool) *Authorizer {
	return &Authorizer{superUsers: superUsers, allowIfNoACL: allowIfNoACL, acls: newACLIndex()}
}

// Update puts img's ACLs in force, all at one instant. old is the image of the last call, or at first the empty one.
func (a *Authorizer) Update(old, img *image.Image) {
	a.mu.Lock()
	defer a.mu.Unlock()

	a.loaded = true
	for acl, added := range img.ChangedACLs(old) {
		if added {
			a.acls.add(acl)
		} else {
			a.acls.remove(acl)
		}
	}
}

// Authorize reports whether the principal may perform the operation on the resource. Every decision about access is
// made here. For a super user it takes no lock and allocates nothing.
func (a *Authorizer) Authorize(principal Principal, op Operation, resource Resource) bool {
	if slices.Contains(a.superUsers, principal.Name) {
		return true
	}

	// A dual-stack socket shows an IPv4 client as an IPv6 address, which the ACL for that client would not match.
	principal.Host = principal.Host.Unmap().WithZone("")

	a.mu.RLock()
	defer a.mu.RUnlock()
	switch {
	case !a.loaded, resource.scope == allResources:
		return false
	case resource.scope == anyOfItsType:
		return a.allowsAnyLocked(principal, op, resource.Type)
	}
	return a.allowsLocked(principal, op, resource)
}

// allowsLocked applies Kafka's rule: a denial wins over any grant, and the default applies only to a resource that no ACL
// of any principal is about.
func (a *Authorizer) allowsLocked(principal Principal, op Operation, resource Resource) bool {
	found := a.acls.match(principal, op, resource)
	if !found.anyACL {
		return a.allowIfNoACL
	}
	return found.allowed && !found.denied
}

// allowsAnyLocked reports whether some name of the type is allowed. It is enough to try one name for each pattern that
// has an ACL for the principal, and one name that fits no such pattern.
func (a *Authorizer) allowsAnyLocked(principal Principal, op Operation, resourceType kmsg.ACLResourceType) bool {
	// No ACL names "", so it is allowed only by a wildcard or by the default.
	if a.allowsLocked(principal, op, Resource{Type: resourceType}) {
		return true
	}

	for _, grantee := range []string{principal.Name, anyPrincipal} {
		for pattern := range a.acls.byPrincipal[grantee] {
			if pattern.resourceType != resourceType {
				continue
			}
			name := pattern.name
			if pattern.prefixed {
				// This name has the prefix, and no literal ACL can deny it.
				name += "\x00"
			}
			if a.allowsLocked(principal, op, Resource{Type: resourceType, Name: name}) {
				return true
			}
		}
	}
	return false
}
