package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// kafkaOnly names the settings of Kafka brokers, past and present, that mean nothing here. A trailing dot covers a family.
const kafkaOnly = `
add.partitions.to.txn. alter.config.policy.class.name alter.log.dirs.
background.threads broker.id.generation.enable client.quota.callback.class config.providers config.providers. confluent.
control.plane.listener.name controlled.shutdown.max.retries
controlled.shutdown.retry.backoff.ms controller.quorum.append.linger.ms controller.quorum.auto.join.enable
controller.quorum.bootstrap.servers controller.quorum.election. controller.quorum.fetch. controller.quorum.request.timeout.ms
controller.quorum.retry.backoff.ms controller.quota. controller.socket.timeout.ms cordoned.log.dirs create.topic.policy.class.name
delegation.token. delete.records.purgatory.purge.interval.requests early.start.listeners errors.deadletterqueue.
fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable
group.coordinator.append.linger.ms group.coordinator.background.threads
group.coordinator.cached.buffer.max.bytes group.coordinator.threads group.share.enable group.share.persister.class.name group.streams.
initial.broker.registration.timeout.ms inter.broker.protocol.version kafka.metrics. leader.imbalance.per.broker.percentage
listener.name. log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms log.flush.start.offset.checkpoint.interval.ms
log.message.downconversion.enable log.message.format.version log.message.timestamp.difference.max.ms max.connection.creation.rate
metadata.log. metadata.max. metric.reporters metrics.
num.io.threads num.network.threads num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers
offsets.commit.required.acks offsets.load.buffer.size offsets.topic.compression.codec password.encoder. principal.builder.class
process.roles producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests queued.max.requests
remote.fetch.max.wait.ms remote.list.offsets.request.timeout.ms remote.log. replica.fetch.min.bytes
replica.high.watermark.checkpoint.interval.ms replica.socket. replication.quota. request.timeout.ms reserved.broker.max.id
rlmm.config. rsm.config. sasl. security.providers share.coordinator. share.fetch.
socket.connection.setup. socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes ssl.
telemetry.max.bytes transaction.state.log.load.buffer.size transaction.two.phase.commit.enable unstable. zookeeper.`

func isKafkaOnly(name string) bool {
	return slices.ContainsFunc(strings.Fields(kafkaOnly), func(known string) bool {
		return name == known || strings.HasSuffix(known, ".") && strings.HasPrefix(name, known)
	})
}

// checkForeign refuses the Kafka settings that it would be unsafe to ignore.
func (b *Broker) checkForeign(values map[string]string) error {
	var errs []error
	for _, need := range []struct{ name, harmless, lacking string }{
		{"principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", "a principal builder"},
		{"sasl.server.callback.handler.class", "", "a login handler"},
		{"ssl.engine.factory.class", "", "a TLS engine"},
		{"client.quota.callback.class", "", "a quota plug-in"},
		{"create.topic.policy.class.name", "", "a topic policy"},
		{"alter.config.policy.class.name", "", "a settings policy"},
		{"remote.log.storage.system.enable", "false", "tiered storage"},
	} {
		for name, value := range values {
			named := name == need.name || strings.HasPrefix(name, listenerPrefix) && strings.HasSuffix(name, "."+need.name)
			if named && value != "" && !strings.EqualFold(value, need.harmless) {
				errs = append(errs, fmt.Errorf("%s asks for %s, which is not supported", need.name, need.lacking))
			}
		}
	}
	return errors.Join(errs...)
}
