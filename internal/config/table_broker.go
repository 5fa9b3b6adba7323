package config

import "github.com/klamm-mq/klamm/internal/format"

// The values of replica.selector.class. The first lets consumers read from followers (KIP-392).
const (
	rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
	leaderSelector    = "leader"
)

// nodeRows say who this broker is, where it listens and how much it takes from its clients.
func nodeRows() []*setting {
	listeners := parsedBy("NAME://host:port,...", parseListeners)
	return []*setting{
		row("node.id", integer, "1", atLeast(0), static).
			withHelp("This broker's ID, unique in the cluster."),
		row("broker.id", integer, none, atLeast(-1), static).
			withHelp("Older name of node.id."),
		row("broker.rack", text, none, unbounded, static).
			withHelp("This broker's rack, for placing replicas and for reading from followers."),
		row("log.dirs", list, none, parsedBy("one directory", parseLogDir), static).
			withHelp("The data directory; wins over log.dir."),
		row("log.dir", list, "./data", parsedBy("one directory", parseLogDir), static).
			withHelp("The data directory."),
		row("cordoned.log.dirs", list, "", unbounded, dynamic).withFormatItem(format.CordonedBrokers).
			withHelp("`*` or the data directory, for a broker that is to take no new replicas. It is set for one broker at a time."),
		row("cluster.id", text, none, unbounded, static).
			withHelp("ID of the cluster that this broker must belong to. Unset: a new cluster makes one up."),
		row("cluster.secret", password, none, unbounded, static).
			withHelp("Secret that brokers prove to each other on the peer port."),
		row("cluster.secret.accepted", password, none, unbounded, static).
			withHelp("A second secret that other brokers may prove, while the secret is being changed."),
		row("cluster.secret.required", boolean, "true", unbounded, static).
			withHelp("False lets in brokers that have no secret, and so anyone, while a first secret is being set."),
		row("cluster.tls.mode", text, TLSRequired, oneOf(TLSAccepted, TLSPreferred, TLSRequired), static).
			withHelp("For turning on TLS between brokers. With `accepted` the peer port takes connections with and without TLS, " +
				"and this broker dials without. With `preferred` it takes both, and dials with TLS."),

		row("listeners", list, none, listeners, static).
			withHelp("Addresses to listen on. A controller listener is the peer port."),
		row("advertised.listeners", list, none, listeners, static).
			withHelp("Addresses given to clients, by listener name."),
		row("listener.security.protocol.map", text, none, parsedBy("NAME:PROTOCOL,...", parseProtocolMap), static).
			withHelp("Security protocol of each listener."),
		row("controller.listener.names", list, none, unbounded, static).
			withHelp("Listeners that carry traffic between brokers and take no clients."),
		row("controller.quorum.voters", list, "", parsedBy("id@host:port,...", parseVoters), static).
			withHelp("The first voters of the cluster."),
		row("inter.broker.listener.name", text, none, unbounded, static).
			withHelp("Listener whose TLS settings the peer port takes. Replication uses the peer port."),

		row("http.allowed.hosts", list, "", unbounded, static).
			withHelp("Host names under which the console and the metrics answer, besides IP addresses, localhost and advertised names."),
		row("http.anonymous.changes.enable", boolean, none, unbounded, static).
			withHelp("Whether the console makes changes for a visitor who has not logged in. " +
				"Unset: it does if the HTTP port is on loopback and no proxy says that the visitor is elsewhere."),
		row("http.pprof.enable", boolean, "false", unbounded, static).
			withHelp("Whether Go's profiler is served under /debug/pprof/."),
		row("http.ssl.enable", boolean, none, unbounded, static).
			withHelp("Whether the console and the metrics need HTTPS. " +
				"Unset: they do if a client listener has TLS and the HTTP port is not on loopback."),

		row("socket.request.max.bytes", integer, "104857600", atLeast(1), static).
			withHelp("Largest request."),
		row("queued.max.request.bytes", long, "268435456", unbounded, static).
			withHelp("Memory for requests in progress, at which reading pauses; -1 is no limit."),
		row("connections.max.idle.ms", long, "600000", unbounded, static).
			withHelp("Silence after which a connection is closed; -1 is never."),
		row("fetch.max.bytes", integer, "57671680", atLeast(1024), static).
			withHelp("Most record bytes in a Fetch reply, apart from its first batch."),
		row("max.incremental.fetch.session.cache.slots", integer, "1000", atLeast(0), static).
			withHelp("Most incremental fetch sessions."),
		row("max.request.partition.size.limit", integer, "2000", atLeast(1), static).
			withHelp("Most partitions in a DescribeTopicPartitions reply."),
	}
}

