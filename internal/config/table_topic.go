package config

import "slices"

// topicRows are a topic's settings. All of them can be altered, so the flag dynamic speaks here of the broker setting that
// holds the default.
func topicRows() []*setting {
	return slices.Concat(
		topicLogRows(), topicRecordRows(), schemaValidationRows(), topicReplicationRows(), registryTopicRows(), topicRemoteRows(),
	)
}

// topicLogRows govern segments, syncing, retention and compaction.
func topicLogRows() []*setting {
	return []*setting{
		row("cleanup.policy", list, "delete", oneOf("compact", "delete"), dynamic).
			withHelp("How old records go: by retention, by compaction, both or neither.").
			withSynonyms("log.cleanup.policy"),
		row("retention.ms", long, "604800000", atLeast(-1), dynamic).
			withHelp("Age at which a segment is deleted; -1 is never.").
			withSynonyms(retentionNames()...),
		row("retention.bytes", long, "-1", unbounded, dynamic).
			withHelp("Size of a partition above which its oldest segments are deleted; -1 is no limit.").
			withSynonyms("log.retention.bytes"),
		row("segment.bytes", integer, "1073741824", atLeast(1<<20), dynamic).
			withHelp("Size at which a new segment starts.").
			withSynonyms("log.segment.bytes"),
		row("segment.ms", long, "604800000", atLeast(1), dynamic).
			withHelp("Age at which a new segment starts.").
			withSynonyms(rollNames()...),
		row("segment.jitter.ms", long, "0", atLeast(0), dynamic).
			withHelp("Longest random time taken off the age at which a new segment starts.").
			withSynonyms(jitterNames()...),
		row("segment.index.bytes", integer, "10485760", atLeast(4), dynamic|noEffect).
			withHelp("Size of a segment's index. Indexes grow as needed.").
			withSynonyms("log.index.size.max.bytes"),
		row("index.interval.bytes", integer, "4096", atLeast(0), dynamic).
			withHelp("Log bytes between index entries.").
			withSynonyms("log.index.interval.bytes"),
		row("preallocate", boolean, "false", unbounded, dynamic|noEffect).
			withHelp("Whether segment files are preallocated. They never are.").
			withSynonyms("log.preallocate"),
		row("file.delete.delay.ms", long, "60000", atLeast(0), dynamic|noEffect).
			withHelp("Wait before a deleted segment's file goes. It goes once its readers finish.").
			withSynonyms("log.segment.delete.delay.ms"),
		row("flush.messages", long, maxLong, atLeast(1), dynamic).
			withHelp("Records between syncs to disk; with 1, a write is synced before it is acknowledged.").
			withSynonyms("log.flush.interval.messages"),
		row("flush.ms", long, maxLong, atLeast(0), dynamic).
			withHelp("Longest time that a record stays unsynced.").
			withSynonyms("log.flush.interval.ms", "log.flush.scheduler.interval.ms"),
		row("max.message.bytes", integer, "1048588", atLeast(0), dynamic).
			withHelp("Largest record batch, after compression.").
			withSynonyms("message.max.bytes"),
		row("max.decompressed.message.bytes", integer, "2147483639", between(1, 2147483639), dynamic).
			withHelp("Largest record in a compressed batch, once decompressed.").
			withSynonyms("max.decompressed.message.bytes"),

		row("delete.retention.ms", long, "86400000", atLeast(0), dynamic).
			withHelp("Least time that compaction keeps a tombstone or a transaction marker.").
			withSynonyms("log.cleaner.delete.retention.ms"),
		row("min.compaction.lag.ms", long, "0", atLeast(0), dynamic).
			withHelp("Age below which a record is not compacted.").
			withSynonyms("log.cleaner.min.compaction.lag.ms"),
		row("max.compaction.lag.ms", long, maxLong, atLeast(1), dynamic).
			withHelp("Age at which a record is due for compaction, whatever the dirty ratio.").
			withSynonyms("log.cleaner.max.compaction.lag.ms"),
		row("min.cleanable.dirty.ratio", double, "0.5", between(0, 1), dynamic).
			withHelp("Share of a log that must be uncompacted for compaction to start.").
			withSynonyms("log.cleaner.min.cleanable.ratio"),
	}
}

// topicRecordRows govern how records are stored and when consumers see them.
func topicRecordRows() []*setting {
	gzip := numeric("-1, or 1 to 9", func(v float64) bool { return v == -1 || v >= 1 && v <= 9 })
	return []*setting{
		row("compression.type", text, "producer", oneOf("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"), dynamic).
			withHelp("Codec of stored batches; producer keeps the one that they came in.").
			withSynonyms("compression.type"),
		row("compression.gzip.level", integer, "-1", gzip, dynamic).
			withHelp("Level used when the broker compresses with gzip.").
			withSynonyms("compression.gzip.level"),
		row("compression.lz4.level", integer, "9", between(1, 17), dynamic).
			withHelp("Level used when the broker compresses with lz4.").
			withSynonyms("compression.lz4.level"),
		row("compression.zstd.level", integer, "3", between(-131072, 22), dynamic).
			withHelp("Level used when the broker compresses with zstd.").
			withSynonyms("compression.zstd.level"),

		row("message.timestamp.type", text, "CreateTime", oneOf("CreateTime", "LogAppendTime"), dynamic).
			withHelp("Whether records carry the producer's time or the broker's.").
			withSynonyms("log.message.timestamp.type"),
		row("message.timestamp.before.max.ms", long, maxLong, atLeast(0), dynamic).
			withHelp("How far a record's time may lie before the broker's.").
			withSynonyms("log.message.timestamp.before.max.ms"),
		row("message.timestamp.after.max.ms", long, "3600000", atLeast(0), dynamic).
			withHelp("How far a record's time may lie after the broker's.").
			withSynonyms("log.message.timestamp.after.max.ms"),

		row("delivery.delay.ms", long, "0", between(0, float64(MaxDelay.Milliseconds())), static).
			withHelp("How long after its append consumers see a record. It implies LogAppendTime."),
		row(ScheduleTarget, text, "", unbounded, static).
			withHelp("Makes the topic a schedule: each record goes to this topic at the time in its headers."),
		row(DeadLetterEnable, boolean, "false", unbounded, static).
			withHelp("Whether share groups may write dead letters to the topic."),
	}
}

func topicReplicationRows() []*setting {
	throttled := parsedBy("* or partition:broker,...", parseThrottledReplicas)
	return []*setting{
		row("min.insync.replicas", integer, byCluster, atLeast(1), dynamic).
			withHelp("In-sync replicas that an acks=all write needs. Unset: 2 with three or more replicas, otherwise 1.").
			withSynonyms("min.insync.replicas"),
		row("unclean.leader.election.enable", boolean, "false", unbounded, dynamic).
			withHelp("Whether a replica that may lack committed records can be elected.").
			withSynonyms("unclean.leader.election.enable"),
		row("leader.replication.throttled.replicas", list, "", throttled, static).
			withHelp("Replicas that leader.replication.throttled.rate applies to."),
		row("follower.replication.throttled.replicas", list, "", throttled, static).
			withHelp("Replicas that follower.replication.throttled.rate applies to."),
	}
}
