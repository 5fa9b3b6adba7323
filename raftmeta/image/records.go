package image

import (
	"fmt"

	"github.com/klamm-mq/klamm/internal/codec"
)

// Record is one change to the metadata. Each states a new value rather than a difference.
// A record must not be modified once it has been applied: the image shares its slices and maps.
type Record interface {
	kind() recordKind
	// fields lists the stored fields once, for both writing and reading. Their order is the format.
	fields(*codec.Codec)
	// apply fails if the record does not fit the image, which can only mean that the log is corrupt.
	apply(*builder) error
}

// recordKind tells the types of record apart in storage, so a number is never changed or reused.
type recordKind int16

const (
	clusterKind      recordKind = 1
	votersKind       recordKind = 2
	featureKind      recordKind = 3
	brokerKind       recordKind = 4
	removeBrokerKind recordKind = 5
	topicKind        recordKind = 6
	partitionKind    recordKind = 7
	removeTopicKind  recordKind = 8
	configsKind      recordKind = 9
	producerIDsKind  recordKind = 10
	replyKind        recordKind = 11
	aclKind          recordKind = 12
	credentialKind   recordKind = 13
	quotaKind        recordKind = 14
	seededKind       recordKind = 15
	growingTopicKind recordKind = 16

	balancePlanKind      recordKind = 17
	balanceProgressKind  recordKind = 18
	pinnedPartitionsKind recordKind = 19

	mirrorKind      recordKind = 22
	topicMirrorKind recordKind = 23
	mirroredACLKind recordKind = 24

	remotePointerKind recordKind = 28
	restoredTopicKind recordKind = 29
	bucketKind        recordKind = 30
	deletedTopicKind  recordKind = 31
	purgeTopicKind    recordKind = 32
)

// ClusterRecord names the cluster and holds the controller's static min.insync.replicas (0 if unset).
type ClusterRecord struct {
	ID            string
	DefaultMinISR int32
}

// VotersRecord lists the node IDs of the Raft voters, sorted.
type VotersRecord struct{ IDs []int32 }

// FeatureRecord finalizes a feature's level.
type FeatureRecord struct {
	Name  string
	Level int16
}

// BrokerRecord adds or replaces a registration.
type BrokerRecord struct{ Broker Broker }

// RemoveBrokerRecord removes a registration.
type RemoveBrokerRecord struct{ ID int32 }

// TopicRecord adds a topic. Its partitions follow in the same command.
type TopicRecord struct {
	Name string
	ID   [16]byte
}

// PartitionRecord replaces a partition, or adds the topic's next one.
type PartitionRecord struct {
	TopicID   [16]byte
	Index     int32
	Partition *Partition
}

// RemoveTopicRecord deletes a topic and puts the deletion on record.
type RemoveTopicRecord struct{ ID [16]byte }

// GrowingTopicRecord says whether a topic gains replicas as the cluster gains brokers.
type GrowingTopicRecord struct {
	TopicID [16]byte
	Growing bool
}

// ConfigsRecord replaces all the dynamic settings of a resource.
type ConfigsRecord struct {
	Kind    ConfigKind
	Name    string
	Configs map[string]string
}

// ProducerIDsRecord marks every producer ID below Next as handed out.
type ProducerIDsRecord struct{ Next int64 }

// ReplyRecord keeps the reply to an admin request, so that a retry gets it instead of running again.
type ReplyRecord struct {
	RequestID [16]byte
	Reply     []byte
}

func (*ClusterRecord) kind() recordKind      { return clusterKind }
func (*VotersRecord) kind() recordKind       { return votersKind }
func (*FeatureRecord) kind() recordKind      { return featureKind }
func (*BrokerRecord) kind() recordKind       { return brokerKind }
func (*RemoveBrokerRecord) kind() recordKind { return removeBrokerKind }
func (*TopicRecord) kind() recordKind        { return topicKind }
func (*PartitionRecord) kind() recordKind    { return partitionKind }
func (*RemoveTopicRecord) kind() recordKind  { return removeTopicKind }
func (*GrowingTopicRecord) kind() recordKind { return growingTopicKind }
func (*ConfigsRecord) kind() recordKind      { return configsKind }
func (*ProducerIDsRecord) kind() recordKind  { return producerIDsKind }
func (*ReplyRecord) kind() recordKind        { return replyKind }

