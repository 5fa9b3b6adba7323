package config

import (
	"slices"
	"strings"
)

// Kafka's data does not hold its server.properties, so the defaults that an adopted topic inherited there are unknown. Klamm's own
// could delete what Kafka kept. So they do not apply to such a topic until the operator has given some.

// AdoptionMark is kept among the settings of a topic that came from Kafka, though it is not one: no client can see or alter it.
// Its value is that of RetentionLimits at the adoption.
const AdoptionMark = "klamm.adopted"

// NoAuthorizer is the value of authorizer.class.name by which an operator says that ACLs are not to be enforced.
const NoAuthorizer = "none"

// IsAdopted reports whether a topic with these overrides came from Kafka.
func IsAdopted(overrides map[string]string) bool { return overrides[AdoptionMark] != "" }

// RetentionLimits returns a text that changes with the limits that a topic, or the whole cluster, has been given while running.
func (b *Broker) RetentionLimits(overrides map[string]string) string {
	return strings.Join([]string{
		overrides["retention.ms"], overrides["retention.bytes"], b.cluster["log.retention.ms"], b.cluster["log.retention.bytes"],
	}, ",")
}

// KeepsAdoptedRecords reports whether a topic keeps records that would be deleted if it had not been adopted.
func (b *Broker) KeepsAdoptedRecords(overrides map[string]string) bool {
	return b.policyIsUnknown(overrides) || b.ageLimitIsUnknown(overrides) && b.Topic(overrides).Delete
}

// KeepsAdoptedOffsets reports whether groups' offsets in a topic outlive the default of offsets.retention.minutes.
func (b *Broker) KeepsAdoptedOffsets(overrides map[string]string) bool {
	return IsAdopted(overrides) && !b.IsSet("offsets.retention.minutes") && !b.startedWithRetention()
}

// adoptedValue returns what takes the place of a default that would delete an adopted topic's records.
func (b *Broker) adoptedValue(name string, overrides map[string]string) (value string, ok bool) {
	switch name {
	case "retention.ms":
		return "-1", b.ageLimitIsUnknown(overrides)
	case "cleanup.policy":
		return "", b.policyIsUnknown(overrides)
	}
	return "", false
}

func (b *Broker) ageLimitIsUnknown(overrides map[string]string) bool {
	return IsAdopted(overrides) && !b.isGiven("retention.ms", overrides)
}

// policyIsUnknown reports whether a topic has come with a limit that Kafka may never have applied, because its log.cleanup.policy
// may have been compact. A limit that was set after the adoption is meant to apply.
func (b *Broker) policyIsUnknown(overrides map[string]string) bool {
	if !IsAdopted(overrides) || b.isGiven("cleanup.policy", overrides) || b.startedWithRetention() {
		return false
	}
	limits := func(name string) bool { return toInt(b.effectiveValue(topicTable.find(name), overrides)) >= 0 }
	return overrides[AdoptionMark] == b.RetentionLimits(overrides) && (limits("retention.ms") || limits("retention.bytes"))
}

// startedWithRetention reports whether the settings at the start speak of retention, as Kafka's server.properties usually does.
// What they leave out is then taken to be the default.
func (b *Broker) startedWithRetention() bool {
	return b.IsSet("log.retention.ms") || b.IsSet("log.retention.bytes")
}

// isGiven reports whether a topic setting has a value from anywhere but the table of defaults.
func (b *Broker) isGiven(name string, overrides map[string]string) bool {
	_, overridden := overrides[name]
	return overridden || slices.ContainsFunc(topicTable.find(name).synonyms, func(synonym string) bool {
		_, ofNode := b.node[synonym]
		_, ofCluster := b.cluster[synonym]
		return ofNode || ofCluster || b.IsSet(synonym)
	})
}
