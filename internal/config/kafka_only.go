package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
)

// These tables hold the settings of Kafka 4.4 that Klamm does not act on, so that each of Kafka's settings has a row either
// here or in the tables of table.go. A row's bounds accept only the values that are safe to ignore. DescribeConfigs reports
// such a setting only after a live change has set it.
var (
	kafkaOnlyBroker = newTable(kafkaOnlyRefusedRows(), kafkaOnlyLiveRows(), kafkaOnlyStaticRows(), formerKafkaRows())
	kafkaOnlyTopic  = newTable(rowsOf(integer, unbounded, dynamic, "internal.segment.bytes"))
	kafkaOnlyGroup  = newTable(
		rowsOf(boolean, unbounded, dynamic,
			"consumer.assignor.offload.enable share.assignor.offload.enable streams.assignor.offload.enable"),
		rowsOf(long, atLeast(0), dynamic, "streams.acceptable.recovery.lag"),
		rowsOf(integer, atLeast(0), dynamic, "streams.num.warmup.replicas streams.task.offset.interval.ms"),
	)
	// kafkaOnlyListener holds what Klamm acts on for the whole broker or at the start, but not under a listener's prefix or live.
	kafkaOnlyListener = newTable(
		rowsOf(text, unbounded, dynamic, "ssl.keystore.type ssl.truststore.type"),
		rowsOf(integer, unsupported("a connection limit for one listener", maxInt), dynamic,
			"max.connections max.connection.creation.rate"),
	)
)

// kafkaOnlyFamilies are the prefixes of settings whose names are open-ended, and that have no effect.
func kafkaOnlyFamilies() []string {
	return []string{"confluent.", "password.encoder.", "rlmm.config.", "rsm.config.", "zookeeper.", listenerPrefix}
}

// rowsOf returns a row without effect for each of the names, which white space separates.
func rowsOf(typ configType, b bounds, f flags, names string) (rows []*setting) {
	for name := range strings.FieldsSeq(names) {
		rows = append(rows, row(name, typ, none, b, f|noEffect))
	}
	return rows
}

// unsupported accepts only an empty value and the harmless ones, which ask for what Klamm does anyway. Any other value asks
// for the feature, and is refused.
func unsupported(feature string, harmless ...string) bounds {
	return bounds{text: strings.Join(harmless, ", "), unsupported: feature, check: func(value string) error {
		if value == "" || slices.ContainsFunc(harmless, func(h string) bool { return strings.EqualFold(h, value) }) {
			return nil
		}
		return fmt.Errorf("it asks for %s, which is not supported", feature)
	}}
}

// kafkaOnlyRefusedRows ask for protection, or say where data goes, in a way that Klamm cannot follow.
func kafkaOnlyRefusedRows() []*setting {
	const security, persister = "org.apache.kafka.common.security.", "org.apache.kafka.server.share.persister."
	const remoteMetadata = "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager"
	return slices.Concat(
		rowsOf(text, unsupported("a principal builder", security+"authenticator.DefaultKafkaPrincipalBuilder"), dynamic,
			"principal.builder.class"),
		rowsOf(text, unsupported("a login handler", security+"plain.internals.PlainServerCallbackHandler",
			security+"scram.internals.ScramServerCallbackHandler", security+"authenticator.SaslServerCallbackHandler",
			security+"oauthbearer.OAuthBearerValidatorCallbackHandler", security+"oauthbearer.secured.OAuthBearerValidatorCallbackHandler"),
			static, "sasl.server.callback.handler.class"),
		rowsOf(text, unsupported("a token validator", security+"oauthbearer.DefaultJwtValidator",
			security+"oauthbearer.BrokerJwtValidator"), static, "sasl.oauthbearer.jwt.validator.class"),
		rowsOf(text, unsupported("a TLS engine", security+"ssl.DefaultSslEngineFactory"), dynamic, "ssl.engine.factory.class"),
		rowsOf(text, unsupported("a TLS provider", "SunJSSE"), dynamic, "ssl.provider"),
		rowsOf(text, unsupported("another way to pick or check certificates", "PKIX", "SunPKIX", "X509", "SunX509", "NewSunX509"), dynamic,
			"ssl.keymanager.algorithm ssl.trustmanager.algorithm"),
		rowsOf(text, unsupported("a security provider"), static, "security.providers"),
		rowsOf(text, unsupported("a quota plug-in"), static, "client.quota.callback.class"),
		rowsOf(text, unsupported("a topic policy"), static, "create.topic.policy.class.name"),
		rowsOf(text, unsupported("a settings policy"), static, "alter.config.policy.class.name"),
		rowsOf(list, unsupported("placeholders in a live change"), dynamic, providersSetting),
		rowsOf(text, unsupported("a plug-in for tiered storage"), static, "remote.log.storage.manager.class.name"),
		rowsOf(text, unsupported("a plug-in for tiered storage", remoteMetadata), static, "remote.log.metadata.manager.class.name"),
		rowsOf(text, unsupported("another store for share groups", persister+"DefaultStatePersister", persister+"NoOpStatePersister"),
			static, "group.share.persister.class.name"),
	)
}

