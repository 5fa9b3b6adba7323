package schedule

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// People type these headers into command lines, so case and surrounding spaces do not matter, in names or in times.
const (
	headerAt    = "deliver-at"
	headerAfter = "deliver-after"
	headerEvery = "deliver-every"
	headerCron  = "deliver-cron"
	headerID    = "schedule-id"
	// headerDue is added to each delivery of a repeating timer, and has the time that the delivery is for.
	headerDue = "scheduled-for"
)

// request is what a record asks of its schedule.
type request struct {
	id     []byte // It is nil if the record has none.
	cancel bool   // If it is set, the times are 0.
	dueMs  int64
	waitMs int64 // It is how long after the append dueMs is, or 0 for a time by the calendar.

	repeats bool
	// startMs is the time that deliver-at or deliver-after gives. For a deliver-cron, dueMs may be years later.
	startMs int64
	// isoWait is set for a deliver-after in ISO 8601.
	isoWait bool
	// badRepeat is what is wrong with the deliver-every or deliver-cron of a record that has a valid time beside it. Produce refuses
	// that record. The first release did not, so one that is in the log is delivered once, as that release promised.
	badRepeat error
}

// headerName returns the constant above that a key stands for, or "".
func headerName(key []byte) string {
	// Nearly every key is spelled exactly, and a replay looks at millions.
	switch string(key) {
	case headerID:
		return headerID
	case headerAt:
		return headerAt
	case headerAfter:
		return headerAfter
	}

	key = bytes.TrimSpace(key)
	for _, name := range [...]string{headerID, headerAt, headerAfter, headerEvery, headerCron, headerDue} {
		if bytes.EqualFold(key, []byte(name)) {
			return name
		}
	}
	return ""
}

func isTimeHeader(key []byte) bool {
	name := headerName(key)
	return name == headerAt || name == headerAfter
}

// header counts a record's headers of one kind, and has the last.
type header struct {
	count int
	name  string
	value []byte
}

func (h *header) add(name string, value []byte) {
	h.count++
	h.name, h.value = name, value
}

// blame puts the header in front of what is wrong with its value.
func (h *header) blame(err error) error {
	return fmt.Errorf("the header %s is %.60q: %w", h.name, h.value, err)
}

// scheduleHeaders are those of a record's headers that its schedule reads.
type scheduleHeaders struct{ id, time, repeat header }

func (found *scheduleHeaders) find(r *batch.Record) {
	for key, value := range r.EachHeader {
		switch name := headerName(key); name {
		case headerAt, headerAfter:
			found.time.add(name, value)
		case headerEvery, headerCron:
			found.repeat.add(name, value)
		case headerID:
			found.id.add(name, bytes.TrimSpace(value))
		}
	}
}

func headersOf(r batch.Record) (found scheduleHeaders) {
	found.find(&r)
	return found
}

// parseRequest reads the headers of a record that was appended at appendMs. It sets the ID even if it fails.
//
// Produce and the runner both use it, so what a client was told and what happens later cannot differ.
func parseRequest(r batch.Record, appendMs int64) (req request, err error) {
	err = req.parse(&r, appendMs)
	return req, err
}

// parse is parseRequest without the copies, which would take a tenth of a replay.
func (req *request) parse(r *batch.Record, appendMs int64) error {
	var headers scheduleHeaders
	headers.find(r)
	req.id = headers.id.value
	hasID := headers.id.count == 1
	switch {
	case headers.id.count > 1, hasID && len(req.id) == 0:
		return errors.New("the header " + headerID + " must come once, and must not be empty")
	case hasID && r.Key == nil:
		return errors.New("a record with the header " + headerID + " needs a key, so that a client sends those with one ID in order")
	case hasID && r.Value == nil:
		req.cancel = true
		return nil
	case headers.time.count == 0 && headers.repeat.count > 0:
		return req.parseRepeat(&headers, appendMs)
	case headers.time.count != 1:
		return fmt.Errorf("a record in a schedule needs one header %s or %s, and this has %d", headerAt, headerAfter, headers.time.count)
	}

	if err := req.parseTime(&headers.time, appendMs); err != nil {
		return headers.time.blame(err)
	}
	if headers.repeat.count > 0 {
		req.badRepeat = req.parseRepeat(&headers, appendMs)
	}
	return nil
}

// parseTime rounds up to whole milliseconds, so that nothing is early.
func (req *request) parseTime(h *header, appendMs int64) (err error) {
	if h.name == headerAt {
		req.dueMs, err = parseDeliverAt(h.value)
		req.startMs = req.dueMs
		return err
	}

	wait, iso, err := parseDuration(h.value)
	req.countFromAppend(appendMs, ceilMs(wait))
	req.startMs, req.isoWait = req.dueMs, iso
	return err
}

// countFromAppend adds a millisecond, since the append's stamp was rounded down by up to that much.
func (req *request) countFromAppend(appendMs, waitMs int64) {
	req.waitMs = waitMs + 1
	req.dueMs = appendMs + req.waitMs
}

// parseRepeat works out a repeating timer's first time. A time that the record names itself is the start: an interval counts from it,
// and a calendar's first time is not before it. The request stays as it is after an error.
func (req *request) parseRepeat(headers *scheduleHeaders, appendMs int64) error {
	rule, err := headers.repeatRule()
	switch {
	case err != nil:
		return err
	case rule.calendar != nil:
		firstMs := rule.calendar.next(max(min(req.startMs, maxDueMs)-1, appendMs))
		if firstMs == 0 {
			return headers.repeat.blame(errors.New("no such date comes in the next five years"))
		}
		req.dueMs, req.waitMs = firstMs, 0
	case headers.time.count == 0:
		req.countFromAppend(appendMs, rule.everyMs)
	}
	req.repeats = true
	return nil
}
