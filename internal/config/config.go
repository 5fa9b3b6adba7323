package config

import (
	"net/netip"
	"time"
)

// Unset is the value of a setting whose default depends on the cluster, when nobody has set it.
const Unset = -1

// Listener is one entry of listeners or advertised.listeners.
type Listener struct {
	Name string // in capitals
	Host string // without brackets; "" is every interface
	Port int32
}

// Voter is one entry of controller.quorum.voters.
type Voter struct {
	ID   int32
	Addr string // host:port
}

// Broker holds a broker's static settings with the dynamic ones applied. The defaults for topics and groups are reached through
// its methods Topic and Group.
//
// The help in the tables says what each setting means. A field without a tag is filled by newBroker.
type Broker struct {
	NodeID        int32  `config:"node.id"`
	LogDir        string // log.dirs, or else log.dir
	BrokerRack    string `config:"broker.rack"`
	ClusterID     string `config:"cluster.id"`
	ClusterSecret string `config:"cluster.secret"`

	ClusterSecretAccepted string `config:"cluster.secret.accepted"`
	ClusterSecretRequired bool   `config:"cluster.secret.required"`
	ClusterTLSMode        string `config:"cluster.tls.mode"` // TLSAccepted, TLSPreferred or TLSRequired

	Listeners                   []Listener        // nil if unset; controller listeners included
	AdvertisedListeners         []Listener        // nil if unset
	ListenerSecurityProtocolMap map[string]string // nil if unset
	ControllerListenerNames     []string
	ControllerQuorumVoters      []Voter
	InterBrokerListenerName     string

	HTTPAllowedHosts     []string `config:"http.allowed.hosts"`
	HTTPAnonymousChanges string   `config:"http.anonymous.changes.enable"` // "true", "false", or "" if unset
	HTTPPprofEnable      bool     `config:"http.pprof.enable"`
	HTTPSSLEnable        string   `config:"http.ssl.enable"` // "true", "false", or "" if unset

	SchemaRegistryListen   string `config:"schema.registry.listen"`
	SchemaRegistryMaxBytes int64  `config:"schema.registry.max.bytes"`

	SecurityInterBrokerProtocol string `config:"security.inter.broker.protocol"`
	InitialUserName             string `config:"initial.user.name"`
	InitialUserPassword         string `config:"initial.user.password"`
	AuthorizerClassName         string `config:"authorizer.class.name"` // "": no ACLs
	SuperUsers                  []string
	AllowEveryoneIfNoACLFound   bool          `config:"allow.everyone.if.no.acl.found"`
	QuotaWindowNum              int           `config:"quota.window.num"`
	QuotaWindowSize             time.Duration `config:"quota.window.size.seconds"`

	ControllerQuotaWindowNum  int           `config:"controller.quota.window.num"`
	ControllerQuotaWindowSize time.Duration `config:"controller.quota.window.size.seconds"`
	MaxConnectionCreationRate int           `config:"max.connection.creation.rate"`

	MaxConnections               int `config:"max.connections"`
	MaxConnectionsPerIP          int `config:"max.connections.per.ip"`
	MaxConnectionsPerIPOverrides map[netip.Addr]int

	SocketRequestMaxBytes int           `config:"socket.request.max.bytes"`
	QueuedMaxRequestBytes int64         `config:"queued.max.request.bytes"` // not positive: no limit
	ConnectionsMaxIdle    time.Duration `config:"connections.max.idle.ms"`

	FetchMaxBytes                        int `config:"fetch.max.bytes"`
	MaxIncrementalFetchSessionCacheSlots int `config:"max.incremental.fetch.session.cache.slots"`
	MaxRequestPartitionSizeLimit         int `config:"max.request.partition.size.limit"`

	AutoCreateTopicsEnable      bool          `config:"auto.create.topics.enable"`
	DeleteTopicEnable           bool          `config:"delete.topic.enable"`
	NumPartitions               int32         `config:"num.partitions"`
	MaxPartitions               int           `config:"max.partitions"`
	DefaultReplicationFactor    int16         `config:"default.replication.factor"` // or Unset; see ReplicationFactor
	MinInsyncReplicas           int           `config:"min.insync.replicas"`        // or Unset
	UncleanLeaderElectionEnable bool          `config:"unclean.leader.election.enable"`
	AutoLeaderRebalanceEnable   bool          `config:"auto.leader.rebalance.enable"`
	ControlledShutdownEnable    bool          `config:"controlled.shutdown.enable"`
	ControlledShutdownWait      time.Duration `config:"controlled.shutdown.wait.ms"`
	BrokerSessionTimeout        time.Duration `config:"broker.session.timeout.ms"`
	BrokerHeartbeatInterval     time.Duration `config:"broker.heartbeat.interval.ms"`

	CordonedLogDirs         string        `config:"cordoned.log.dirs"`
	AutoBalanceEnable       bool          `config:"auto.balance.enable"`
	AutoBalanceInterval     time.Duration `config:"auto.balance.interval.ms"`
	AutoBalanceRebuildDelay time.Duration `config:"auto.balance.rebuild.delay.ms"`
	AutoBalanceThrottle     int64         `config:"auto.balance.throttle.bytes.per.second"`

	MirrorSourcesDir        string        `config:"mirror.sources.dir"`
	MirrorSyncInterval      time.Duration `config:"mirror.sync.interval.ms"`
	MirrorMaxBytesPerSecond int64         `config:"mirror.max.bytes.per.second"` // MaxInt64: no limit

	ReplicaLagTimeMax                time.Duration `config:"replica.lag.time.max.ms"`
	NumReplicaFetchers               int           `config:"num.replica.fetchers"`
	ReplicaFetchMaxBytes             int           `config:"replica.fetch.max.bytes"`
	ReplicaFetchResponseMaxBytes     int           `config:"replica.fetch.response.max.bytes"`
	ReplicaFetchWaitMax              time.Duration `config:"replica.fetch.wait.max.ms"`
	ReplicaFetchBackoff              time.Duration `config:"replica.fetch.backoff.ms"`
	RackAwareReplicaSelector         bool          // replica.selector.class lets a consumer read from a follower in its rack
	LeaderReplicationThrottledRate   int64         `config:"leader.replication.throttled.rate"`   // bytes a second; MaxInt64: none
	FollowerReplicationThrottledRate int64         `config:"follower.replication.throttled.rate"` // the same

	LogRetentionCheckInterval     time.Duration `config:"log.retention.check.interval.ms"`
	LogCleanerEnable              bool          `config:"log.cleaner.enable"`
	LogCleanerBackoff             time.Duration `config:"log.cleaner.backoff.ms"`
	LogCleanerDedupeBufferSize    int64         `config:"log.cleaner.dedupe.buffer.size"`
	LogCleanerIOMaxBytesPerSecond float64       `config:"log.cleaner.io.max.bytes.per.second"` // MaxFloat64: no limit
	LogFreeSpaceFloorBytes        int64         `config:"log.free.space.floor.bytes"`
	LogScrubBytesPerSecond        int64         `config:"log.scrub.bytes.per.second"` // 0: no scrub
	LogOpenFilesMax               int           `config:"log.open.files.max"`

	OffsetsTopicNumPartitions     int32         `config:"offsets.topic.num.partitions"`
	OffsetsTopicReplicationFactor int16         `config:"offsets.topic.replication.factor"` // or Unset
	OffsetsTopicSegmentBytes      int64         `config:"offsets.topic.segment.bytes"`
	OffsetsRetention              time.Duration `config:"offsets.retention.minutes"`
	OffsetsRetentionCheckInterval time.Duration `config:"offsets.retention.check.interval.ms"`
	OffsetsCommitTimeout          time.Duration `config:"offsets.commit.timeout.ms"`
	OffsetMetadataMaxBytes        int           `config:"offset.metadata.max.bytes"`

	// GroupInitialRebalanceDelay is negative if it is unset. InitialRebalanceDelay resolves it.
	GroupInitialRebalanceDelay time.Duration `config:"group.initial.rebalance.delay.ms"`

	GroupMinSessionTimeout             time.Duration `config:"group.min.session.timeout.ms"`
	GroupMaxSessionTimeout             time.Duration `config:"group.max.session.timeout.ms"`
	MaxGroups                          int           `config:"max.groups"`
	GroupCoordinatorMaxBytes           int64         `config:"group.coordinator.max.bytes"`
	GroupMaxSize                       int           `config:"group.max.size"`
	GroupConsumerMinSessionTimeout     time.Duration `config:"group.consumer.min.session.timeout.ms"`
	GroupConsumerMaxSessionTimeout     time.Duration `config:"group.consumer.max.session.timeout.ms"`
	GroupConsumerMinHeartbeatInterval  time.Duration `config:"group.consumer.min.heartbeat.interval.ms"`
	GroupConsumerMaxHeartbeatInterval  time.Duration `config:"group.consumer.max.heartbeat.interval.ms"`
	GroupConsumerMinAssignmentInterval time.Duration `config:"group.consumer.min.assignment.interval.ms"`
	GroupConsumerMaxAssignmentInterval time.Duration `config:"group.consumer.max.assignment.interval.ms"`
	GroupConsumerMaxSize               int           `config:"group.consumer.max.size"`
	GroupCoordinatorRebalanceProtocols []string      `config:"group.coordinator.rebalance.protocols"`

	// GroupConsumerAssignors holds "uniform", "range" or both. The first is the default.
	GroupConsumerAssignors []string `config:"group.consumer.assignors"`
	// GroupConsumerMigrationPolicy is "bidirectional", "upgrade", "downgrade" or "disabled".
	GroupConsumerMigrationPolicy string `config:"group.consumer.migration.policy"`

	GroupShareMaxSize            int           `config:"group.share.max.size"`
	GroupShareMaxShareSessions   int           `config:"group.share.max.share.sessions"`
	ShareCoordinatorWriteTimeout time.Duration `config:"share.coordinator.write.timeout.ms"`
	DeadLetterAutoCreateTopics   bool          `config:"errors.deadletterqueue.auto.create.topics.enable"`
	DeadLetterTopicPrefix        string        `config:"errors.deadletterqueue.topic.name.prefix"`

	TransactionStateLogNumPartitions                   int32         `config:"transaction.state.log.num.partitions"`
	TransactionStateLogReplicationFactor               int16         `config:"transaction.state.log.replication.factor"` // or Unset
	TransactionStateLogMinISR                          int           `config:"transaction.state.log.min.isr"`            // or Unset
	TransactionStateLogSegmentBytes                    int64         `config:"transaction.state.log.segment.bytes"`
	TransactionMaxTimeout                              time.Duration `config:"transaction.max.timeout.ms"`
	TransactionPartitionVerificationEnable             bool          `config:"transaction.partition.verification.enable"`
	TransactionRemoveExpiredTransactionCleanupInterval time.Duration `config:"transaction.remove.expired.transaction.cleanup.interval.ms"`
	TransactionalIDExpiration                          time.Duration `config:"transactional.id.expiration.ms"`
	ProducerIDExpiration                               time.Duration `config:"producer.id.expiration.ms"`
	MaxTransactionalIDs                                int64         `config:"max.transactional.ids"`
	MaxProducerStates                                  int64         `config:"max.producer.states"`
	ScheduleMaxPendingRecords                          int64         `config:"schedule.max.pending.records"`

	Remote Remote

	// These are the layers that the fields above were resolved from, as values that setting.parse has returned.
	startSettings
	cluster map[string]string // the dynamic defaults for all brokers
	node    map[string]string // the dynamic settings of this broker

	// These are resolved once, and shared by every topic and group that has no overrides.
	topic *Topic
	group *Group
}