// clusterRows govern topics, the controller and replication.
func clusterRows() []*setting {
	return []*setting{
		row("auto.create.topics.enable", boolean, "true", unbounded, static).
			withHelp("Whether asking for an unknown topic creates it."),
		row("delete.topic.enable", boolean, "true", unbounded, static).
			withHelp("Whether topics can be deleted."),
		row("num.partitions", integer, "1", atLeast(1), static).
			withHelp("Partitions of a topic that names no count."),
		row("max.partitions", integer, "200000", atLeast(1), dynamic).
			withHelp("Most partitions in the cluster."),
		row("default.replication.factor", integer, byCluster, between(1, 32767), static).
			withHelp("Replicas of a topic that names no factor. Unset: the smaller of 3 and the cluster's size."),
		row("auto.leader.rebalance.enable", boolean, "true", unbounded, static).
			withHelp("Whether leadership returns to preferred replicas by itself."),
		row("auto.balance.enable", boolean, "false", unbounded, dynamic).withFormatItem(format.BalanceRecords).
			withHelp("Whether the controller moves replicas by itself, to even out the brokers and to replace those that are gone."),
		row("auto.balance.interval.ms", long, "60000", atLeast(1000), dynamic).withFormatItem(format.BalanceRecords).
			withHelp("Time between the controller's checks for replicas to move."),
		row("auto.balance.rebuild.delay.ms", long, "900000", atLeast(1000), dynamic).withFormatItem(format.BalanceRecords).
			withHelp("How long a broker may be down before auto.balance.enable rebuilds its replicas elsewhere."),
		row("auto.balance.throttle.bytes.per.second", long, "52428800", atLeast(0), dynamic).withFormatItem(format.BalanceRecords).
			withHelp("Rate at which each broker sends, and receives, for an automatic plan; 0 is no limit."),
		row("leader.imbalance.check.interval.seconds", long, "300", atLeast(1), noEffect).
			withHelp("Time between checks for preferred leaders. Leadership returns within seconds of a replica catching up."),
		row("controlled.shutdown.enable", boolean, "true", unbounded, static).
			withHelp("Whether a stopping broker hands over its leaderships first."),
		row("controlled.shutdown.wait.ms", long, "0", atLeast(0), static).
			withHelp("How long a stopping broker serves on while the quorum or a partition's min.insync.replicas needs it."),
		row("broker.session.timeout.ms", integer, "3000", atLeast(1), static).
			withHelp("Silence after which the controller fences a broker. If no voter hears the broker, a quarter of it is enough, " +
				"but no less than 750 ms. Unset, it is at least 4.5 heartbeat intervals."),
		row("broker.heartbeat.interval.ms", integer, "250", atLeast(1), static).
			withHelp("Time between a broker's heartbeats."),

		row("replica.lag.time.max.ms", long, "30000", atLeast(1), static).
			withHelp("Time without catching up after which a follower leaves the ISR."),
		row("num.replica.fetchers", integer, "1", atLeast(1), dynamic).withFormatItem(format.KafkaOnlySettings).
			withHelp("Connections over which a follower copies from each leader."),
		row("replica.fetch.max.bytes", integer, "1048576", atLeast(0), static).
			withHelp("Bytes that a follower asks for from each partition."),
		row("replica.fetch.response.max.bytes", integer, "10485760", atLeast(0), static).
			withHelp("Bytes that a follower asks for in one fetch."),
		row("replica.fetch.wait.max.ms", integer, "500", atLeast(0), static).
			withHelp("Longest wait of a follower's fetch for new records; 0 counts as 1."),
		row("replica.fetch.backoff.ms", integer, "1000", atLeast(0), static).
			withHelp("Longest pause of a follower after a failed fetch."),
		row("replica.selector.class", text, rackAwareSelector, oneOf(rackAwareSelector, leaderSelector), static).
			withHelp("Where consumers read: from a replica in their client.rack, or from the leader only."),
		row("leader.replication.throttled.rate", long, maxLong, atLeast(0), dynamic).
			withHelp("Bytes a second that a leader sends for throttled replicas to catch up, on top of new writes."),
		row("follower.replication.throttled.rate", long, maxLong, atLeast(0), dynamic).
			withHelp("Bytes a second that a follower fetches for throttled replicas to catch up, on top of new writes."),
		row("replica.alter.log.dirs.io.max.bytes.per.second", long, maxLong, atLeast(0), dynamic|noEffect).
			withHelp("Throttle for moves between data directories. There is only one."),
	}
}

