package schedule

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// People type these headers into command lines, so case and surrounding spaces do not matter, in names or in times.
const (
	headerAt    = "deliver-at"
	headerAfter = "deliver-after"
	headerID    = "schedule-id"
)

const (
	day     = 24 * time.Hour
	maxDays = int64(config.MaxDelay / day)
	// maxTimeBytes is far above the length of any time that can be read, spaces included.
	maxTimeBytes = 128
)

var (
	errTooFar      = fmt.Errorf("the most is %d days ahead", maxDays)
	errBadDuration = errors.New("give a duration with units, such as 500ms, 45s, 30m, 1h30m or 7d")
)

// request is what a record asks of its schedule.
type request struct {
	id     []byte // It is nil if the record has none.
	cancel bool   // If it is set, the times are 0.
	dueMs  int64
	waitMs int64 // It is how long after the append dueMs is, or 0 for a deliver-at.
}

func isHeader(key []byte, name string) bool {
	return bytes.EqualFold(bytes.TrimSpace(key), []byte(name))
}

func isTimeHeader(key []byte) bool { return isHeader(key, headerAt) || isHeader(key, headerAfter) }

// scheduleHeaders counts a record's headers of each kind, and has the last of each.
type scheduleHeaders struct {
	times, ids int
	timeName   string
	time, id   []byte
}

func findScheduleHeaders(r batch.Record) (found scheduleHeaders) {
	for key, value := range r.EachHeader {
		switch {
		case isHeader(key, headerAt):
			found.timeName, found.time = headerAt, value
			found.times++
		case isHeader(key, headerAfter):
			found.timeName, found.time = headerAfter, value
			found.times++
		case isHeader(key, headerID):
			found.id = bytes.TrimSpace(value)
			found.ids++
		}
	}
	return found
}

// parseRequest reads the headers of a record that was appended at appendMs. It sets the ID even if it fails.
//
// Produce and the runner both use it, so what a client was told and what happens later cannot differ.
func parseRequest(r batch.Record, appendMs int64) (req request, err error) {
	headers := findScheduleHeaders(r)
	req.id = headers.id
	hasID := headers.ids == 1
	switch {
	case headers.ids > 1, hasID && len(req.id) == 0:
		return req, errors.New("the header " + headerID + " must come once, and must not be empty")
	case hasID && r.Key == nil:
		return req, errors.New("a record with the header " + headerID + " needs a key, so that a client sends those with one ID in order")
	case hasID && r.Value == nil:
		req.cancel = true
		return req, nil
	case headers.times != 1:
		return req, fmt.Errorf("a record in a schedule needs one header %s or %s, and this has %d", headerAt, headerAfter, headers.times)
	}

	req.dueMs, err = parseDueTime(headers.timeName, headers.time, appendMs)
	if err != nil {
		return req, fmt.Errorf("the header %s is %.60q: %w", headers.timeName, headers.time, err)
	}
	if headers.timeName == headerAfter {
		req.waitMs = req.dueMs - appendMs
	}
	return req, nil
}

// parseDueTime rounds up to whole milliseconds, so that nothing is early.
func parseDueTime(header string, value []byte, appendMs int64) (dueMs int64, err error) {
	if len(value) > maxTimeBytes {
		return 0, fmt.Errorf("it is longer than %d bytes", maxTimeBytes)
	}
	text := string(bytes.TrimSpace(value))
	if header == headerAt {
		return parseDeliverAt(text)
	}

	wait, err := parseDeliverAfter(strings.ToLower(text))
	// The append's stamp was rounded down, by up to a millisecond.
	return appendMs + 1 + (wait + time.Millisecond - 1).Milliseconds(), err
}

// parseDeliverAt reads Unix milliseconds or RFC 3339. Section 5.6 of that allows lower case, and a space for the T.
func parseDeliverAt(text string) (dueMs int64, err error) {
	ms, err := strconv.ParseUint(text, 10, 63)
	if err == nil {
		return int64(ms), nil
	}

	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil {
		return 0, errors.New("give a time with a zone, such as 2030-01-31T09:00:00Z, or epoch milliseconds as text")
	}
	return max(0, at.Add(time.Millisecond-1).UnixMilli()), nil
}

// parseDeliverAfter reads a duration as Go writes them, which may begin with whole days.
func parseDeliverAfter(text string) (time.Duration, error) {
	days, rest, err := cutDays(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		return 0, errBadDuration
	}
	wait, err := time.ParseDuration(rest)
	if err != nil || wait < 0 {
		return 0, errBadDuration
	}

	// The parts are compared one by one, since their sum could overflow.
	if days > maxDays || wait > config.MaxDelay-time.Duration(days)*day {
		return 0, errTooFar
	}
	return time.Duration(days)*day + wait, nil
}

// cutDays splits "2d1h" into 2 and "1h", and "2d" into 2 and "0".
func cutDays(text string) (days int64, rest string, err error) {
	number, rest, found := strings.Cut(text, "d")
	if !found {
		return 0, text, nil
	}
	if rest == "" {
		rest = "0"
	}
	count, err := strconv.ParseUint(number, 10, 16)
	return int64(count), rest, err
}
