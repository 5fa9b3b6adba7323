package config

import (
	"regexp"
	"strings"
)

// Audit holds the settings of the audit log.
type Audit struct {
	Enable             bool     `config:"audit.enable"`
	EventTypes         []string `config:"audit.event.types"`
	ExcludedPrincipals []string
	ExcludedTopics     []string `config:"audit.excluded.topics"`
	FailurePolicy      string   `config:"audit.failure.policy"` // "reject", "permit"
	QueueMaxBytes      int64    `config:"audit.queue.max.bytes"`
	RetentionMs        int64    `config:"audit.retention.ms"`
}

// auditRows are all static, so that no client can turn the audit log off.
func auditRows() []*setting {
	types := oneOf("management", "authenticate", "denied", "produce", "consume", "describe")
	return []*setting{
		row("audit.enable", boolean, "false", unbounded, static).
			withHelp("Whether this broker records events in the topic `__audit_log`."),
		row("audit.event.types", list, "management,authenticate,denied", notEmpty(types), static).
			withHelp("What is recorded."),
		row("audit.excluded.principals", text, "", unbounded, static).
			withHelp("Users whose events are left out, as `User:NAME;...`. Failed logins in their names are still recorded."),
		row("audit.excluded.topics", list, "", unbounded, static).
			withHelp("Topics whose events are left out."),
		row("audit.failure.policy", text, "reject", oneOf("reject", "permit"), static).
			withHelp("Whether a request is refused or goes unrecorded while the queue is full. Super users are never refused."),
		row("audit.queue.max.bytes", long, "16777216", between(4096, 1<<32), static).
			withHelp("Memory for events that have not been written yet."),
		row("audit.retention.ms", long, "7776000000", atLeast(1), static).
			withHelp("The retention.ms with which `__audit_log` is created, and below which it cannot be set."),
	}
}

// Audit returns the settings of the audit log.
func (b *Broker) Audit() Audit {
	var a Audit
	fillFields(&a, b.value)
	a.ExcludedPrincipals = parsePrincipals(b.value("audit.excluded.principals"))
	return a
}

// parsePrincipals reads a list like that of super.users. It also takes bare names, and commas where they cannot be part of a
// certificate's subject.
func parsePrincipals(value string) (principals []string) {
	value = regexp.MustCompile(`,\s*User:`).ReplaceAllString(value, ";User:")
	for item := range strings.SplitSeq(value, ";") {
		names := []string{item}
		if !strings.Contains(item, "=") {
			names = splitList(item)
		}
		for _, name := range names {
			name = strings.TrimPrefix(strings.TrimSpace(name), "User:")
			if name != "" {
				principals = append(principals, "User:"+name)
			}
		}
	}
	return principals
}
