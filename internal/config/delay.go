package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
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

// implied returns the value that a topic's setting must have because of another, and that one's name.
func implied(name string, overrides map[string]string) (value, by string) {
	if TargetOf(overrides) != "" {
		switch name {
		case "message.timestamp.type":
			return "LogAppendTime", ScheduleTarget
		case "cleanup.policy":
			return "delete", ScheduleTarget
		case "compression.type": // so that one record can be read without its batch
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

func checkImplied(overrides map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		given, _ := topicTable.find(name).parse(overrides[name], false)
		if value, by := implied(name, overrides); by != "" && given != value {
			return fmt.Errorf("%s needs %s=%s, not %s", by, name, value, given)
		}
	}
	return nil
}
