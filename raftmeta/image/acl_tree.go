package image

import (
	"cmp"
	"hash/maphash"
	"iter"
	"strings"
)

// compareResourceNames orders ACLs by the name of their resource and then by their principal.
func compareResourceNames(a, b ACL) int {
	return cmp.Or(
		strings.Compare(a.ResourceName, b.ResourceName), strings.Compare(a.Principal, b.Principal),
		cmp.Compare(a.ResourceType, b.ResourceType), cmp.Compare(a.PatternType, b.PatternType),
		strings.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission),
	)
}

// comparePrincipals orders ACLs by their principal and then by the name of their resource.
func comparePrincipals(a, b ACL) int {
	return cmp.Or(strings.Compare(a.Principal, b.Principal), compareResourceNames(a, b))
}

// ACLsOnName yields the ACLs that give this name for a resource of any type. A principal that is not nil narrows them.
func (m *Image) ACLsOnName(name string, principal *string) iter.Seq[ACL] {
	return m.security.aclsByResource.span(func(acl *ACL) int {
		order := strings.Compare(acl.ResourceName, name)
		if order != 0 || principal == nil {
			return order
		}
		return strings.Compare(acl.Principal, *principal)
	})
}

// ACLsOfPrincipal yields the ACLs that name the principal.
func (m *Image) ACLsOfPrincipal(principal string) iter.Seq[ACL] {
	return m.security.aclsByPrincipal.span(func(acl *ACL) int { return strings.Compare(acl.Principal, principal) })
}

// aclTree is an ordered set of ACLs whose old versions stay valid, since a change copies only one path. It is a treap: a
// search tree by ACL and a heap by a pseudo-random priority, which keeps it balanced. The nil tree is empty.
type aclTree struct {
	acl         *ACL
	priority    uint64 // No child has a higher one.
	left, right *aclTree
}

// prioritySeed keeps clients from choosing ACLs that make a tree deep. It decides the shape, and never the order.
var prioritySeed = maphash.MakeSeed()

// apply returns the tree with the record's ACL added or removed.
func (t *aclTree) apply(r *ACLRecord, compare func(a, b ACL) int) *aclTree {
	below, above := t.split(&r.ACL, compare)
	if !r.Removed {
		below = below.join(&aclTree{acl: &r.ACL, priority: maphash.Comparable(prioritySeed, r.ACL)})
	}
	return below.join(above)
}

// split returns the ACLs on either side of acl, which is in neither.
func (t *aclTree) split(acl *ACL, compare func(a, b ACL) int) (below, above *aclTree) {
	if t == nil {
		return nil, nil
	}

	order := compare(*t.acl, *acl)
	if order == 0 {
		return t.left, t.right
	}

	root := *t
	if order < 0 {
		root.right, above = t.right.split(acl, compare)
		return &root, above
	}

	below, root.left = t.left.split(acl, compare)
	return below, &root
}

// join returns the ACLs of t followed by those of above.
func (t *aclTree) join(above *aclTree) *aclTree {
	switch {
	case t == nil || above == nil:
		return cmp.Or(t, above)
	case t.priority > above.priority:
		return &aclTree{t.acl, t.priority, t.left, t.right.join(above)}
	}
	return &aclTree{above.acl, above.priority, t.join(above.left), above.right}
}

// span yields the ACLs for which side returns 0. It must be negative for all before them and positive for all after.
func (t *aclTree) span(side func(*ACL) int) iter.Seq[ACL] {
	return func(yield func(ACL) bool) { t.walk(side, yield) }
}

// walk visits the span in order, and returns false if yield asked to stop.
func (t *aclTree) walk(side func(*ACL) int, yield func(ACL) bool) (more bool) {
	if t == nil {
		return true
	}
	switch order := side(t.acl); {
	case order < 0:
		return t.right.walk(side, yield)
	case order > 0:
		return t.left.walk(side, yield)
	}
	return t.left.walk(side, yield) && yield(*t.acl) && t.right.walk(side, yield)
}
