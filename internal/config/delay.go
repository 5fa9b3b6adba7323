package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/format"
)

// MaxDelay is the longest that a delay or a schedule holds a record back.
const MaxDelay = 366 * 24 * time.Hour

const deliveryDelay = "delivery.delay.ms"

// ScheduleTarget is the topic setting that makes a schedule.
const ScheduleTarget = "schedule.target.topic"

// TargetOf returns the target of a topic with these overrides, or "" if it is no schedule.
func TargetOf(overrides map[string]string) string {
	return strings.TrimSpace(overrides[ScheduleTarget])
}

// impliedValue returns the value that a topic's setting must have because of another setting, and the name of that other
// one. Both are empty if the setting is free. Delays and schedules count from the time of the append, and so need the
// broker's timestamps. A rule that is added here must be added to dependentsOf too.
func impliedValue(name string, overrides map[string]string) (value, by string) {
	if TargetOf(overrides) != "" {
		switch name {
		case "message.timestamp.type":
			return "LogAppendTime", ScheduleTarget
		case "cleanup.policy":
			return "delete", ScheduleTarget
		case "compression.type":
			// A pending record is read on its own, without the rest of its batch.
			return "uncompressed", ScheduleTarget
		case deliveryDelay:
			return "0", ScheduleTarget
		}
	}
	if name == "message.timestamp.type" && toInt(strings.TrimSpace(overrides[deliveryDelay])) > 0 {
		return "LogAppendTime", deliveryDelay
	}
	return "", ""
}

// checkImplied refuses an override that contradicts an implied value. Every name must be in topicTable.
func checkImplied(overrides map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		given, _ := topicTable.find(name).parse(overrides[name], false)
		if value, by := impliedValue(name, overrides); by != "" && given != value {
			return fmt.Errorf("%s needs %s=%s, not %s", by, name, value, given)
		}
	}
	return nil
}

// checkScheduleTarget checks the name of a schedule's target. The target does not have to exist yet.
func checkScheduleTarget(change TopicChange) error {
	target := TargetOf(change.After)
	switch {
	case target == "":
		return nil
	case target == change.Topic:
		return fmt.Errorf("%s must name another topic", ScheduleTarget)
	case change.IsInternal(target):
		return fmt.Errorf("%s cannot be the internal topic %s", ScheduleTarget, target)
	}

	if err := change.CheckName(target); err != nil {
		return fmt.Errorf("%s: %w", ScheduleTarget, err)
	}
	return nil
}

// checkScheduleRemoval refuses to make a schedule an ordinary topic if retention could then delete its pending records
// at once. Brokers protect those records with a section of the checkpoint that not every format level has.
func (b *Broker) checkScheduleRemoval(change TopicChange) error {
	if TargetOf(change.Before) == "" || TargetOf(change.After) != "" {
		return nil
	}

	err := change.Level.Require(format.RetentionGraceSection, "keeping the pending records of a topic without "+ScheduleTarget)
	after := b.Topic(change.After)
	keepsEverything := after.Retention < 0 && after.RetentionBytes < 0 && !after.Compact
	if err == nil || keepsEverything {
		return nil
	}
	return fmt.Errorf("%w, or set retention.ms and retention.bytes to -1 with cleanup.policy=delete", err)
}
