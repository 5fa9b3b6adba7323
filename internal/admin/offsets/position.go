package offsets

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/protocol"
)

// Position is a place in a log as a user has typed it, before it is looked up in a partition. The zero value is the start of the log.
type Position struct {
	Time    time.Time // If it is set, the other fields are not.
	Offset  int64
	FromEnd bool // The offset counts from the end of the log, and is 0 or less.
	Exact   bool // The offset was given as a number, and so may lie outside the log.
}

// ParsePosition reads start, end, an offset, a negative count from the end, an age or a time. It also takes the words that Kafka's
// tools use for the two ends. A time without a zone is in that of now.
func ParsePosition(typed string, now time.Time) (Position, error) {
	normalized := strings.ToLower(strings.TrimSpace(typed))
	switch normalized {
	case "start", "beginning", "earliest":
		return Position{}, nil
	case "end", "latest":
		return Position{FromEnd: true}, nil
	}

	// With one bit to spare, adding the number to an offset cannot overflow.
	if n, err := strconv.ParseInt(normalized, 10, 63); err == nil {
		fromEnd := normalized[0] == '-' // The sign is looked at, and not n, because "-0" is the end.
		return Position{Offset: n, FromEnd: fromEnd, Exact: !fromEnd}, nil
	}
	if ago, ok := parseAge(strings.TrimPrefix(normalized, "-")); ok {
		if strings.HasSuffix(strings.TrimSpace(typed), "M") && !strings.Contains(normalized, "h") {
			return Position{}, fmt.Errorf("%q may mean minutes or months; write minutes as in 15m, and months in days, as in 30d", typed)
		}
		return atTime(now.Add(-ago)), nil
	}

	date := strings.Replace(strings.ToUpper(normalized), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, date, now.Location()); err == nil {
			return atTime(t), nil
		}
	}
	return Position{}, fmt.Errorf("%q is not a position; use start, end, an offset, -10, 15m or 2026-03-01T12:00:00Z", typed)
}

// atTime keeps times before 1970 from turning into ListOffsets' special values.
func atTime(t time.Time) Position { return Position{Time: time.UnixMilli(max(0, t.UnixMilli()))} }

// parseAge is time.ParseDuration with whole days as well.
func parseAge(typed string) (time.Duration, bool) {
	if number, ok := strings.CutSuffix(typed, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(typed)
	return age, err == nil && age >= 0
}

// Resolved is a position as it was found in one partition.
type Resolved struct {
	Offset int64
	// Start and End are the log's start and its high watermark.
	Start, End int64
	// VisibleEnd is where a consumer's records end for now, which is at the first open transaction if it reads only committed ones.
	VisibleEnd int64
	// Remark tells the user why Offset is not the position that was asked for. It is empty otherwise.
	Remark string
}

// MoveTo sets the offset, or the nearer end of the log if the offset is outside it. The remark then calls the offset by what.
func (p *Resolved) MoveTo(offset int64, what string) {
	p.Offset = min(max(offset, p.Start), p.End)
	switch {
	case offset < p.Start:
		p.Remark = fmt.Sprintf("%s is before the start of the log, so its start at %d is used", what, p.Start)
	case offset > p.End:
		p.Remark = fmt.Sprintf("%s is past the end of the log, so its end at %d is used", what, p.End)
	default:
		p.Remark = ""
	}
}

// moveToTime takes what ListOffsets gave for a time: the offset of the first record at or after it, or a negative one if there is none.
func (p *Resolved) moveToTime(t time.Time, offset int64) {
	p.Offset = offset
	if offset < 0 {
		p.Offset = p.VisibleEnd
	}
	switch {
	case offset < 0 && t.After(time.Now()):
		p.Remark = fmt.Sprintf("%s has not come yet, so the end of the log at %d is used", t.Format(time.RFC3339), p.Offset)
	case p.Offset == p.Start && p.Start > 0:
		p.Remark = fmt.Sprintf("records since %s may have been deleted, so the start of the log at %d is used",
			t.Format(time.RFC3339), p.Start)
	}
}

// Resolve finds the position in every partition. With committed, the end is the last stable offset.
func Resolve(
	ctx context.Context, client *kgo.Client, topics kadm.TopicDetails, p Position, committed bool,
) (map[protocol.TopicPartition]Resolved, error) {
	var err error
	list := func(timestamp int64, committed bool) (offsets map[protocol.TopicPartition]int64) {
		if err == nil {
			offsets, err = await(ctx, client, topics, timestamp, committed)
		}
		return offsets
	}

	// These three offsets only grow, and each is at most the next. Asking in this order keeps them in order while records arrive.
	starts := list(Earliest, false)
	visibleEnds := list(Latest, committed)
	ends := list(Latest, false)
	var atTimestamp map[protocol.TopicPartition]int64
	if !p.Time.IsZero() {
		atTimestamp = list(p.Time.UnixMilli(), committed)
	}
	if err != nil {
		return nil, err
	}

	positions := map[protocol.TopicPartition]Resolved{}
	for id, end := range ends {
		found := Resolved{Offset: starts[id], Start: starts[id], End: end, VisibleEnd: visibleEnds[id]}
		switch {
		case !p.Time.IsZero():
			found.moveToTime(p.Time, atTimestamp[id])
		case p.FromEnd:
			found.MoveTo(found.VisibleEnd+p.Offset, fmt.Sprintf("position %d", p.Offset))
		case p.Exact:
			found.MoveTo(p.Offset, fmt.Sprintf("offset %d", p.Offset))
		}
		positions[id] = found
	}
	return positions, nil
}
