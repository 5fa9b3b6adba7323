package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const positionHelp = `A POSITION is one of:
  start, end             the first record, or after the last
  42                     that offset
  -10                    10 offsets before the end, in each partition
  15m, 2h, 7d            that long ago
  2026-03-01T12:00:00Z   that time; without a zone, or a date alone, it is local
One outside a partition's log becomes the nearer end, with a remark on standard error.`

// position is what --from or --to says, before it is looked up in a partition. The zero value is the start of the log.
type position struct {
	time    time.Time // If it is set, the other fields are not.
	offset  int64
	fromEnd bool // The offset counts from the end of the log, and is 0 or less.
	exact   bool // The offset was given as a number, and so may lie outside the log.
}

// parsePosition reads the forms in positionHelp, and the words that Kafka's tools use for the two ends.
func parsePosition(typed string, now time.Time) (position, error) {
	normalized := normalize(typed)
	switch normalized {
	case "start", "beginning", "earliest":
		return position{}, nil
	case "end", "latest":
		return position{fromEnd: true}, nil
	}

	// With one bit to spare, adding the number to an offset cannot overflow.
	if n, err := strconv.ParseInt(normalized, 10, 63); err == nil {
		fromEnd := normalized[0] == '-' // The sign is looked at, and not n, because "-0" is the end.
		return position{offset: n, fromEnd: fromEnd, exact: !fromEnd}, nil
	}
	if ago, ok := parseAge(strings.TrimPrefix(normalized, "-")); ok {
		if strings.HasSuffix(strings.TrimSpace(typed), "M") && !strings.Contains(normalized, "h") {
			return position{}, fmt.Errorf("%q may mean minutes or months; write minutes as in 15m, and months in days, as in 30d", typed)
		}
		return atTime(now.Add(-ago)), nil
	}

	date := strings.Replace(strings.ToUpper(normalized), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, date, now.Location()); err == nil {
			return atTime(t), nil
		}
	}
	return position{}, fmt.Errorf("%q is not a position; use start, end, an offset, -10, 15m or 2026-03-01T12:00:00Z", typed)
}

// atTime keeps times before 1970 from turning into ListOffsets' special values.
func atTime(t time.Time) position { return position{time: time.UnixMilli(max(0, t.UnixMilli()))} }

// parseAge is time.ParseDuration with whole days as well.
func parseAge(typed string) (time.Duration, bool) {
	if number, ok := strings.CutSuffix(typed, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(typed)
	return age, err == nil && age >= 0
}

// resolvedPosition is a position as it was found in one partition.
type resolvedPosition struct {
	offset int64
	// start and end are the log's start and its high watermark.
	start, end int64
	// visibleEnd is where a consumer's records end for now, which is at the first open transaction if it reads only committed ones.
	visibleEnd int64
	// remark tells the user why offset is not the position that was asked for. It is empty otherwise.
	remark string
}

// moveTo sets the offset, or the nearer end of the log if the offset is outside it. The remark then calls the offset by what.
func (p *resolvedPosition) moveTo(offset int64, what string) {
	p.offset = min(max(offset, p.start), p.end)
	switch {
	case offset < p.start:
		p.remark = fmt.Sprintf("%s is before the start of the log, so its start at %d is used", what, p.start)
	case offset > p.end:
		p.remark = fmt.Sprintf("%s is past the end of the log, so its end at %d is used", what, p.end)
	default:
		p.remark = ""
	}
}

// moveToTime takes what ListOffsets gave for a time: the offset of the first record at or after it, or a negative one if there is none.
func (p *resolvedPosition) moveToTime(t time.Time, offset int64) {
	p.offset = offset
	if offset < 0 {
		p.offset = p.visibleEnd
	}
	switch {
	case offset < 0 && t.After(time.Now()):
		p.remark = fmt.Sprintf("%s has not come yet, so the end of the log at %d is used", t.Format(time.RFC3339), p.offset)
	case p.offset == p.start && p.start > 0:
		p.remark = fmt.Sprintf("records since %s may have been deleted, so the start of the log at %d is used",
			t.Format(time.RFC3339), p.start)
	}
}

// resolvePosition finds the position in every partition. With committed, the end is the last stable offset.
func (s *session) resolvePosition(
	ctx context.Context, topics kadm.TopicDetails, p position, committed bool,
) (map[partitionID]resolvedPosition, error) {
	var err error
	list := func(timestamp int64, committed bool) (offsets map[partitionID]int64) {
		if err == nil {
			offsets, err = s.awaitOffsets(ctx, topics, timestamp, committed)
		}
		return offsets
	}

	// These three offsets only grow, and each is at most the next. Asking in this order keeps them in order while records arrive.
	starts := list(earliest, false)
	visibleEnds := list(latest, committed)
	ends := list(latest, false)
	var atTimestamp map[partitionID]int64
	if !p.time.IsZero() {
		atTimestamp = list(p.time.UnixMilli(), committed)
	}
	if err != nil {
		return nil, err
	}

	positions := map[partitionID]resolvedPosition{}
	for id, end := range ends {
		found := resolvedPosition{offset: starts[id], start: starts[id], end: end, visibleEnd: visibleEnds[id]}
		switch {
		case !p.time.IsZero():
			found.moveToTime(p.time, atTimestamp[id])
		case p.fromEnd:
			found.moveTo(found.visibleEnd+p.offset, fmt.Sprintf("position %d", p.offset))
		case p.exact:
			found.moveTo(p.offset, fmt.Sprintf("offset %d", p.offset))
		}
		positions[id] = found
	}
	return positions, nil
}

// remarkOnPositions says where a position was replaced by another, in a few lines however many partitions there are.
func (a *app) remarkOnPositions(positions map[partitionID]resolvedPosition) {
	const maxLines = 10
	replaced := 0
	for _, id := range sortedIDs(positions) {
		if positions[id].remark == "" {
			continue
		}
		replaced++
		if replaced <= maxLines {
			a.remark("klamm: %s: %s", id, positions[id].remark)
		}
	}
	if replaced > maxLines {
		a.remark("klamm: the position is also outside the log in %s", plural(replaced-maxLines, "more partition"))
	}
}
