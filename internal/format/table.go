package format

// Each constant in this file is the first format level that allows the item. "The first release" is the one that knows only
// level 1. Something that it ignores safely belongs to level 1, however new it is.

// Records of the metadata log.
const (
	MetadataRecordsV0  Item = 1 // version 0 of the record kinds 1 to 15
	BrokerSickness     Item = 2 // version 1 of the broker record
	GrowingTopicRecord Item = 2 // the record kind 16
	BalanceRecords     Item = 2 // the record kinds 17 to 19, and the settings auto.balance.*
	CordonedBrokers    Item = 2 // version 2 of the broker record, and the setting cordoned.log.dirs
	RateQuotas         Item = 2 // version 1 of the quota record, and the setting max.connection.creation.rate

	// The first release reads these, but refuses every later change to the resource that has one.
	KafkaOnlySettings   Item = 2 // settings of Kafka's that it lacks, and host names in max.connections.per.ip.overrides
	SchemaValidation    Item = 2 // the topic settings confluent.* and schema.validation.level
	ClientLimitSettings Item = 2 // max.producer.states and the other limits on what clients store
)

// Files of the data directory, and sections of a checkpoint record.
const (
	CheckpointRecordV0 Item = 1 // a log's state, with no sections
	CheckpointSections Item = 2 // a log's state, followed by tagged sections

	// The first release ignores these, so they need no higher level. After a rollback to it and a new upgrade, bolt's
	// transaction ID shows that the seal is out of date. The two files are then merely behind, which is safe.
	RaftSeals Item = 1 // the keys Seal, Snapshots and Refusal of raft.db, and the CRC after each entry
	RaftFiles Item = 1 // metadata-mark and raft/memo

	// The first release ignores these too, and none of them misleads a later release after a rollback and a new upgrade.
	FrameNumbers    Item = 1 // in each frame of the checkpoint, and in the name of checkpoint.frame.<number>
	StartFile       Item = 1 // <offset>.start in a partition's directory
	IndexOffsetSums Item = 1 // the fourth field of an index row
	SnapshotEpoch   Item = 1 // the second frame of a .snapshot
	ReserveFile     Item = 1 // reserve
	IssuerKeysFile  Item = 1 // issuer-keys.<hash>.json
)

// Records in partitions: those of the coordinators, and control records.
const (
	CoordinatorRecords     Item = 1 // Kafka's group and transaction records, and share state (key version 1000)
	ScheduleControlRecords Item = 1 // the types 10000 and 10001
)

// Requests to the controller and to other brokers.
const (
	ControlRequests Item = 1 // Status, Quorum, Register, Heartbeat, Unfence, HandOver, ProducerIDs, AlterISR, LogEnds, Damage and Admin

	PeerProgress    Item = 1 // the handshake's last fields, Progress and a registration's Restored, which level 1 ignores
	AnnounceRequest Item = 1 // the first release refuses it and changes nothing, and any reply counts as an answer
	UsageRequest    Item = 1 // the first release refuses it and changes nothing
	AdminSender     Item = 1 // the sender of an Admin request, and the throttle time of its answer: JSON fields that level 1 ignores
	SafeHandOver    Item = 1 // IfSafe in a HandOver request: a JSON field that the first release ignores
	HeartbeatHealth Item = 1 // a heartbeat's time and sickness, and the answers to them: JSON fields that level 1 ignores
)

// Private tagged fields.
const (
	ReplicaFetchTags Item = 1 // 10000 to 10003: compaction, delay, schedule and producers
	CheckRecordsTag  Item = 1 // 10100 in a replica fetch: the follower asks for checked records
	FetcherTag       Item = 1 // 10101 in a replica fetch; a release that ignores it has one send window for all of a follower's fetchers
	MarkerTags       Item = 1 // 10000 on a marker and on a topic of WriteTxnMarkers, and in a transaction's record
	ShareCallsTag    Item = 1 // 10000 of WriteShareGroupState
	HealthReportTag  Item = 1 // 10000 of DescribeCluster, which earlier releases ignore
)

// The audit log and the console's sessions.
const (
	SessionKeysRequest Item = 1 // the private API 10020; the first release refuses it and changes nothing
	AuditLog           Item = 2 // the topic __audit_log, which the first release would not protect from clients
)

// The schema registry.
const (
	SchemaRegistry Item = 2 // the settings schema.registry.store and schema.registry.max.bytes, and Registry requests between brokers
)

// Adoption.
const (
	AdoptedStopFile Item = 2 // adopted-stop
	AdoptionMark    Item = 2 // klamm.adopted among a topic's settings
	AdoptionKeys    Item = 2 // the keys Adoption and AdoptedRecords of raft.db, and the digest in a status and a registration
)

// Tiered storage.
const (
	TieredStorage    Item = 2 // its settings, the metadata record kinds 28 to 32, the control request Remote, and all in the bucket
	TieredStorageTag Item = 2 // 10230 in a replica fetch: the epoch before the offset at which the follower is to start
)

// Mirrors.
const (
	Mirrors Item = 2 // the record kinds 22 to 24, the control record 10010, the tag 10220 of an offset, and the settings mirror.*
)

// Share groups.
const (
	DeadLetters     Item = 2 // their settings, share.version 2, and the call of WriteShareGroupState that resumes a partition
	RetryBackoff    Item = 2 // the settings share.retry.backoff.*
	ShareSnapshotV2 Item = 2 // a share state with dead or waiting records, or with counts of the dead
)

// Delays and schedules.
const (
	ScheduleNotices       Item = 2 // the control records 10002 to 10004, and Envelope requests between brokers
	ScheduleRepeats       Item = 2 // the headers deliver-every and deliver-cron, and version 1 of the control record 10000
	ScheduleISODurations  Item = 2 // a deliver-after in ISO 8601; the first release would pass over such a record
	RetentionGraceSection Item = 2 // the section 21 of a checkpoint record
	RetentionGraceTag     Item = 1 // 10020 in a replica fetch; a release that ignores it deletes as it always did
)
