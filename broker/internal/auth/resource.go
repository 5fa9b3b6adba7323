package auth

import (
	"net/netip"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Operation is what a principal wants to do with a resource.
type Operation = kmsg.ACLOperation

// The operations that the broker asks about.
const (
	All             = kmsg.ACLOperationAll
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
	CreateTokens    = kmsg.ACLOperationCreateTokens
)

const (
	// ClusterName is the name of the one cluster resource.
	ClusterName = "kafka-cluster"
	// UserPrefix turns a user's name into a principal's.
	UserPrefix = "User:"
	// Anonymous names the principal of a client that has not said who it is.
	Anonymous = UserPrefix + "ANONYMOUS"
)

// Principal is who asks, and from where.
type Principal struct {
	// Name has the form "User:alice".
	Name string
	// Host is the client's address. The zero address matches only ACLs for any host.
	Host netip.Addr
}

// Resource is what a principal wants to act on.
type Resource struct {
	Type  kmsg.ACLResourceType
	Name  string
	scope scope
}

// scope says whether a Resource stands for one resource or for several.
type scope int8

const (
	oneResource scope = iota
	anyOfItsType
	allResources
)

// Cluster returns the resource that stands for the cluster as a whole.
func Cluster() Resource { return Resource{Type: kmsg.ACLResourceTypeCluster, Name: ClusterName} }

// Topic returns the resource of a topic, which need not exist.
func Topic(name string) Resource { return Resource{Type: kmsg.ACLResourceTypeTopic, Name: name} }

// Group returns the resource of a group of any protocol.
func Group(id string) Resource { return Resource{Type: kmsg.ACLResourceTypeGroup, Name: id} }

// TransactionalID returns the resource of a transactional producer.
func TransactionalID(id string) Resource {
	return Resource{Type: kmsg.ACLResourceTypeTransactionalId, Name: id}
}

// User returns the resource of a principal such as "User:alice", in whose name another wants to act (KIP-373).
func User(principal string) Resource {
	return Resource{Type: kmsg.ACLResourceTypeUser, Name: principal}
}

// AnyTopic returns a resource on which an operation is allowed if it is allowed on at least one topic name (KIP-679).
func AnyTopic() Resource { return Resource{Type: kmsg.ACLResourceTypeTopic, scope: anyOfItsType} }

// Everything returns a resource that no ACL can grant, so that only super users are allowed anything on it. It is what to
// ask about when the real resource cannot be named.
func Everything() Resource { return Resource{Type: kmsg.ACLResourceTypeAny, scope: allResources} }
