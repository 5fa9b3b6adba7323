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

// implied returns the value that a topic's setting must have because of another, and that one's name.
func implied(name string, overrides map[string]string) (value, by string) {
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
