package auth

import (
	"slices"
	"sync"
	"sync/atomic"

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

	// frozen is acls while that is not changed in place, and so can be read without a lock. Otherwise it is nil. The next change
	// has to copy a frozen index, so acls is frozen only after as many decisions as it has ACLs. A long run of changes then
	// costs no more than the decisions in between.
	frozen atomic.Pointer[aclIndex]
	// lockedDecisions counts the decisions since the last change.
	lockedDecisions atomic.Int64

	// mu guards acls, which is nil until the first Update. Before that, the lack of an ACL must not be taken for permission.
	mu   sync.RWMutex
	acls *aclIndex
}

// NewAuthorizer returns an Authorizer that allows only the super users until its first Update.
func NewAuthorizer(superUsers []string, allowIfNoACL bool) *Authorizer {
	return &Authorizer{superUsers: superUsers, allowIfNoACL: allowIfNoACL}
}

// Update puts img's ACLs in force, all at one instant. old is the image of the last call, or at first the empty one.
func (a *Authorizer) Update(old, img *image.Image) {
	a.mu.Lock()
	defer a.mu.Unlock()

	if a.acls == nil {
		a.acls = newACLIndex()
	}
	for acl, added := range img.ChangedACLs(old) {
		if a.frozen.Load() != nil {
			a.acls = a.acls.clone()
			a.frozen.Store(nil)
		}
		a.lockedDecisions.Store(0)
		if added {
			a.acls.add(acl)
		} else {
			a.acls.remove(acl)
		}
	}
}

// Authorize reports whether the principal may perform the operation on the resource. Every decision about access is
// made here. It takes a lock only shortly after the ACLs have changed, and never for a super user.
func (a *Authorizer) Authorize(principal Principal, op Operation, resource Resource) bool {
	if slices.Contains(a.superUsers, principal.Name) {
		return true
	}

	// A dual-stack socket shows an IPv4 client as an IPv6 address, which the ACL for that client would not match.
	principal.Host = principal.Host.Unmap().WithZone("")

	acls := a.frozen.Load()
	if acls == nil {
		a.mu.RLock()
		defer a.mu.RUnlock()
		acls = a.acls
		if acls != nil && a.lockedDecisions.Add(1) > acls.size {
			a.frozen.Store(acls)
		}
	}

	switch {
	case acls == nil, resource.scope == allResources:
		return false
	case resource.scope == anyOfItsType:
		return a.allowsAny(acls, principal, op, resource.Type)
	}
	return a.allows(acls, principal, op, resource)
}

// allows applies Kafka's rule: a denial wins over any grant, and the default applies only to a resource that no ACL
// of any principal is about.
func (a *Authorizer) allows(acls *aclIndex, principal Principal, op Operation, resource Resource) bool {
	found := acls.match(principal, op, resource)
	if !found.anyACL {
		return a.allowIfNoACL
	}
	return found.allowed && !found.denied
}

// allowsAny reports whether some name of the type is allowed. It is enough to try one name for each pattern that
// has an ACL for the principal, and one name that fits no such pattern.
func (a *Authorizer) allowsAny(acls *aclIndex, principal Principal, op Operation, resourceType kmsg.ACLResourceType) bool {
	// No ACL names "", so it is allowed only by a wildcard or by the default.
	if a.allows(acls, principal, op, Resource{Type: resourceType}) {
		return true
	}

	for _, grantee := range []string{principal.Name, anyPrincipal} {
		for pattern := range acls.byPrincipal[grantee] {
			if pattern.resourceType != resourceType {
				continue
			}
			name := pattern.name
			if pattern.prefixed {
				// This name has the prefix, and no literal ACL can deny it.
				name += "\x00"
			}
			if a.allows(acls, principal, op, Resource{Type: resourceType, Name: name}) {
				return true
			}
		}
	}
	return false
}
