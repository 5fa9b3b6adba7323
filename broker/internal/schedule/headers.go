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

const (
	headerAt    = "deliver-at"
	headerAfter = "deliver-after"
	headerID    = "schedule-id"

	day     = 24 * time.Hour
	maxDays = int64(config.MaxDelay / day)
	// maxTimeBytes is far above any time that can be read, spaces included.
	maxTimeBytes = 128
)

// request is what a record asks of its schedule.
type request struct {
	id     []byte // nil if it has none
	cancel bool
	dueMs  int64
	waitMs int64 // how long after the append dueMs is; 0 unless it has deliver-after
}

func named(key []byte, name string) bool {
	return bytes.EqualFold(bytes.TrimSpace(key), []byte(name))
}

func isTimeHeader(key []byte) bool { return named(key, headerAt) || named(key, headerAfter) }

// requestOf reads the headers of a record that was appended at appendMs.
func requestOf(r batch.Record, appendMs int64) (req request, err error) {
	var name string
	var value []byte
	times, ids := 0, 0
	for k, v := range r.EachHeader {
		switch {
		case named(k, headerAt):
			name, value, times = headerAt, v, times+1
		case named(k, headerAfter):
			name, value, times = headerAfter, v, times+1
		case named(k, headerID):
			req.id, ids = bytes.TrimSpace(v), ids+1
		}
	}
	switch {
	case ids > 1 || ids == 1 && len(req.id) == 0:
		return req, errors.New("the header " + headerID + " must come once, and must not be empty")
	case ids == 1 && r.Key == nil:
		return req, errors.New("a record with the header " + headerID + " needs a key, so that a client sends those with one ID in order")
	case ids == 1 && r.Value == nil:
		req.cancel = true
		return req, nil
	case times != 1:
		return req, fmt.Errorf("a record in a schedule needs one header %s or %s, and this has %d", headerAt, headerAfter, times)
	}
	if req.dueMs, err = dueTime(name, value, appendMs); err != nil {
		return req, fmt.Errorf("the header %s is %.60q: %w", name, value, err)
	}
	if name == headerAfter {
		req.waitMs = req.dueMs - appendMs
	}
	return req, nil
}

// dueTime rounds up, so that nothing is early.
func dueTime(header string, value []byte, appendMs int64) (dueMs int64, err error) {
	if len(value) > maxTimeBytes {
		return 0, fmt.Errorf("it is longer than %d bytes", maxTimeBytes)
	}
	text := string(bytes.TrimSpace(value))
	if header == headerAfter {
		d, err := parseAfter(strings.ToLower(text))
		// The stamp was rounded down, by up to a millisecond.
		return appendMs + 1 + (d + time.Millisecond - 1).Milliseconds(), err
	}
	if ms, err := strconv.ParseUint(text, 10, 63); err == nil {
		return int64(ms), nil
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil {
		return 0, errors.New("give a time with a zone, such as 2030-01-31T09:00:00Z, or epoch milliseconds as text")
	}
	return max(0, at.Add(time.Millisecond-1).UnixMilli()), nil
}

var errTooFar = fmt.Errorf("the most is %d days ahead", maxDays)

// parseAfter reads Go's durations, which may begin with whole days.
func parseAfter(text string) (time.Duration, error) {
	unreadable := errors.New("give a duration with units, such as 500ms, 45s, 30m, 1h30m or 7d")
	var days uint64
	var err error
	text = strings.ReplaceAll(text, " ", "")
	if number, rest, found := strings.Cut(text, "d"); found {
		if days, err = strconv.ParseUint(number, 10, 16); err != nil {
			return 0, unreadable
		}
		if text = rest; rest == "" {
			text = "0"
		}
	}
	d, err := time.ParseDuration(text)
	switch {
	case err != nil || d < 0:
		return 0, unreadable
	case int64(days) > maxDays || d > config.MaxDelay-time.Duration(days)*day:
		return 0, errTooFar
	}
	return time.Duration(days)*day + d, nil
}