// newRecord returns an empty record to decode into, or nil for a kind that this build does not know.
func newRecord(kind recordKind) Record {
	switch kind {
	case clusterKind:
		return &ClusterRecord{}
	case votersKind:
		return &VotersRecord{}
	case featureKind:
		return &FeatureRecord{}
	case brokerKind:
		return &BrokerRecord{}
	case removeBrokerKind:
		return &RemoveBrokerRecord{}
	case topicKind:
		return &TopicRecord{}
	case partitionKind:
		return &PartitionRecord{Partition: &Partition{}}
	case removeTopicKind:
		return &RemoveTopicRecord{}
	case configsKind:
		return &ConfigsRecord{}
	case producerIDsKind:
		return &ProducerIDsRecord{}
	case replyKind:
		return &ReplyRecord{}
	case aclKind:
		return &ACLRecord{}
	case credentialKind:
		return &CredentialRecord{}
	case quotaKind:
		return &QuotaRecord{}
	case seededKind:
		return &SeededRecord{}
	case remotePointerKind:
		return &RemotePointerRecord{}
	case restoredTopicKind:
		return &RestoredTopicRecord{}
	case bucketKind:
		return &Bucket{}
	case deletedTopicKind:
		return &DeletedTopic{}
	case purgeTopicKind:
		return &PurgeTopicRecord{}
	case mirrorKind:
		return &MirrorRecord{}
	case topicMirrorKind:
		return &TopicMirrorRecord{}
	case mirroredACLKind:
		return &MirroredACLRecord{}
	case growingTopicKind:
		return &GrowingTopicRecord{}
	case balancePlanKind:
		return &BalancePlanRecord{}
	case balanceProgressKind:
		return &BalanceProgressRecord{}
	case pinnedPartitionsKind:
		return &PinnedPartitionsRecord{}
	}
	return nil
}

// codeRecord writes or reads a record's kind, version and fields. A record has no length, so an unknown one cannot be
// skipped. It must not be either, since this node's metadata would then differ from the others'.
func codeRecord(c *codec.Codec, r *Record) {
	var kind recordKind
	var version int16
	if !c.Reading() {
		kind, version = (*r).kind(), versionOf(*r)
	}

	codec.Number(c, &kind)
	codec.Number(c, &version)
	if c.Reading() {
		*r = newRecord(kind)
		if version < 0 || int(version) >= len(recordVersions(kind)) {
			c.Fail(fmt.Errorf("%w: record kind %d, version %d", ErrUnknownFormat, kind, version))
			return
		}
	}

	c.Version = version
	(*r).fields(c)
}

func (r *ClusterRecord) fields(c *codec.Codec) {
	codec.Text(c, &r.ID)
	codec.Number(c, &r.DefaultMinISR)
}

func (r *VotersRecord) fields(c *codec.Codec) { codec.List(c, &r.IDs, codec.Number) }

func (r *FeatureRecord) fields(c *codec.Codec) {
	codec.Text(c, &r.Name)
	codec.Number(c, &r.Level)
}

// version is 1, which added Sickness, only for a broker that is sick, and 2 only for one that was started cordoned.
func (r *BrokerRecord) version() int16 {
	if r.Broker.StartedCordoned {
		return 2
	}
	if r.Broker.Sickness != Well {
		return 1
	}
	return 0
}

func (r *BrokerRecord) fields(c *codec.Codec) {
	broker := &r.Broker
	codec.Number(c, &broker.ID)
	codec.Number(c, &broker.Epoch)
	c.ID(&broker.Incarnation)
	c.ID(&broker.DirectoryID)
	codec.Text(c, &broker.Rack)
	codec.List(c, &broker.Endpoints, func(c *codec.Codec, e *Endpoint) {
		codec.Text(c, &e.Listener)
		codec.Text(c, &e.Host)
		codec.Number(c, &e.Port)
	})

	codec.Text(c, &broker.PeerAddr)
	c.Flag(&broker.Fenced)
	c.Flag(&broker.Stopping)
	codec.List(c, &broker.Features, func(c *codec.Codec, f *FeatureRange) {
		codec.Text(c, &f.Name)
		codec.Number(c, &f.Min)
		codec.Number(c, &f.Max)
	})

	codec.Number(c, &broker.EmptiedEpoch)
	if c.Version >= 1 {
		codec.Number(c, &broker.Sickness)
	}
	if c.Version >= 2 {
		c.Flag(&broker.StartedCordoned)
	}
}

func (r *RemoveBrokerRecord) fields(c *codec.Codec) { codec.Number(c, &r.ID) }

func (r *TopicRecord) fields(c *codec.Codec) {
	codec.Text(c, &r.Name)
	c.ID(&r.ID)
}

func (r *PartitionRecord) fields(c *codec.Codec) {
	p := r.Partition
	c.ID(&r.TopicID)
	for _, n := range []*int32{&r.Index, &p.Leader, &p.LeaderEpoch, &p.PartitionEpoch, &p.LossyEpoch} {
		codec.Number(c, n)
	}
	for _, ids := range []*[]int32{&p.Replicas, &p.ISR, &p.ELR, &p.LastKnownELR, &p.Adding, &p.Removing, &p.Original} {
		codec.List(c, ids, codec.Number)
	}
}

func (r *RemoveTopicRecord) fields(c *codec.Codec) { c.ID(&r.ID) }

func (r *GrowingTopicRecord) fields(c *codec.Codec) {
	c.ID(&r.TopicID)
	c.Flag(&r.Growing)
}

func (r *ConfigsRecord) fields(c *codec.Codec) {
	codec.Number(c, &r.Kind)
	codec.Text(c, &r.Name)
	c.StringMap(&r.Configs)
}

func (r *ProducerIDsRecord) fields(c *codec.Codec) { codec.Number(c, &r.Next) }

func (r *ReplyRecord) fields(c *codec.Codec) {
	c.ID(&r.RequestID)
	codec.Text(c, &r.Reply)
}
