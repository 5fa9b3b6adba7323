package systopic

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/klamm-mq/klamm/internal/config"
)

// AuditLog holds the events of the audit log, in its one partition. Unlike the other system topics it is not compacted, and may not
// use the disk's reserve.
const AuditLog = "__audit_log"

// auditConfigs sets whatever the cluster's defaults could otherwise use to remove events or to refuse them.
func auditConfigs(b *config.Broker) map[string]string {
	return map[string]string{
		"cleanup.policy":                 "delete",
		"compression.type":               "producer",
		"message.timestamp.type":         "CreateTime",
		"retention.bytes":                "-1",
		"retention.ms":                   strconv.FormatInt(b.Audit().RetentionMs, 10),
		"segment.bytes":                  "104857600",
		"unclean.leader.election.enable": "false",
	}
}

// checkAuditConfigs refuses every setting by which a client could trim the audit log. before is empty for a new topic.
func checkAuditConfigs(b *config.Broker, before, after map[string]string) error {
	fixed := auditConfigs(b)
	delete(fixed, "retention.ms")
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		if after[name] != fixed[name] {
			return fmt.Errorf("%s must keep %s=%s", AuditLog, name, fixed[name])
		}
	}

	free := []string{
		"retention.ms", "segment.ms", "min.insync.replicas", "flush.messages", "flush.ms",
		"leader.replication.throttled.replicas", "follower.replication.throttled.replicas",
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if _, isFixed := fixed[name]; !isFixed && !slices.Contains(free, name) {
			return fmt.Errorf("%.200s cannot be set on %s", name, AuditLog)
		}
	}

	// A retention that stays as it is passes, so that raising audit.retention.ms does not block other changes.
	least := b.Audit().RetentionMs
	retention, err := strconv.ParseInt(after["retention.ms"], 10, 64)
	shortens := after["retention.ms"] != before["retention.ms"] && retention != -1 && retention < least
	if err != nil || shortens {
		return fmt.Errorf("%s needs a retention.ms of at least audit.retention.ms (%d), or of -1", AuditLog, least)
	}
	return nil
}