// kafkaOnlyLiveRows are the harmless settings that Kafka lets a client alter.
func kafkaOnlyLiveRows() []*setting {
	return slices.Concat(
		rowsOf(integer, atLeast(1), dynamic, `
			background.threads group.coordinator.cached.buffer.max.bytes num.io.threads num.network.threads
			num.recovery.threads.per.data.dir
			remote.log.manager.expiration.thread.pool.size remote.log.manager.follower.thread.pool.size
			share.coordinator.cached.buffer.max.bytes`),
		rowsOf(long, atLeast(1), dynamic, `
			remote.log.index.file.cache.total.size.bytes
			remote.log.manager.copy.max.bytes.per.second remote.log.manager.fetch.max.bytes.per.second`),
		rowsOf(long, unbounded, dynamic, "sasl.kerberos.min.time.before.relogin"),
		rowsOf(short, unbounded, dynamic, "sasl.login.refresh.buffer.seconds sasl.login.refresh.min.period.seconds"),
		rowsOf(double, unbounded, dynamic, `
			sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor
			sasl.login.refresh.window.factor sasl.login.refresh.window.jitter`),
		rowsOf(boolean, unbounded, dynamic, `
			group.consumer.assignor.offload.enable group.share.assignor.offload.enable group.streams.assignor.offload.enable`),
		rowsOf(list, unbounded, dynamic, "metric.reporters"),
		rowsOf(text, unbounded, dynamic, `
			sasl.kerberos.kinit.cmd sasl.mechanism.inter.broker.protocol ssl.protocol ssl.secure.random.implementation`),
	)
}

