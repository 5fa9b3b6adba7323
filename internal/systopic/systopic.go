// Package systopic lists the system topics, in which the broker keeps state of its own. It is not a supported API.
//
// A new system topic is one row of the table in this file. Every topic in the table gets the same treatment:
//   - Metadata marks it as internal, and clients cannot produce to it, delete it or delete its records.
//   - It keeps its partition count, which decides the partition that holds a key, and but for the audit log it stays compacted.
//   - It gains replicas as the cluster gains brokers.
//   - It may exceed max.partitions and use the disk's reserve, so that a full cluster still has coordinators.
//
// The table never changes, and the package takes no locks.
package systopic

import (
	"strconv"

	"github.com/klamm-mq/klamm/internal/config"
)

// The names of the system topics, which are Kafka's.
const (
	// Offsets holds the groups and their committed offsets.
	Offsets = "__consumer_offsets"
	// Transactions holds the state of each transactional ID.
	Transactions = "__transaction_state"
)

// Spec says how a system topic is created, given the broker's settings.
type Spec struct {
	Name       string
	Partitions func(*config.Broker) int32
	// ReplicationFactor returns config.Unset to leave the factor to the cluster's size.
	ReplicationFactor func(*config.Broker) int16
	// Configs returns the topic's settings in a new map, which the caller may change.
	Configs func(*config.Broker) map[string]string
	// CheckConfigs, if set, judges a change of the topic's settings in place of the rule that it stays compacted.
	CheckConfigs func(b *config.Broker, before, after map[string]string) error
}

var specs = [...]Spec{{
	Name:              Offsets,
	Partitions:        func(b *config.Broker) int32 { return b.OffsetsTopicNumPartitions },
	ReplicationFactor: func(b *config.Broker) int16 { return b.OffsetsTopicReplicationFactor },
	Configs:           offsetsConfigs,
}, {
	Name:              AuditLog,
	Partitions:        func(*config.Broker) int32 { return 1 },
	ReplicationFactor: func(b *config.Broker) int16 { return b.OffsetsTopicReplicationFactor },
	Configs:           auditConfigs,
	CheckConfigs:      checkAuditConfigs,
}, {
	Name:              Transactions,
	Partitions:        func(b *config.Broker) int32 { return b.TransactionStateLogNumPartitions },
	ReplicationFactor: func(b *config.Broker) int16 { return b.TransactionStateLogReplicationFactor },
	Configs:           transactionsConfigs,
}}

// Lookup returns the spec of the system topic with this name, if there is one.
func Lookup(name string) (Spec, bool) {
	for i := range specs {
		if specs[i].Name == name {
			return specs[i], true
		}
	}
	return Spec{}, false
}

// Is reports whether name is that of a system topic. It does not allocate, so Produce may call it.
func Is(name string) bool {
	_, found := Lookup(name)
	return found
}

// MayUseReserve reports whether the topic may be written below the disk's free-space floor. The audit log may not, since clients who
// have not even logged in add to it.
func MayUseReserve(name string) bool { return Is(name) && name != AuditLog }

func offsetsConfigs(b *config.Broker) map[string]string {
	return map[string]string{
		"cleanup.policy":   "compact",
		"compression.type": "producer",
		"segment.bytes":    strconv.FormatInt(b.OffsetsTopicSegmentBytes, 10),
	}
}

func transactionsConfigs(b *config.Broker) map[string]string {
	configs := map[string]string{
		"cleanup.policy":   "compact",
		"compression.type": "uncompressed",
		"segment.bytes":    strconv.FormatInt(b.TransactionStateLogSegmentBytes, 10),
		// A leader that lacked a transaction's outcome could abort what was committed, whatever the cluster's default says.
		"unclean.leader.election.enable": "false",
	}
	if b.TransactionStateLogMinISR != config.Unset {
		configs["min.insync.replicas"] = strconv.Itoa(b.TransactionStateLogMinISR)
	}
	return configs
}