// logRows govern storage for the whole broker. The defaults for each topic's log are derived from topicRows.
func logRows() []*setting {
	positive := numeric("above 0", func(v float64) bool { return v > 0 })
	return []*setting{
		row("log.retention.minutes", integer, none, unbounded, static).
			withHelp("log.retention.ms in minutes, used if that is unset. It must not be 0.").
			withSynonyms(retentionNames()...),
		row("log.retention.hours", integer, "168", unbounded, static).
			withHelp("log.retention.ms in hours, used if that and log.retention.minutes are unset. It must not be 0.").
			withSynonyms(retentionNames()...),
		row("log.roll.hours", integer, "168", atLeast(1), static).
			withHelp("log.roll.ms in hours, used if that is unset.").
			withSynonyms(rollNames()...),
		row("log.roll.jitter.hours", integer, "0", atLeast(0), static).
			withHelp("log.roll.jitter.ms in hours, used if that is unset.").
			withSynonyms(jitterNames()...),
		row("log.flush.scheduler.interval.ms", long, maxLong, atLeast(0), static).
			withHelp("Used for log.flush.interval.ms if that is unset."),
		row("log.retention.check.interval.ms", long, "30000", atLeast(1), static).
			withHelp("Time between checks for segments to delete."),

		row("log.cleaner.enable", boolean, "true", unbounded, static).
			withHelp("Whether compaction runs."),
		row("log.cleaner.backoff.ms", long, "15000", atLeast(0), dynamic).
			withHelp("Pause of the cleaner when it has nothing to compact."),
		row("log.cleaner.dedupe.buffer.size", long, "134217728", atLeast(1024), dynamic).
			withHelp("Most memory for the keys of one compaction pass."),
		row("log.cleaner.io.max.bytes.per.second", double, "1.7976931348623157E308", positive, dynamic).
			withHelp("Bytes a second that the cleaner reads and writes."),
		row("log.cleaner.threads", integer, "1", atLeast(0), dynamic|noEffect).
			withHelp("Cleaner threads. One log is compacted at a time."),
		row("log.cleaner.io.buffer.size", integer, "524288", atLeast(0), dynamic|noEffect).
			withHelp("Size of the cleaner's buffers. They follow the batches."),
		row("log.cleaner.io.buffer.load.factor", double, "0.9", unbounded, dynamic|noEffect).
			withHelp("How full the cleaner's key table may get."),

		row("log.free.space.floor.bytes", long, "268435456", atLeast(0), dynamic).
			withHelp("Free disk space below which producers are refused, so that everything else keeps working."),
		row("log.scrub.bytes.per.second", long, "4194304", atLeast(0), dynamic).
			withHelp("Rate at which stored batches are checked for damage; 0 turns it off."),
		row("log.open.files.max", integer, "4096", atLeast(8), static).
			withHelp("Most log files kept open, within a third of the limit on open files."),
	}
}