// Topic holds a topic's effective settings.
type Topic struct {
	Compact, Delete bool // cleanup.policy

	Retention          time.Duration `config:"retention.ms"`
	RetentionBytes     int64         `config:"retention.bytes"` // negative: unlimited
	SegmentBytes       int64         `config:"segment.bytes"`
	Segment            time.Duration `config:"segment.ms"`
	SegmentJitter      time.Duration `config:"segment.jitter.ms"`
	IndexIntervalBytes int           `config:"index.interval.bytes"`
	FlushMessages      int64         `config:"flush.messages"`
	Flush              time.Duration `config:"flush.ms"`
	MaxMessageBytes    int           `config:"max.message.bytes"`

	MaxDecompressedMessageBytes int `config:"max.decompressed.message.bytes"`

	DeleteRetention        time.Duration `config:"delete.retention.ms"`
	MinCompactionLag       time.Duration `config:"min.compaction.lag.ms"`
	MaxCompactionLag       time.Duration `config:"max.compaction.lag.ms"`
	MinCleanableDirtyRatio float64       `config:"min.cleanable.dirty.ratio"`

	CompressionType      string `config:"compression.type"` // "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"
	CompressionGzipLevel int    `config:"compression.gzip.level"`
	CompressionLZ4Level  int    `config:"compression.lz4.level"`
	CompressionZstdLevel int    `config:"compression.zstd.level"`

	DeliveryDelay  time.Duration `config:"delivery.delay.ms"`
	ScheduleTarget string        `config:"schedule.target.topic"` // empty unless the topic is a schedule

	Remote TopicRemote

	KeySchemaValidation      bool   `config:"confluent.key.schema.validation"`
	ValueSchemaValidation    bool   `config:"confluent.value.schema.validation"`
	KeySubjectNameStrategy   string `config:"confluent.key.subject.name.strategy"`
	ValueSubjectNameStrategy string `config:"confluent.value.subject.name.strategy"`
	SchemaValidationLevel    string `config:"schema.validation.level"` // "id", "payload"
	SchemaContextName        string `config:"confluent.schema.validation.context.name"`

	DeadLetterEnable bool `config:"errors.deadletterqueue.group.enable"`

	SchemaRegistryStore bool `config:"schema.registry.store"`

	LogAppendTime bool // message.timestamp.type
	// The timestamp bounds stay in milliseconds, since record timestamps reach further than a Duration does.
	MessageTimestampBeforeMaxMs int64 `config:"message.timestamp.before.max.ms"`
	MessageTimestampAfterMaxMs  int64 `config:"message.timestamp.after.max.ms"`

	MinInsyncReplicas           int  `config:"min.insync.replicas"` // or Unset
	UncleanLeaderElectionEnable bool `config:"unclean.leader.election.enable"`

	LeaderReplicationThrottledReplicas   ThrottledReplicas `config:"leader.replication.throttled.replicas"`
	FollowerReplicationThrottledReplicas ThrottledReplicas `config:"follower.replication.throttled.replicas"`
}

