package config

import (
	"errors"
	"slices"
)

// The tables are built once and never written.
var (
	topicTable    = newTable(topicRows())
	listenerTable = newTable(listenerRows())
	groupTable    = newTable(groupRows())
	brokerTable   = newTable(nodeRows(), listenerRows(), accessRows(), clusterRows(), logRows(), coordinatorRows(), shareBrokerRows(), defaultRows(topicRows()), defaultRows(groupRows()))
)

func row(name string, typ configType, def string, b bounds, f flags, help string, synonyms ...string) setting {
	return setting{name: name, typ: typ, def: def, bounds: b, flags: f, help: help, synonyms: synonyms}
}

// defaultRows derives the broker setting that is the first synonym of each row. Where further synonyms follow, the last
// of them holds the default.
func defaultRows(rows []setting) []setting {
	var derived []setting
	for _, s := range rows {
		if len(s.synonyms) == 0 {
			continue
		}
		s.name = s.synonyms[0]
		if len(s.synonyms) > 1 {
			s.def = none
		}
		derived = append(derived, s)
	}
	return derived
}

// In the topic and group rows, dynamic speaks of the broker synonym.
func topicRows() []setting {
	free := bounds{}
	gzip := numeric("-1, or 1 to 9", func(v float64) bool { return v == -1 || v >= 1 && v <= 9 })
	throttled := parsedBy("* or partition:broker,...", parseThrottledReplicas)
	return []setting{
		row("cleanup.policy", list, "delete", oneOf("compact", "delete"), dynamic, "How old records go: by retention, by compaction, both or neither.", "log.cleanup.policy"),
		row("retention.ms", long, "604800000", atLeast(-1), dynamic, "Age at which a segment is deleted; -1 is never.", retentionNames()...),
		row("retention.bytes", long, "-1", free, dynamic, "Size of a partition above which its oldest segments are deleted; -1 is no limit.", "log.retention.bytes"),
		row("segment.bytes", integer, "1073741824", atLeast(1<<20), dynamic, "Size at which a new segment starts.", "log.segment.bytes"),
		row("segment.ms", long, "604800000", atLeast(1), dynamic, "Age at which a new segment starts.", rollNames()...),
		row("segment.jitter.ms", long, "0", atLeast(0), dynamic, "Longest random time taken off the age at which a new segment starts.", jitterNames()...),
		row("segment.index.bytes", integer, "10485760", atLeast(4), dynamic|inert, "Size of a segment's index. Indexes grow as needed.", "log.index.size.max.bytes"),
		row("index.interval.bytes", integer, "4096", atLeast(0), dynamic, "Log bytes between index entries.", "log.index.interval.bytes"),
		row("preallocate", boolean, "false", free, dynamic|inert, "Whether segment files are preallocated. They never are.", "log.preallocate"),
		row("file.delete.delay.ms", long, "60000", atLeast(0), dynamic|inert, "Wait before a deleted segment's file goes. It goes once its readers finish.", "log.segment.delete.delay.ms"),
		row("flush.messages", long, maxLong, atLeast(1), dynamic, "Records between syncs to disk; with 1, a write is synced before it is acknowledged.", "log.flush.interval.messages"),
		row("flush.ms", long, maxLong, atLeast(0), dynamic, "Longest time that a record stays unsynced.", "log.flush.interval.ms", "log.flush.scheduler.interval.ms"),
		row("max.message.bytes", integer, "1048588", atLeast(0), dynamic, "Largest record batch, after compression.", "message.max.bytes"),
		row("max.decompressed.message.bytes", integer, "2147483639", between(1, 2147483639), dynamic, "Largest record in a compressed batch, once decompressed.", "max.decompressed.message.bytes"),

		row("delete.retention.ms", long, "86400000", atLeast(0), dynamic, "Least time that compaction keeps a tombstone or a transaction marker.", "log.cleaner.delete.retention.ms"),
		row("min.compaction.lag.ms", long, "0", atLeast(0), dynamic, "Age below which a record is not compacted.", "log.cleaner.min.compaction.lag.ms"),
		row("max.compaction.lag.ms", long, maxLong, atLeast(1), dynamic, "Age at which a record is due for compaction, whatever the dirty ratio.", "log.cleaner.max.compaction.lag.ms"),
		row("min.cleanable.dirty.ratio", double, "0.5", between(0, 1), dynamic, "Share of a log that must be uncompacted for compaction to start.", "log.cleaner.min.cleanable.ratio"),

		row("compression.type", text, "producer", oneOf("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"), dynamic, "Codec of stored batches; producer keeps the one that they came in.", "compression.type"),
		row("compression.gzip.level", integer, "-1", gzip, dynamic, "Level used when the broker compresses with gzip.", "compression.gzip.level"),
		row("compression.lz4.level", integer, "9", between(1, 17), dynamic, "Level used when the broker compresses with lz4.", "compression.lz4.level"),
		row("compression.zstd.level", integer, "3", between(-131072, 22), dynamic, "Level used when the broker compresses with zstd.", "compression.zstd.level"),

		row("message.timestamp.type", text, "CreateTime", oneOf("CreateTime", "LogAppendTime"), dynamic, "Whether records carry the producer's time or the broker's.", "log.message.timestamp.type"),
		row("message.timestamp.before.max.ms", long, maxLong, atLeast(0), dynamic, "How far a record's time may lie before the broker's.", "log.message.timestamp.before.max.ms"),
		row("message.timestamp.after.max.ms", long, "3600000", atLeast(0), dynamic, "How far a record's time may lie after the broker's.", "log.message.timestamp.after.max.ms"),

		row("delivery.delay.ms", long, "0", between(0, float64(MaxDelay.Milliseconds())), static, "How long after its append consumers see a record. It implies LogAppendTime."),
		row(ScheduleTarget, text, "", free, static, "Makes the topic a schedule: each record goes to this topic at the time in its headers."),

		row("min.insync.replicas", integer, byCluster, atLeast(1), dynamic, "In-sync replicas that an acks=all write needs. Unset: 2 with three or more replicas, otherwise 1.", "min.insync.replicas"),
		row("unclean.leader.election.enable", boolean, "false", free, dynamic, "Whether a replica that may lack committed records can be elected.", "unclean.leader.election.enable"),
		row("leader.replication.throttled.replicas", list, "", throttled, static, "Replicas that leader.replication.throttled.rate applies to."),
		row("follower.replication.throttled.replicas", list, "", throttled, static, "Replicas that follower.replication.throttled.rate applies to."),

		row("remote.storage.enable", boolean, "false", noTieredStorage(), static, "Tiered storage, which Klamm does not have."),
		row("remote.log.copy.disable", boolean, "false", free, inert, "For tiered storage."),
		row("remote.log.delete.on.disable", boolean, "false", free, inert, "For tiered storage."),
		row("local.retention.ms", long, "-2", atLeast(-2), dynamic|inert, "For tiered storage.", "log.local.retention.ms"),
		row("local.retention.bytes", long, "-2", atLeast(-2), dynamic|inert, "For tiered storage.", "log.local.retention.bytes"),
		row("remote.copy.lag.ms", long, "0", atLeast(-1), dynamic|inert, "For tiered storage.", "log.remote.copy.lag.ms"),
		row("remote.copy.lag.bytes", long, "-1", atLeast(-1), dynamic|inert, "For tiered storage.", "log.remote.copy.lag.bytes"),
		row("errors.deadletterqueue.group.enable", boolean, "false", noDeadLetters("false"), static, "For dead-letter topics, which Klamm does not have."),
	}
}

