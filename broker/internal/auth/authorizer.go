// Package auth says who a client is, by TLS certificate or SASL, and what it may do, by Kafka's ACLs.
//
// It takes no locks: what changes is replaced whole behind an atomic pointer. No error that it returns holds a secret.
package auth

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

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
	rules        atomic.Pointer[rules]
}

// rules is the ACLs of one image, by the kind of resource.
type rules [kmsg.ACLResourceTypeUser + 1]struct {
	literal, prefixed map[string][]rule
	prefixLengths     []int // ascending
}

type rule struct {
	principal  string
	anyHost    bool
	hosts      netip.Prefix // matches nothing if the ACL's host is no address
	operations uint32       // a bit for each, implied ones included
	deny       bool
}

// NewAuthorizer returns an Authorizer that allows only the super users until its first Update.
func NewAuthorizer(superUsers []string, allowIfNoACL bool) *Authorizer {
	return &Authorizer{superUsers: superUsers, allowIfNoACL: allowIfNoACL}
}

// Update puts img's ACLs in force. old is the image of the last call.
func (z *Authorizer) Update(old, img *image.Image) {
	if z == nil || img.SameACLs(old) && z.rules.Load() != nil {
		return
	}
	next := new(rules)
	for i := range next {
		next[i].literal, next[i].prefixed = map[string][]rule{}, map[string][]rule{}
	}
	for acl := range img.ACLs() {
		byName := next[acl.ResourceType].literal
		if acl.PatternType == kmsg.ACLResourcePatternTypePrefixed {
			byName = next[acl.ResourceType].prefixed
		}
		byName[acl.ResourceName] = append(byName[acl.ResourceName], newRule(acl))
	}
	for i := range next {
		lengths := map[int]bool{}
		for prefix := range next[i].prefixed {
			lengths[len(prefix)] = true
		}
		next[i].prefixLengths = slices.Sorted(maps.Keys(lengths))
	}
	z.rules.Store(next)
}

func newRule(acl image.ACL) rule {
	r := rule{
		principal: acl.Principal, anyHost: acl.Host == wildcard,
		operations: 1 << acl.Operation, deny: acl.Permission == kmsg.ACLPermissionTypeDeny,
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
	all := a.authorizer.rules.Load()
	if all == nil || kind < 0 || int(kind) >= len(all) {
		return false
	}
	var f finding
	of := &all[kind]
	f.add(a, op, of.literal[name])
	f.add(a, op, of.literal[wildcard])
	for _, n := range of.prefixLengths {
		if n > len(name) {
			break
		}
		f.add(a, op, of.prefixed[name[:n]])
	}
	return !f.denied && (f.allowed || !f.ruled && a.authorizer.allowIfNoACL)
}

// finding sums up the rules on one resource.
type finding struct{ ruled, allowed, denied bool }

func (f *finding) add(a *Access, op kmsg.ACLOperation, rules []rule) {
	for i := range rules {
		r := &rules[i]
		f.ruled = true
		if r.operations&(1<<op) != 0 && (r.principal == a.principal || r.principal == everyone) && (r.anyHost || r.hosts.Contains(a.host)) {
			f.allowed, f.denied = f.allowed || !r.deny, f.denied || r.deny
		}
	}
}

// AllowsSome reports whether the operation is allowed on any resource of the kind.
func (a *Access) AllowsSome(op kmsg.ACLOperation, kind kmsg.ACLResourceType) bool {
	// No ACL names "", so it is allowed by a wildcard or by the lack of any ACL.
	if a.Allows(op, kind, "") {
		return true
	}
	all := a.authorizer.rules.Load()
	if all == nil {
		return false
	}
	for name := range all[kind].literal {
		if a.decide(op, kind, name) {
			return true
		}
	}
	for prefix := range all[kind].prefixed {
		if a.decide(op, kind, prefix+"\x00") { // a name with this prefix that no literal ACL has
			return true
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
