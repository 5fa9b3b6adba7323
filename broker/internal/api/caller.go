package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The operations that apply to each type of resource, with one bit each as in a response's authorized operations (KIP-430).
// Handlers report all of them, and guards take out those that the caller lacks.
const (
	allTopicOperations = 1<<auth.Read | 1<<auth.Write | 1<<auth.Create | 1<<auth.Delete | 1<<auth.Alter | 1<<auth.Describe |
		1<<auth.DescribeConfigs | 1<<auth.AlterConfigs
	allGroupOperations   = 1<<auth.Read | 1<<auth.Delete | 1<<auth.Describe | 1<<auth.DescribeConfigs | 1<<auth.AlterConfigs
	allClusterOperations = 1<<auth.Create | 1<<auth.Alter | 1<<auth.Describe | 1<<auth.ClusterAction | 1<<auth.DescribeConfigs |
		1<<auth.AlterConfigs | 1<<auth.IdempotentWrite
)

// caller is the client of one request, with the metadata by which the request is judged. Its check methods return nil if
// the operation is allowed, and otherwise Kafka's error for that type of resource.
type caller struct {
	auth.Caller
	handlers *Handlers
	session  *server.Session
	img      *image.Image
	// request is set if the checks that fail refuse a part of it, and so belong in the audit log. Allows is never recorded.
	request *server.Request
	// refusal, if set, is the error of every check.
	refusal error
}

func (h *Handlers) callerOf(session *server.Session) caller {
	principal := auth.Principal{Name: session.Principal, Host: session.ClientIP}
	return caller{Caller: auth.Caller{Principal: principal, Authorize: h.Authorize}, handlers: h, session: session, img: h.Images.Current()}
}

func (h *Handlers) callerOfRequest(r *server.Request) caller {
	c := h.callerOf(r.Session)
	c.request = r
	return c
}

// unrecorded returns the caller for checks that only decide what is left out of a response.
func (c caller) unrecorded() caller {
	c.request = nil
	return c
}

// isChecked reports whether the authorizer is asked about a session's requests.
func (h *Handlers) isChecked(session *server.Session) bool {
	return h.Authorize != nil && !session.Peer
}

// mayDescribeTopic is for leaving things out of a reply, which is no refusal.
func (h *Handlers) mayDescribeTopic(session *server.Session, topic string) bool {
	return !h.isChecked(session) || h.callerOf(session).Allows(auth.Describe, auth.Topic(topic))
}

// readCheckFor returns the check for Read on a partition's topic, or nil if the session is not checked. Fetches hand it on,
// to be asked at each read, because a fetch session outlives both the request that named its topics and a change of rights.
func (h *Handlers) readCheckFor(r *server.Request) func(replica.Ref) error {
	if !h.isChecked(r.Session) {
		return nil
	}
	return func(ref replica.Ref) error {
		return h.callerOfRequest(r).checkTopicRef(auth.Read, ref.ByID, ref.Topic, ref.TopicID)
	}
}

func (c caller) check(op auth.Operation, resource auth.Resource, denial error) error {
	if c.Allows(op, resource) {
		return nil
	}
	return c.deny(op, resource, cmp.Or(c.refusal, denial))
}

func (c caller) checkCluster(op auth.Operation) error {
	return c.check(op, auth.Cluster(), kerr.ClusterAuthorizationFailed)
}

func (c caller) checkGroup(op auth.Operation, id string) error {
	return c.check(op, auth.Group(id), kerr.GroupAuthorizationFailed)
}

func (c caller) checkTransactionalID(op auth.Operation, id string) error {
	return c.check(op, auth.TransactionalID(id), kerr.TransactionalIDAuthorizationFailed)
}

func (c caller) checkTopic(op auth.Operation, name string) error {
	return c.check(op, auth.Topic(name), kerr.TopicAuthorizationFailed)
}

// checkTopicID checks the topic's name, since ACLs know no IDs. An unknown ID is let through only for a caller who may use
// any topic at all, because the handler may see newer metadata in which it is known.
func (c caller) checkTopicID(op auth.Operation, id [16]byte) error {
	topic := c.img.TopicByID(id)
	if topic == nil {
		return c.check(op, auth.Everything(), kerr.UnknownTopicID)
	}
	return c.checkTopic(op, topic.Name)
}

// checkTopicRef is for an API whose newer versions name topics by ID (KIP-516).
func (c caller) checkTopicRef(op auth.Operation, byID bool, name string, id [16]byte) error {
	if byID {
		return c.checkTopicID(op, id)
	}
	return c.checkTopic(op, name)
}

// checkTopicCreation accepts Create on the cluster or on the topic (KIP-277).
func (c caller) checkTopicCreation(name string) error {
	if c.Allows(auth.Create, auth.Cluster()) {
		return nil
	}
	return c.checkTopic(auth.Create, name)
}

// checkSubscription is for a member of a consumer or share group that names the topics that it wants.
func (c caller) checkSubscription(groupID string, topics []string) error {
	err := c.checkGroup(auth.Read, groupID)
	for _, topic := range topics {
		err = cmp.Or(err, c.checkTopic(auth.Describe, topic))
	}
	return err
}

// checkConfigResource checks the resource that owns some settings. Those of brokers and all others belong to the cluster.
func (c caller) checkConfigResource(op auth.Operation, resourceType kmsg.ConfigResourceType, name string) error {
	switch resourceType {
	case kmsg.ConfigResourceTypeTopic:
		return c.checkTopic(op, name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.checkGroup(op, name)
	}
	return c.checkCluster(op)
}

// checkSettingChange applies the TopicRules to one setting of an existing resource. Unsetting it needs no further right.
func (c caller) checkSettingChange(resourceName, setting string, value *string) error {
	if value == nil {
		return nil
	}
	err := c.handlers.TopicRules.AuthorizeSettingChange(c.Caller, c.img, resourceName, setting, *value)
	return c.denyIndirect(auth.Topic(resourceName), err)
}

// cannotDescribe reports whether the resource must be left out of what the caller is shown.
func (c caller) cannotDescribe(resource auth.Resource) bool {
	return !c.Allows(auth.Describe, resource)
}

// allowedOperations clears the bits of the operations that are denied. A negative value, which means that the client did not
// ask, is returned as it is.
func (c caller) allowedOperations(operations int32, resource auth.Resource) int32 {
	if operations < 0 {
		return operations
	}
	for op := auth.Read; op <= auth.IdempotentWrite; op++ {
		if operations&(1<<op) != 0 && !c.Allows(op, resource) {
			operations &^= 1 << op
		}
	}
	return operations
}

// allowedClusterOperations shows none to a caller who may not describe the cluster, as Kafka does.
func (c caller) allowedClusterOperations(operations int32) int32 {
	if operations > 0 && c.cannotDescribe(auth.Cluster()) {
		return 0
	}
	return c.allowedOperations(operations, auth.Cluster())
}