// groupCoordinatorRows govern committed offsets, and groups of the classic and consumer protocols.
func groupCoordinatorRows() []*setting {
	return []*setting{
		row("offsets.topic.num.partitions", integer, "50", atLeast(1), static).
			withHelp("Partitions of __consumer_offsets, fixed once it exists."),
		row("offsets.topic.replication.factor", short, byCluster, atLeast(1), static).
			withHelp("Replicas of __consumer_offsets. Unset: the smaller of 3 and the cluster's size."),
		row("offsets.topic.segment.bytes", integer, "104857600", atLeast(1<<20), static).
			withHelp("Segment size of __consumer_offsets."),
		row("offsets.retention.minutes", integer, "10080", atLeast(1), static).
			withHelp("How long offsets, and share groups, outlive their use."),
		row("offsets.retention.check.interval.ms", long, "600000", atLeast(1), static).
			withHelp("Time between checks for expired offsets."),
		row("offsets.commit.timeout.ms", integer, "5000", atLeast(1), static).
			withHelp("Longest wait for a coordinator's write to be replicated."),
		row("offset.metadata.max.bytes", integer, "4096", atLeast(0), static).
			withHelp("Longest metadata of a committed offset."),

		row("group.initial.rebalance.delay.ms", integer, byCluster, atLeast(0), static).
			withHelp("Wait for more members before a new group's first rebalance. Unset: 0 on a lone broker, otherwise 3000."),
		row("group.min.session.timeout.ms", integer, "6000", atLeast(0), static).
			withHelp("Shortest session timeout of a classic member."),
		row("group.max.session.timeout.ms", integer, "1800000", atLeast(0), static).
			withHelp("Longest session timeout of a classic member."),
		row("max.groups", integer, "200000", atLeast(1), dynamic).
			withHelp("Most groups in the cluster. Each partition of `__consumer_offsets` takes an equal part."),
		row("group.coordinator.max.bytes", long, "268435456", atLeast(1), dynamic).withFormatItem(format.ClientLimitSettings).
			withHelp("Memory for the groups that one broker coordinates, with their members and offsets."),
		row("group.max.size", integer, "10000", atLeast(1), static).
			withHelp("Most members of a classic group."),
		row("group.coordinator.rebalance.protocols", list, "classic,consumer",
			notEmpty(oneOf("classic", "consumer", "share", "streams")), static).
			withHelp("Group protocols on offer. Classic always is; streams never is; share.version decides on share."),
		row("group.consumer.min.session.timeout.ms", integer, "45000", atLeast(1), static).
			withHelp("Least consumer.session.timeout.ms of a group."),
		row("group.consumer.max.session.timeout.ms", integer, "60000", atLeast(1), static).
			withHelp("Greatest consumer.session.timeout.ms of a group."),
		row("group.consumer.min.heartbeat.interval.ms", integer, "5000", atLeast(1), static).
			withHelp("Least consumer.heartbeat.interval.ms of a group."),
		row("group.consumer.max.heartbeat.interval.ms", integer, "15000", atLeast(1), static).
			withHelp("Greatest consumer.heartbeat.interval.ms of a group."),
		row("group.consumer.min.assignment.interval.ms", integer, "0", atLeast(0), static).
			withHelp("Least consumer.assignment.interval.ms of a group."),
		row("group.consumer.max.assignment.interval.ms", integer, "15000", atLeast(0), static).
			withHelp("Greatest consumer.assignment.interval.ms of a group."),
		row("group.consumer.max.size", integer, "10000", atLeast(1), static).
			withHelp("Most members of a consumer-protocol group."),
		row("group.consumer.assignors", list, "uniform,range", assignors("uniform", "range"), static).
			withHelp("Assignors on offer; the first is the default."),
		row("group.consumer.migration.policy", text, "bidirectional", oneOf("bidirectional", "upgrade", "downgrade", "disabled"), static).
			withHelp("Ways in which a live group may move between the classic and consumer protocols."),
	}
}

// transactionCoordinatorRows govern transactions and idempotent producers.
func transactionCoordinatorRows() []*setting {
	return []*setting{
		row("transaction.state.log.num.partitions", integer, "50", atLeast(1), static).
			withHelp("Partitions of __transaction_state, fixed once it exists."),
		row("transaction.state.log.replication.factor", short, byCluster, atLeast(1), static).
			withHelp("Replicas of __transaction_state. Unset: the smaller of 3 and the cluster's size."),
		row("transaction.state.log.min.isr", integer, byCluster, atLeast(1), static).
			withHelp("min.insync.replicas of __transaction_state. Unset: as for any topic."),
		row("transaction.state.log.segment.bytes", integer, "104857600", atLeast(1<<20), static).
			withHelp("Segment size of __transaction_state."),
		row("transaction.max.timeout.ms", integer, "900000", atLeast(1), static).
			withHelp("Longest transaction timeout that a producer may ask for."),
		row("transaction.partition.verification.enable", boolean, "true", unbounded, dynamic).
			withHelp("Whether an older producer's first write to a partition is checked against its transaction."),
		row("transaction.abort.timed.out.transaction.cleanup.interval.ms", integer, "10000", atLeast(1), noEffect).
			withHelp("Time between checks for timed-out transactions. Each is aborted as it times out."),
		row("transaction.remove.expired.transaction.cleanup.interval.ms", integer, "3600000", atLeast(1), static).
			withHelp("Time between checks for expired transactional IDs."),
		row("transactional.id.expiration.ms", integer, "604800000", atLeast(1), static).
			withHelp("Idle time after which a transactional ID is forgotten."),
		row("max.transactional.ids", long, "200000", atLeast(1), dynamic).withFormatItem(format.ClientLimitSettings).
			withHelp("Most transactional IDs that one broker coordinates."),
		row("max.producer.states", long, "500000", atLeast(1), dynamic).withFormatItem(format.ClientLimitSettings).
			withHelp("Most pairs of idempotent producer and partition that one broker remembers."),
		row("schedule.max.pending.records", long, "2000000", atLeast(1), dynamic).withFormatItem(format.ClientLimitSettings).
			withHelp("Pending records that one broker's schedules may hold."),
		row("producer.id.expiration.ms", integer, "86400000", atLeast(1), dynamic).
			withHelp("Idle time after which a partition forgets a producer."),
	}
}