// kafkaOnlyStaticRows are the harmless settings that Kafka reads only at its start.
func kafkaOnlyStaticRows() []*setting {
	return rowsOf(text, unbounded, static, `
		add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms alter.log.dirs.replication.quota.window.num
		alter.log.dirs.replication.quota.window.size.seconds controller.performance.always.log.threshold.ms
		controller.performance.sample.period.ms controller.quorum.append.linger.ms controller.quorum.auto.join.enable
		controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms controller.quorum.fetch.max.bytes
		controller.quorum.fetch.snapshot.max.bytes controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms
		controller.quorum.retry.backoff.ms
		controller.socket.timeout.ms delegation.token.expiry.check.interval.ms delegation.token.expiry.time.ms
		delegation.token.max.lifetime.ms delegation.token.secret.key delete.records.purgatory.purge.interval.requests
		early.start.listeners fetch.purgatory.purge.interval.requests group.consumer.regex.refresh.interval.ms
		group.coordinator.append.linger.ms group.coordinator.background.threads group.coordinator.threads
		group.share.dlq.manager.class.name group.share.initialize.retry.interval.ms group.streams.acceptable.recovery.lag
		group.streams.max.assignment.interval.ms group.streams.max.heartbeat.interval.ms group.streams.max.session.timeout.ms
		group.streams.max.size group.streams.max.standby.replicas group.streams.max.warmup.replicas
		group.streams.min.assignment.interval.ms group.streams.min.heartbeat.interval.ms group.streams.min.session.timeout.ms
		group.streams.min.task.offset.interval.ms group.streams.num.warmup.replicas group.streams.task.offset.interval.ms
		group.streams.topology.description.plugin.class initial.broker.registration.timeout.ms internal.metadata.delete.delay.millis
		internal.metadata.log.segment.bytes internal.metadata.max.batch.size.in.bytes kafka.metrics.polling.interval.secs
		kafka.metrics.reporters log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms
		log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms metadata.log.max.record.bytes.between.snapshots
		metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes metadata.log.segment.ms metadata.max.idle.interval.ms
		metadata.max.retention.bytes metadata.max.retention.ms metrics.num.samples metrics.recording.level metrics.sample.window.ms
		num.replica.alter.log.dirs.threads offsets.load.buffer.size offsets.topic.compression.codec
		producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests queued.max.requests
		remote.log.index.file.cache.ttl.ms remote.log.manager.copy.quota.window.num remote.log.manager.copy.quota.window.size.seconds
		remote.log.manager.fetch.quota.window.num remote.log.manager.fetch.quota.window.size.seconds
		remote.log.manager.task.interval.ms remote.log.manager.task.retry.backoff.max.ms remote.log.manager.task.retry.backoff.ms
		remote.log.manager.task.retry.jitter remote.log.manager.thread.pool.size remote.log.metadata.custom.metadata.max.bytes
		remote.log.metadata.manager.class.path remote.log.metadata.manager.impl.prefix
		remote.log.metadata.manager.listener.name
		remote.log.storage.manager.class.path remote.log.storage.manager.impl.prefix replica.fetch.min.bytes
		replica.high.watermark.checkpoint.interval.ms replica.socket.receive.buffer.bytes replica.socket.timeout.ms
		replication.quota.window.num replication.quota.window.size.seconds request.timeout.ms sasl.client.callback.handler.class
		sasl.login.callback.handler.class sasl.login.class sasl.login.connect.timeout.ms sasl.login.read.timeout.ms
		sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms sasl.mechanism.controller.protocol
		sasl.oauthbearer.assertion.algorithm
		sasl.oauthbearer.assertion.claim.aud sasl.oauthbearer.assertion.claim.exp.seconds sasl.oauthbearer.assertion.claim.iss
		sasl.oauthbearer.assertion.claim.jti.include sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.sub
		sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file sasl.oauthbearer.assertion.private.key.passphrase
		sasl.oauthbearer.assertion.template.file sasl.oauthbearer.client.credentials.client.id
		sasl.oauthbearer.client.credentials.client.secret
		sasl.oauthbearer.jwt.retriever.class
		sasl.oauthbearer.scope
		sasl.oauthbearer.token.endpoint.url server.max.startup.time.ms share.coordinator.append.linger.ms
		share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.load.buffer.size
		share.coordinator.snapshot.update.records.per.snapshot share.coordinator.state.topic.compression.codec
		share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions
		share.coordinator.state.topic.prune.interval.ms share.coordinator.state.topic.replication.factor
		share.coordinator.state.topic.segment.bytes share.coordinator.threads share.fetch.purgatory.purge.interval.requests
		socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms socket.listen.backlog.size
		socket.receive.buffer.bytes socket.send.buffer.bytes ssl.allow.dn.changes ssl.allow.san.changes telemetry.max.bytes
		transaction.state.log.load.buffer.size transaction.two.phase.commit.enable unclean.leader.election.interval.ms
		unstable.api.versions.enable unstable.feature.versions.enable`)
}

// formerKafkaRows are the settings that Kafka has dropped. It takes them live too, as it does any name that it does not know.
func formerKafkaRows() []*setting {
	return rowsOf(text, unbounded, dynamic, `
		advertised.host.name advertised.port auto.include.jmx.reporter broker.id.generation.enable control.plane.listener.name
		controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms group.share.enable host.name
		inter.broker.protocol.version leader.imbalance.per.broker.percentage log.message.downconversion.enable
		log.message.format.version log.message.timestamp.difference.max.ms offsets.commit.required.acks port reserved.broker.max.id`)
}

