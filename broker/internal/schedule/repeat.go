package schedule

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	// minInterval bounds how much work one record can cause.
	minInterval = 100 * time.Millisecond

	dueLayout = "2006-01-02T15:04:05.000Z"
	// dueHeaderBytes is the most that headerDue adds to a record, with its two lengths and a longer count of headers.
	dueHeaderBytes = len(headerDue) + len(dueLayout) + 3
)

// repeatRule gives the times of a repeating timer. One of its fields is set.
type repeatRule struct {
	everyMs  int64
	calendar *calendar
}

func (h *scheduleHeaders) repeatRule() (rule repeatRule, err error) {
	switch {
	case h.repeat.count != 1:
		return rule, fmt.Errorf("a repeating timer needs one header %s or %s, and this has %d", headerEvery, headerCron, h.repeat.count)
	case h.id.count == 0:
		return rule, errors.New("a record with the header " + h.repeat.name + " needs a " + headerID + ", by which it can be cancelled")
	case h.repeat.name == headerCron:
		rule.calendar, err = parseCalendar(h.repeat.value)
	default:
		rule.everyMs, err = parseInterval(h.repeat.value)
	}
	if err != nil {
		return rule, h.repeat.blame(err)
	}
	return rule, nil
}

func parseInterval(value []byte) (everyMs int64, err error) {
	every, _, err := parseDuration(value)
	if err == nil && every < minInterval {
		err = fmt.Errorf("the shortest interval is %v", minInterval)
	}
	return ceilMs(every), err
}

// next returns the time that follows a delivery for dueMs which is made at nowMs, or 0 if there is none. It passes over the times
// that have been missed. An interval counts from the due time and not from the delivery, so that lateness does not add up.
func (rule repeatRule) next(dueMs, nowMs int64) int64 {
	if rule.calendar != nil {
		return rule.calendar.next(nowMs)
	}
	missed := (nowMs - dueMs) / rule.everyMs
	return dueMs + (missed+1)*rule.everyMs
}

// nextTimes returns firing.nextDueMs for the records at some offsets, which are due.
func (r *runner) nextTimes(offsets []int64, nowMs int64) ([]int64, error) {
	var repeating []entry
	var places []int
	for i, offset := range offsets {
		if e := r.state.pendingAt(offset); e.is(repeats) {
			repeating, places = append(repeating, *e), append(places, i)
		}
	}
	if len(repeating) == 0 || !r.cluster.allowsRepeats() {
		return nil, nil
	}

	records, err := readRecords(r.log, repeating)
	if err != nil {
		return nil, err
	}
	times := make([]int64, len(offsets))
	for i, record := range records {
		headers := headersOf(record)
		rule, err := headers.repeatRule()
		if err == nil {
			times[places[i]] = rule.next(repeating[i].dueMs(), nowMs)
		}
	}
	return times, nil
}

// repeatedHeaders returns the headers for one delivery of a repeating timer. They lack its times, and say which one the delivery is for.
func repeatedHeaders(r batch.Record, dueMs int64) []byte {
	kept := r.HeadersWithout(func(key []byte) bool {
		name := headerName(key)
		return name != "" && name != headerID
	})
	count, size := binary.Varint(kept)

	headers := append(binary.AppendVarint(nil, count+1), kept[size:]...)
	headers = kbin.AppendVarintString(headers, headerDue)
	return kbin.AppendVarintString(headers, time.UnixMilli(dueMs).UTC().Format(dueLayout))
}

// describeRepeat returns private.Timer.Repeats.
func (h *scheduleHeaders) describeRepeat() string {
	return strings.TrimPrefix(h.repeat.name, "deliver-") + " " + strings.Join(strings.Fields(string(h.repeat.value)), " ")
}