func groupRows() []setting {
	const streams = "For streams groups."
	free := bounds{}
	return append([]setting{
		row("consumer.session.timeout.ms", integer, "45000", atLeast(1), static, "Silence after which a member of a consumer-protocol group is removed.", "group.consumer.session.timeout.ms"),
		row("consumer.heartbeat.interval.ms", integer, "5000", atLeast(1), static, "Time between the heartbeats of a member of a consumer-protocol group.", "group.consumer.heartbeat.interval.ms"),
		row("consumer.assignment.interval.ms", integer, "1000", atLeast(0), dynamic, "Least time between two assignments of a consumer-protocol group.", "group.consumer.assignment.interval.ms"),

		row("streams.assignment.interval.ms", integer, "1000", atLeast(0), dynamic|inert, streams, "group.streams.assignment.interval.ms"),
		row("streams.assignor.name", text, "sticky", free, inert, streams, "group.streams.assignors"),
		row("streams.heartbeat.interval.ms", integer, "5000", atLeast(1), inert, streams, "group.streams.heartbeat.interval.ms"),
		row("streams.initial.rebalance.delay.ms", integer, "3000", atLeast(0), inert, streams, "group.streams.initial.rebalance.delay.ms"),
		row("streams.num.standby.replicas", integer, "0", atLeast(0), inert, streams, "group.streams.num.standby.replicas"),
		row("streams.rack.aware.assignment.tags", list, "", free, inert, streams, "group.streams.rack.aware.assignment.tags"),
		row("streams.session.timeout.ms", integer, "45000", atLeast(1), inert, streams, "group.streams.session.timeout.ms"),
	}, shareGroupRows()...)
}

func retentionNames() []string {
	return []string{"log.retention.ms", "log.retention.minutes", "log.retention.hours"}
}
func rollNames() []string   { return []string{"log.roll.ms", "log.roll.hours"} }
func jitterNames() []string { return []string{"log.roll.jitter.ms", "log.roll.jitter.hours"} }

func noTieredStorage() bounds {
	return bounds{text: "false", check: func(value string) error {
		if value == "true" {
			return errors.New("tiered storage is not supported")
		}
		return nil
	}}
}

// notEmpty narrows the bounds of a list.
func notEmpty(b bounds) bounds {
	b.check = func(value string) error {
		if value == "" {
			return errors.New("must not be empty")
		}
		return nil
	}
	return b
}

// sameMeaning lists the broker settings that say the same thing as name, itself included.
func sameMeaning(name string) []string {
	for _, names := range [][]string{retentionNames(), rollNames(), jitterNames(), {"log.dirs", "log.dir"}, {"node.id", "broker.id"}} {
		if slices.Contains(names, name) {
			return names
		}
	}
	return []string{name}
}
