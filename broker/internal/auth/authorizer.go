// Package auth says who a client is, by TLS certificate or SASL, and what it may do, by Kafka's ACLs.
//
// Its one lock guards the ACLs; all else that changes is replaced whole. No error that it returns holds a secret.
package auth

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The kinds of resource.
const (
	Topic           = kmsg.ACLResourceTypeTopic
	Group           = kmsg.ACLResourceTypeGroup
	Cluster         = kmsg.ACLResourceTypeCluster
	TransactionalID = kmsg.ACLResourceTypeTransactionalId
)

// The operations.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

const (
	// ClusterName is the name of the one cluster resource.
	ClusterName = "kafka-cluster"
	// UserPrefix turns a user's name into a principal.
	UserPrefix = "User:"
	// Anonymous is the principal of a client that has not said who it is.
	Anonymous = UserPrefix + "ANONYMOUS"

	wildcard = "*"
	everyone = UserPrefix + wildcard
)

// Authorizer decides as Kafka's StandardAuthorizer does. A nil one allows everything.
type Authorizer struct {
	superUsers   []string
	allowIfNoACL bool

	mu            sync.RWMutex
	updated       bool
	byPrincipal   map[string]map[pattern][]rule
	ruleCounts    map[pattern]int // whatever their principal
	prefixLengths []prefixLength  // ascending
}

// pattern is the resources that an ACL is about.
type pattern struct {
	name     string
	kind     kmsg.ACLResourceType
	prefixed bool
}

// prefixLength counts the prefixed ACLs whose prefix has one length.
type prefixLength struct{ length, count int }

type rule struct {
	anyHost    bool
	hosts      netip.Prefix // matches nothing if the ACL's host is no address
	operations uint32       // a bit for each, implied ones included
	deny       bool
}

// NewAuthorizer returns an Authorizer that allows only the super users until its first Update.
func NewAuthorizer(superUsers []string, allowIfNoACL bool) *Authorizer {
	return &Authorizer{
		superUsers: superUsers, allowIfNoACL: allowIfNoACL,
		byPrincipal: map[string]map[pattern][]rule{}, ruleCounts: map[pattern]int{},
	}
}