// Group holds a group's effective settings.
type Group struct {
	ConsumerSessionTimeout     time.Duration `config:"consumer.session.timeout.ms"`
	ConsumerHeartbeatInterval  time.Duration `config:"consumer.heartbeat.interval.ms"`
	ConsumerAssignmentInterval time.Duration `config:"consumer.assignment.interval.ms"`

	ShareSessionTimeout          time.Duration `config:"share.session.timeout.ms"`
	ShareHeartbeatInterval       time.Duration `config:"share.heartbeat.interval.ms"`
	ShareAssignmentInterval      time.Duration `config:"share.assignment.interval.ms"`
	ShareRecordLockDuration      time.Duration `config:"share.record.lock.duration.ms"`
	ShareRenewAcknowledgeEnable  bool          `config:"share.renew.acknowledge.enable"`
	ShareDeliveryCountLimit      int16         `config:"share.delivery.count.limit"`
	SharePartitionMaxRecordLocks int64         `config:"share.partition.max.record.locks"`
	ShareIsolationLevel          string        `config:"share.isolation.level"` // "read_committed", "read_uncommitted"
	ShareAutoOffsetReset         OffsetReset   `config:"share.auto.offset.reset"`
	ShareRetryBackoff            time.Duration `config:"share.retry.backoff.ms"`
	ShareRetryBackoffMax         time.Duration `config:"share.retry.backoff.max.ms"`

	DeadLetterTopic string `config:"errors.deadletterqueue.topic.name"` // empty for none
	DeadLetterCopy  bool   `config:"errors.deadletterqueue.copy.record.enable"`
}

// ThrottledReplicas is the set of a topic's replicas whose replication is throttled.
type ThrottledReplicas struct {
	all      bool
	replicas map[[2]int32]bool // The key is a partition and a broker's ID.
}

// Has reports whether the partition's replica on that broker is throttled.
func (t ThrottledReplicas) Has(partition, broker int32) bool {
	return t.all || t.replicas[[2]int32{partition, broker}]
}

// ReplicationFactor resolves one of the replication factor settings in a cluster of that size. Unset, it is 3, or the
// cluster's size if that is less.
func ReplicationFactor(setting int16, clusterSize int) int16 {
	if setting != Unset {
		return setting
	}
	return int16(max(1, min(3, clusterSize)))
}

// InitialRebalanceDelay resolves group.initial.rebalance.delay.ms in a cluster of that size. Unset, it is Kafka's three
// seconds in a cluster, and 0 on a lone broker, where a developer or a test is usually waiting for the first record.
func (b *Broker) InitialRebalanceDelay(clusterSize int) time.Duration {
	switch {
	case b.GroupInitialRebalanceDelay >= 0:
		return b.GroupInitialRebalanceDelay
	case clusterSize > 1:
		return 3 * time.Second
	}
	return 0
}
