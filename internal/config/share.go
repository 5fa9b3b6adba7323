package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// OffsetReset is share.auto.offset.reset: where a share group starts on a partition that is new to it. The zero
// value is the partition's end.
type OffsetReset struct {
	Earliest   bool
	ByDuration bool
	Age        time.Duration // With ByDuration, this is the age of the oldest record to deliver.
}

// isoDuration matches the ISO 8601 durations that by_duration takes. Its groups are the days, hours, minutes and seconds.
var isoDuration = lazyRegexp(`^by_duration:(?i:P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{0,9})?)S)?)?)$`)

func parseOffsetReset(value string) (OffsetReset, error) {
	if value == "earliest" || value == "latest" {
		return OffsetReset{Earliest: value == "earliest"}, nil
	}

	parts := isoDuration().FindStringSubmatch(value)
	if parts == nil || strings.Join(parts[1:], "") == "" || strings.HasSuffix(strings.ToUpper(value), "T") {
		return OffsetReset{}, errors.New("must be earliest, latest or by_duration:PnDTnHnMn.nS, such as by_duration:PT1H")
	}

	var seconds float64
	for i, unit := range []float64{86400, 3600, 60, 1} {
		n, _ := strconv.ParseFloat(parts[i+1], 64)
		seconds += n * unit
	}
	return OffsetReset{ByDuration: true, Age: duration(int64(min(seconds*1000, math.MaxInt64/2)), time.Millisecond)}, nil
}

// checkShareGroup checks a share group's settings against the broker's limits and each other. The prefix goes before the
// names in an error, and is "group." when the broker's own defaults are being checked.
func (b *Broker) checkShareGroup(overrides map[string]string, prefix string) error {
	value := func(suffix string) int64 { return toInt(b.effectiveValue(groupTable.find("share."+suffix), overrides)) }
	for _, limit := range shareLimits() {
		least := toInt(b.value("group.share.min." + limit.suffix))
		most := toInt(b.value("group.share.max." + limit.suffix))
		if v := value(limit.suffix); v < least || v > most {
			return fmt.Errorf("%[1]sshare.%[2]s must lie between group.share.min.%[2]s (%[3]d) and group.share.max.%[2]s (%[4]d)",
				prefix, limit.suffix, least, most)
		}
	}

	if value("heartbeat.interval.ms") >= value("session.timeout.ms") {
		return fmt.Errorf("%[1]sshare.heartbeat.interval.ms must be below %[1]sshare.session.timeout.ms", prefix)
	}
	if first, most := value("retry.backoff.ms"), value("retry.backoff.max.ms"); first > most {
		return fmt.Errorf("share.retry.backoff.ms (%d) must not exceed share.retry.backoff.max.ms (%d)", first, most)
	}
	return nil
}
