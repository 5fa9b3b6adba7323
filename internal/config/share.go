package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// OffsetReset is share.auto.offset.reset: where a share group starts on a partition that is new to it. The zero
// value is the partition's end.
type OffsetReset struct {
	Earliest   bool
	ByDuration bool
	Age        time.Duration // with ByDuration: of the oldest record to deliver
}

var isoDuration = regexp.MustCompile(`^by_duration:(?i:P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{0,9})?)S)?)?)$`)

func parseOffsetReset(value string) (OffsetReset, error) {
	if value == "earliest" || value == "latest" {
		return OffsetReset{Earliest: value == "earliest"}, nil
	}
	parts := isoDuration.FindStringSubmatch(value)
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

// shareGroupRows are a share group's own settings.
func shareGroupRows() []setting {
	return []setting{
		row("share.auto.offset.reset", text, "latest", parsedBy("earliest, latest, by_duration:PnDTnHnMn.nS", parseOffsetReset), static, "Where a share group starts on a partition that is new to it."),
		row("share.isolation.level", text, "read_uncommitted", oneOf("read_committed", "read_uncommitted"), static, "Whether a share group gets the records of open and aborted transactions."),
		row("share.record.lock.duration.ms", integer, "30000", between(1000, 3600000), static, "Time that a share consumer has to acknowledge or renew a record.", "group.share.record.lock.duration.ms"),
		row("share.renew.acknowledge.enable", boolean, "true", bounds{}, static, "Whether a share consumer may renew its lock on a record."),
		row("share.delivery.count.limit", integer, "5", between(2, 25), static, "Deliveries after which a share group gives a record up.", "group.share.delivery.count.limit"),
		row("share.partition.max.record.locks", integer, "2000", between(100, 10000), static, "Most offsets from a partition's oldest unfinished record to the newest handed out.", "group.share.partition.max.record.locks"),
		row("share.session.timeout.ms", integer, "45000", atLeast(1), static, "Silence after which a member of a share group is removed.", "group.share.session.timeout.ms"),
		row("share.heartbeat.interval.ms", integer, "5000", atLeast(1), static, "Time between the heartbeats of a member of a share group.", "group.share.heartbeat.interval.ms"),
		row("share.assignment.interval.ms", integer, "1000", atLeast(0), dynamic, "Least time between two assignments of a share group.", "group.share.assignment.interval.ms"),
		row("errors.deadletterqueue.topic.name", text, "", noDeadLetters(""), static, "A dead-letter topic, which Klamm does not have."),
		row("errors.deadletterqueue.copy.record.enable", boolean, "false", noDeadLetters("false"), static, "For dead-letter topics."),
	}
}

// shareBrokerRows limit share groups.
func shareBrokerRows() []setting {
	rows := []setting{
		row("group.share.max.size", integer, "200", between(1, 1000), static, "Most members of a share group."),
		row("group.share.max.share.sessions", integer, "2000", atLeast(1), static, "Most share consumers that fetch from one broker."),
		row("group.share.assignors", list, "simple", assignors("simple"), static, "The assignor of share groups."),
		row("share.coordinator.write.timeout.ms", integer, "5000", atLeast(1), static, "Longest wait for an acknowledgement to be stored."),
	}
	for _, l := range shareLimits() {
		rows = append(rows,
			row("group.share.min."+l.suffix, integer, l.least, l.bounds, static, "Least share."+l.suffix+" of a group."),
			row("group.share.max."+l.suffix, integer, l.most, l.bounds, static, "Greatest share."+l.suffix+" of a group."))
	}
	return rows
}

// shareLimit is the pair of broker settings that bound one setting of a share group.
type shareLimit struct {
	suffix, least, most string
	bounds              bounds
}

func shareLimits() []shareLimit {
	return []shareLimit{
		{"record.lock.duration.ms", "15000", "60000", between(1000, 3600000)},
		{"delivery.count.limit", "2", "10", between(2, 25)},
		{"partition.max.record.locks", "100", "4000", between(100, 10000)},
		{"session.timeout.ms", "45000", "60000", atLeast(1)},
		{"heartbeat.interval.ms", "5000", "15000", atLeast(1)},
		{"assignment.interval.ms", "0", "15000", atLeast(0)},
	}
}

func (b *Broker) checkShareGroup(overrides map[string]string, prefix string) error {
	value := func(suffix string) int64 { return toInt(b.inherited(groupTable.find("share."+suffix), overrides)) }
	for _, l := range shareLimits() {
		least, most := toInt(b.value("group.share.min."+l.suffix)), toInt(b.value("group.share.max."+l.suffix))
		if v := value(l.suffix); v < least || v > most {
			return fmt.Errorf("%[1]sshare.%[2]s must lie between group.share.min.%[2]s (%[3]d) and group.share.max.%[2]s (%[4]d)",
				prefix, l.suffix, least, most)
		}
	}
	if value("heartbeat.interval.ms") >= value("session.timeout.ms") {
		return fmt.Errorf("%[1]sshare.heartbeat.interval.ms must be below %[1]sshare.session.timeout.ms", prefix)
	}
	return nil
}

// noDeadLetters allows only the value that asks for none.
func noDeadLetters(off string) bounds {
	return bounds{text: cmp.Or(off, "empty"), check: func(value string) error {
		if value != off {
			return errors.New("dead-letter topics (KIP-1191) are not supported")
		}
		return nil
	}}
}
