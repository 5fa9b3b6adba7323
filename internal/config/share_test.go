package config

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
)

func TestShareOffsetReset(t *testing.T) {
	for value, want := range map[string]OffsetReset{
		"latest":                     {},
		"earliest":                   {Earliest: true},
		"by_duration:PT0S":           {ByDuration: true},
		"by_duration:p1d":            {ByDuration: true, Age: 24 * time.Hour},
		"by_duration:P1DT2H3M4.500S": {ByDuration: true, Age: 26*time.Hour + 3*time.Minute + 4500*time.Millisecond},
	} {
		equal(t, value, Defaults().Group(map[string]string{"share.auto.offset.reset": value}).ShareAutoOffsetReset, want)
	}
}

func TestShareSettingsAreRefusedWithTheirCause(t *testing.T) {
	for setting, cause := range map[string]string{
		"share.auto.offset.reset=none":              "must be earliest",
		"share.auto.offset.reset=by_duration:P":     "must be earliest",
		"share.auto.offset.reset=by_duration:P1DT":  "must be earliest",
		"share.auto.offset.reset=by_duration:-PT1H": "must be earliest",
		"share.record.lock.duration.ms=2000":        "group.share.min.record.lock.duration.ms (15000)",
		"share.delivery.count.limit=11":             "group.share.max.delivery.count.limit (10)",
		"share.partition.max.record.locks=4001":     "group.share.max.partition.max.record.locks (4000)",
		"errors.deadletterqueue.topic.name=__dlq":   "must not begin with __",
		"share.retry.backoff.ms=60001":              "share.retry.backoff.max.ms (60000)",
	} {
		if err := Defaults().ValidateGroup(pairs(setting)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error with %q", setting, err, cause)
		}
	}
}

// A cluster at level 1 may have these settings stored, and must still be able to change the others.
func TestDeadLetterSettingsNeedANewerFormatOnlyWhenOn(t *testing.T) {
	for name, values := range map[string][2]string{
		DeadLetterTopic: {" ", "dlq.a"}, DeadLetterCopy: {"false", " TRUE"}, DeadLetterEnable: {"false", "true"},
	} {
		equal(t, name+" off", FormatItem(kmsg.ConfigResourceTypeGroupConfig, name, values[0]), format.MetadataRecordsV0)
		equal(t, name+" on", FormatItem(kmsg.ConfigResourceTypeGroupConfig, name, values[1]), format.DeadLetters)
	}
}