// findKafkaOnly returns the row of a broker setting that Klamm does not act on, also under a listener's prefix.
func findKafkaOnly(name string) *setting {
	rest, prefixed := strings.CutPrefix(name, listenerPrefix)
	if !prefixed {
		return kafkaOnlyBroker.find(name)
	}

	// The listener's name may hold dots too, so every place is tried as the end of the prefix.
	for strings.Contains(rest, ".") {
		_, rest, _ = strings.Cut(rest, ".")
		for _, t := range []table{kafkaOnlyBroker, kafkaOnlyListener} {
			if s := t.find(rest); s != nil {
				return s
			}
		}
	}
	return nil
}

// findKafkaOnlyOf is findKafkaOnly for any kind of resource.
func findKafkaOnlyOf(resource kmsg.ConfigResourceType, name string) *setting {
	switch resource {
	case kmsg.ConfigResourceTypeTopic:
		return kafkaOnlyTopic.find(name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return kafkaOnlyGroup.find(name)
	case kmsg.ConfigResourceTypeBroker:
		return findKafkaOnly(name)
	}
	return nil
}

func isKafkaOnly(resource kmsg.ConfigResourceType, name string) bool {
	return findKafkaOnlyOf(resource, name) != nil
}

// FormatItem returns what the cluster's format level must allow before a valid setting of that kind of resource is stored.
func FormatItem(resource kmsg.ConfigResourceType, name, value string) format.Item {
	if s := tableOf(resource).find(name); s != nil && s.formatItem != 0 {
		return s.formatItem
	}
	if name == RemoteStorageEnable && isTrue(value) {
		return format.TieredStorage
	}
	if asksForDeadLetters(name, value) {
		return format.DeadLetters
	}

	var limits connectionLimits
	if name == "max.connections.per.ip.overrides" {
		limits, _ = parseConnectionLimits(strings.TrimSpace(value))
	}
	if isKafkaOnly(resource, name) || len(limits.byHost) > 0 {
		return format.KafkaOnlySettings
	}
	return format.MetadataRecordsV0
}

// IsKnown reports whether one of the tables has a row for a setting of that kind of resource.
func IsKnown(resource kmsg.ConfigResourceType, name string) bool {
	isChecked := resource == kmsg.ConfigResourceTypeBroker && slices.Contains(checkedAtStart(), name)
	return isChecked || tableOf(resource).find(name) != nil || isKafkaOnly(resource, name)
}

// checkedAtStart names the settings that steer or stop the start, and mean nothing after it.
func checkedAtStart() []string {
	return []string{providersSetting, "controller.quorum.bootstrap.servers", "metadata.log.dir", "process.roles", "zookeeper.connect"}
}

// withoutKafkaOnly checks the settings of a live change that Klamm does not act on, and returns the others.
func withoutKafkaOnly(resource kmsg.ConfigResourceType, values map[string]string) (map[string]string, error) {
	others := maps.Clone(values)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		s := findKafkaOnlyOf(resource, name)
		if s == nil {
			continue
		}
		if s.flags&dynamic == 0 {
			return nil, fmt.Errorf("%.200q cannot be changed while the broker runs", name)
		}
		if _, err := s.parse(values[name], false); err != nil {
			return nil, err
		}
		delete(others, name)
	}
	return others, nil
}

// withKafkaOnly adds to a description the settings that a live change has stored and that Klamm does not act on, so that
// tools find what they set. Layers come strongest first.
func withKafkaOnly(entries []Entry, resource kmsg.ConfigResourceType, layers ...sourcedValues) []Entry {
	found := map[string][]synonym{}
	for _, layer := range layers {
		for name, raw := range layer.values {
			if isKafkaOnly(resource, name) {
				found[name] = append(found[name], synonym{Name: name, Value: new(strings.TrimSpace(raw)), Source: layer.source})
			}
		}
	}

	for name, synonyms := range found {
		entry := newEntry(findKafkaOnlyOf(resource, name), synonyms[0].Value, synonyms)
		entry.Name = name
		i, _ := slices.BinarySearchFunc(entries, name, func(entry Entry, name string) int { return strings.Compare(entry.Name, name) })
		entries = slices.Insert(entries, i, entry)
	}
	return entries
}