// Update puts img's ACLs in force, all at one instant. old is the image of the last call, or at first the empty one.
func (z *Authorizer) Update(old, img *image.Image) {
	if z == nil {
		return
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	z.updated = true
	for acl, added := range img.ChangedACLs(old) {
		z.changeLocked(acl, added)
	}
}

func (z *Authorizer) changeLocked(acl image.ACL, added bool) {
	on := pattern{acl.ResourceName, acl.ResourceType, acl.PatternType == kmsg.ACLResourcePatternTypePrefixed}
	rules := z.byPrincipal[acl.Principal]
	if rules == nil {
		rules = map[pattern][]rule{}
		z.byPrincipal[acl.Principal] = rules
	}
	delta := 1
	if added {
		rules[on] = append(rules[on], newRule(acl))
	} else {
		// Two ACLs that spell one address differently have equal rules, of which only one goes.
		i := slices.Index(rules[on], newRule(acl))
		rules[on] = slices.Delete(rules[on], i, i+1)
		delta = -1
	}
	if len(rules[on]) == 0 {
		delete(rules, on)
	}
	if len(rules) == 0 {
		delete(z.byPrincipal, acl.Principal)
	}
	z.ruleCounts[on] += delta
	if z.ruleCounts[on] == 0 {
		delete(z.ruleCounts, on)
	}
	if on.prefixed {
		z.countPrefixLocked(len(on.name), delta)
	}
}

func (z *Authorizer) countPrefixLocked(length, delta int) {
	i, found := slices.BinarySearchFunc(z.prefixLengths, length, func(p prefixLength, length int) int { return p.length - length })
	if !found {
		z.prefixLengths = slices.Insert(z.prefixLengths, i, prefixLength{length: length})
	}
	z.prefixLengths[i].count += delta
	if z.prefixLengths[i].count == 0 {
		z.prefixLengths = slices.Delete(z.prefixLengths, i, i+1)
	}
}

func newRule(acl image.ACL) rule {
	r := rule{
		anyHost: acl.Host == wildcard, operations: 1 << acl.Operation, deny: acl.Permission == kmsg.ACLPermissionTypeDeny,
	}
	if addr, err := netip.ParseAddr(strings.Trim(acl.Host, "[]")); err == nil {
		r.hosts = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
	} else {
		r.hosts, _ = netip.ParsePrefix(acl.Host)
	}
	switch op := acl.Operation; {
	case op == kmsg.ACLOperationAll:
		r.operations = ^uint32(0)
	case r.deny: // a denial implies nothing
	case op == Read, op == Write, op == Delete, op == Alter:
		r.operations |= 1 << Describe
	case op == AlterConfigs:
		r.operations |= 1 << DescribeConfigs
	}
	return r
}

// Access is one principal at one address. It follows changes to the ACLs. A nil Access may do everything: it stands
// for a super user, another broker, or any client of a broker that has no authorizer.
type Access struct {
	authorizer *Authorizer
	principal  string
	host       netip.Addr
}

// For returns the rights of a principal, such as "User:alice", that connects from host.
func (z *Authorizer) For(principal string, host netip.Addr) *Access {
	if z == nil || slices.Contains(z.superUsers, principal) {
		return nil
	}
	return &Access{z, principal, host.Unmap().WithZone("")}
}

// Allows reports whether the operation on the resource is allowed.
func (a *Access) Allows(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	return a == nil || a.decide(op, kind, name)
}

// AllowsCluster is Allows for the cluster.
func (a *Access) AllowsCluster(op kmsg.ACLOperation) bool { return a.Allows(op, Cluster, ClusterName) }

func (a *Access) decide(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	a.authorizer.mu.RLock()
	defer a.authorizer.mu.RUnlock()
	return a.decideLocked(op, kind, name)
}

func (a *Access) decideLocked(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	z := a.authorizer
	if !z.updated || kind < 0 || kind > kmsg.ACLResourceTypeUser {
		return false
	}
	var ruled, allowed, denied bool
	own, common := z.byPrincipal[a.principal], z.byPrincipal[everyone]
	heed := func(on pattern) {
		if z.ruleCounts[on] == 0 {
			return
		}
		ruled = true
		for _, rules := range [...][]rule{own[on], common[on]} {
			for i := range rules {
				if r := &rules[i]; r.operations&(1<<op) != 0 && (r.anyHost || r.hosts.Contains(a.host)) {
					allowed = allowed || !r.deny
					denied = denied || r.deny
				}
			}
		}
	}
	heed(pattern{name: name, kind: kind})
	heed(pattern{name: wildcard, kind: kind})
	for _, p := range z.prefixLengths {
		if p.length > len(name) {
			break
		}
		heed(pattern{name: name[:p.length], kind: kind, prefixed: true})
	}
	return !denied && (allowed || !ruled && z.allowIfNoACL)
}

// AllowsSome reports whether the operation is allowed on any resource of the kind.
func (a *Access) AllowsSome(op kmsg.ACLOperation, kind kmsg.ACLResourceType) bool {
	// No ACL names "", so it is allowed by a wildcard or by the lack of any ACL.
	if a.Allows(op, kind, "") {
		return true
	}
	a.authorizer.mu.RLock()
	defer a.authorizer.mu.RUnlock()
	for _, principal := range []string{a.principal, everyone} {
		for on := range a.authorizer.byPrincipal[principal] {
			name := on.name
			if on.prefixed {
				name += "\x00" // a name with this prefix that no literal ACL has
			}
			if on.kind == kind && a.decideLocked(op, kind, name) {
				return true
			}
		}
	}
	return false
}

// Among returns the allowed ones of the operations, which have a bit each as in Kafka's authorized-operations fields.
// The value of such a field that was not asked for is returned as it is.
func (a *Access) Among(operations int32, kind kmsg.ACLResourceType, name string) int32 {
	if a == nil || operations < 0 {
		return operations
	}
	for op := Read; op <= IdempotentWrite; op++ {
		if operations&(1<<op) != 0 && !a.decide(op, kind, name) {
			operations &^= 1 << op
		}
	}
	return operations
}
