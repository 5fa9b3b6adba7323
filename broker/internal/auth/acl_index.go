package auth

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// wildcard stands in an ACL for every resource name or every host.
	wildcard     = "*"
	anyPrincipal = UserPrefix + wildcard
)

// aclIndex finds the ACLs about a resource without a scan, and is changed one ACL at a time, so that neither cost grows
// with the number of ACLs. It does no locking.
type aclIndex struct {
	byPrincipal map[string]map[resourcePattern][]rule
	// aclCounts has the number of ACLs on each pattern, whatever their principal. It holds no zeros.
	aclCounts map[resourcePattern]int
	// prefixLengths has the lengths of the prefixes in use, ascending. A lookup tries only those prefixes of a name.
	prefixLengths []prefixLength
	// size is the number of ACLs.
	size int64
}

// resourcePattern is the set of resources that an ACL is about (KIP-290).
type resourcePattern struct {
	name         string
	resourceType kmsg.ACLResourceType
	prefixed     bool
}

// prefixLength counts the prefixed ACLs whose prefix has one length.
type prefixLength struct{ length, count int }

// rule is an ACL without its principal and its pattern, in a form that is quick to test.
type rule struct {
	anyHost bool
	// hosts matches nothing if the ACL's host is not an address or a network.
	hosts netip.Prefix
	// operations has one bit for each operation, implied ones included.
	operations uint32
	deny       bool
}

// aclMatch sums up the ACLs about one resource.
type aclMatch struct {
	// anyACL is set if there is an ACL about the resource, even one for another principal or operation.
	anyACL          bool
	allowed, denied bool
}

func newACLIndex() *aclIndex {
	return &aclIndex{byPrincipal: map[string]map[resourcePattern][]rule{}, aclCounts: map[resourcePattern]int{}}
}

// clone returns a copy that shares no memory with x.
func (x *aclIndex) clone() *aclIndex {
	clone := &aclIndex{
		byPrincipal: make(map[string]map[resourcePattern][]rule, len(x.byPrincipal)),
		aclCounts:   maps.Clone(x.aclCounts), prefixLengths: slices.Clone(x.prefixLengths), size: x.size,
	}
	for principal, byPattern := range x.byPrincipal {
		copied := make(map[resourcePattern][]rule, len(byPattern))
		for pattern, rules := range byPattern {
			copied[pattern] = slices.Clone(rules)
		}
		clone.byPrincipal[principal] = copied
	}
	return clone
}

func (x *aclIndex) match(principal Principal, op Operation, resource Resource) (found aclMatch) {
	ownRules, commonRules := x.byPrincipal[principal.Name], x.byPrincipal[anyPrincipal]
	try := func(pattern resourcePattern) {
		if x.aclCounts[pattern] == 0 {
			return
		}
		found.anyACL = true
		found.addRules(ownRules[pattern], principal.Host, op)
		found.addRules(commonRules[pattern], principal.Host, op)
	}

	try(resourcePattern{name: resource.Name, resourceType: resource.Type})
	try(resourcePattern{name: wildcard, resourceType: resource.Type})
	for _, prefix := range x.prefixLengths {
		if prefix.length > len(resource.Name) {
			break
		}
		try(resourcePattern{name: resource.Name[:prefix.length], resourceType: resource.Type, prefixed: true})
	}
	return found
}

func (m *aclMatch) addRules(rules []rule, host netip.Addr, op Operation) {
	for i := range rules {
		switch {
		case !rules[i].appliesTo(host, op):
		case rules[i].deny:
			m.denied = true
		default:
			m.allowed = true
		}
	}
}

func (r *rule) appliesTo(host netip.Addr, op Operation) bool {
	return r.operations&(1<<op) != 0 && (r.anyHost || r.hosts.Contains(host))
}

func (x *aclIndex) add(acl image.ACL) {
	rules := x.byPrincipal[acl.Principal]
	if rules == nil {
		rules = map[resourcePattern][]rule{}
		x.byPrincipal[acl.Principal] = rules
	}

	pattern := patternOf(acl)
	rules[pattern] = append(rules[pattern], ruleOf(acl))
	x.count(pattern, +1)
}

// remove takes out an ACL that has been added.
func (x *aclIndex) remove(acl image.ACL) {
	rules, pattern := x.byPrincipal[acl.Principal], patternOf(acl)

	// Two ACLs that spell one address differently have equal rules, and only one of those must go.
	i := slices.Index(rules[pattern], ruleOf(acl))
	rules[pattern] = slices.Delete(rules[pattern], i, i+1)

	if len(rules[pattern]) == 0 {
		delete(rules, pattern)
	}
	if len(rules) == 0 {
		delete(x.byPrincipal, acl.Principal)
	}
	x.count(pattern, -1)
}

// count keeps size, aclCounts and prefixLengths in step with the rules.
func (x *aclIndex) count(pattern resourcePattern, delta int) {
	x.size += int64(delta)
	x.aclCounts[pattern] += delta
	if x.aclCounts[pattern] == 0 {
		delete(x.aclCounts, pattern)
	}
	if !pattern.prefixed {
		return
	}

	length := len(pattern.name)
	i, found := slices.BinarySearchFunc(x.prefixLengths, length, func(p prefixLength, length int) int { return p.length - length })
	if !found {
		x.prefixLengths = slices.Insert(x.prefixLengths, i, prefixLength{length: length})
	}
	x.prefixLengths[i].count += delta
	if x.prefixLengths[i].count == 0 {
		x.prefixLengths = slices.Delete(x.prefixLengths, i, i+1)
	}
}

func patternOf(acl image.ACL) resourcePattern {
	prefixed := acl.PatternType == kmsg.ACLResourcePatternTypePrefixed
	return resourcePattern{name: acl.ResourceName, resourceType: acl.ResourceType, prefixed: prefixed}
}

func ruleOf(acl image.ACL) rule {
	deny := acl.Permission == kmsg.ACLPermissionTypeDeny
	return rule{anyHost: acl.Host == wildcard, hosts: parseHosts(acl.Host), operations: operationBits(acl.Operation, deny), deny: deny}
}

// parseHosts takes an address or a network. For any other text it returns a prefix that contains nothing.
func parseHosts(host string) netip.Prefix {
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	if err != nil {
		network, _ := netip.ParsePrefix(host)
		return network
	}
	addr = addr.Unmap()
	return netip.PrefixFrom(addr, addr.BitLen())
}

// operationBits returns the operations that an ACL covers. As in Kafka, the right to use or change a resource implies the
// right to describe it, while a denial implies nothing.
func operationBits(op Operation, deny bool) uint32 {
	switch {
	case op == All:
		return math.MaxUint32
	case deny:
		return 1 << op
	case op == Read, op == Write, op == Delete, op == Alter:
		return 1<<op | 1<<Describe
	case op == AlterConfigs:
		return 1<<op | 1<<DescribeConfigs
	}
	return 1 << op
}
