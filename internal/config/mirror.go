package config

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
)

func mirrorRows() []*setting {
	return []*setting{
		row("mirror.sources.dir", text, "", unbounded, static).
			withHelp("Directory in which NAME.properties holds the client settings for the source of the mirror NAME."),
		row("mirror.sync.interval.ms", long, "10000", atLeast(100), dynamic).withFormatItem(format.Mirrors).
			withHelp("Time between a mirror's copies of new topics, settings, group offsets and ACLs."),
		row("mirror.max.bytes.per.second", long, maxLong, atLeast(1), dynamic).withFormatItem(format.Mirrors).
			withHelp("Bytes a second that a broker fetches from the sources of all mirrors together."),
	}
}

// MirroredSettings lists the topic settings that a mirror copies from its source. The others depend on the cluster that holds the
// topic, as min.insync.replicas, throttles and tiering do, or would act a second time on the copy, as a delay would.
func MirroredSettings() []string {
	return []string{
		"cleanup.policy", "retention.ms", "retention.bytes",
		"segment.bytes", "segment.ms", "segment.jitter.ms", "segment.index.bytes", "index.interval.bytes",
		"preallocate", "file.delete.delay.ms", "flush.messages", "flush.ms", "max.message.bytes", "max.decompressed.message.bytes",
		"delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio",
		"compression.type", "compression.gzip.level", "compression.lz4.level", "compression.zstd.level",
		"message.timestamp.type", "message.timestamp.before.max.ms", "message.timestamp.after.max.ms",
		"unclean.leader.election.enable", DeadLetterEnable,
	}
}

// FixedWhileMirrored lists the topic settings that no client may change on a mirrored topic. They are the copied ones, and those
// that would have the broker hold records back or write its own.
func FixedWhileMirrored() []string {
	return append(MirroredSettings(), "delivery.delay.ms", ScheduleTarget, "schema.registry.store")
}

// MirroredOverrides returns the overrides that give a topic here the same effective settings as the source has described. A
// value becomes one if the source's topic sets it, or if the default here differs. LeftOut explains each value that is not valid here.
func (b *Broker) MirroredOverrides(described []Entry) (overrides map[string]string, leftOut []string) {
	overrides = map[string]string{}
	copied := MirroredSettings()
	for _, entry := range described {
		if entry.Value == nil || !slices.Contains(copied, entry.Name) {
			continue
		}
		s := topicTable.find(entry.Name)
		value, err := s.parse(*entry.Value, false)
		switch {
		case err != nil:
			leftOut = append(leftOut, fmt.Sprintf("%s=%.100s (%v)", entry.Name, *entry.Value, err))
		case entry.Source == kmsg.ConfigSourceDynamicTopicConfig || value != b.effectiveValue(s, nil):
			overrides[entry.Name] = value
		}
	}
	return overrides, leftOut
}

// WithoutRetention returns a copy of the settings under which nothing is deleted for its age or the log's size.
func (t *Topic) WithoutRetention() *Topic {
	kept := *t
	kept.Retention, kept.RetentionBytes = -1, -1
	return &kept
}
