package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const positionHelp = `A POSITION is one of:
  start, end             the first record, or after the last
  42                     that offset
  -10                    10 offsets before the end, in each partition
  15m, 2h, 7d            that long ago
  2026-03-01T12:00:00Z   that time; without a zone, or a date alone, it is local
One outside a partition's log becomes the nearer end, with a remark on standard error.`

// position is a place in any partition: a time if there is one, or else an offset from one of the ends.
type position struct {
	time    time.Time
	offset  int64
	fromEnd bool
	// exact is set for an offset that was given as a number.
	exact bool
}

func parsePosition(typed string, now time.Time) (position, error) {
	word := normal(typed)
	switch word {
	case "start", "beginning", "earliest":
		return position{}, nil
	case "end", "latest":
		return position{fromEnd: true}, nil
	}
	if n, err := strconv.ParseInt(word, 10, 63); err == nil {
		return position{offset: n, fromEnd: word[0] == '-', exact: word[0] != '-'}, nil
	}
	if ago, ok := parseAge(strings.TrimPrefix(word, "-")); ok {
		return atTime(now.Add(-ago)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(strings.ToUpper(word), " ", "T", 1), now.Location()); err == nil {
			return atTime(t), nil
		}
	}
	return position{}, fmt.Errorf("%q is not a position; use start, end, an offset, -10, 15m or 2026-03-01T12:00:00Z", typed)
}

// atTime keeps times before 1970 from turning into ListOffsets' special values.
func atTime(t time.Time) position { return position{time: time.UnixMilli(max(0, t.UnixMilli()))} }

func parseAge(word string) (time.Duration, bool) {
	if number, ok := strings.CutSuffix(word, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(word)
	return age, err == nil && age >= 0
}

// clientOffset leaves a position that is not exact for kgo to find.
func (p position) clientOffset() kgo.Offset {
	switch {
	case !p.time.IsZero():
		return kgo.NewOffset().AfterMilli(p.time.UnixMilli())
	case p.fromEnd:
		return kgo.NewOffset().AtEnd().Relative(p.offset)
	}
	return kgo.NewOffset().AtStart()
}

// place is a position as it was found in one partition.
type place struct {
	offset int64
	// start and end are the log's start and its high watermark.
	start, end int64
	// visibleEnd is where a consumer's records end for now, which is at the first open transaction if it reads only committed ones.
	visibleEnd int64
	// remark is set if offset is not the position that was asked for.
	remark string
}

// moveTo sets the offset, or else the nearer end of the log. what names the offset in the remark.
func (p *place) moveTo(offset int64, what string) {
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

// moveToTime takes the offset of the first record at or after a time, which is negative if there is none.
func (p *place) moveToTime(t time.Time, offset int64) {
	p.offset = offset
	if offset < 0 {
		p.offset = p.visibleEnd
	}
	switch {
	case offset < 0 && t.After(time.Now()):
		p.remark = fmt.Sprintf("%s has not come yet, so the end of the log at %d is used", t.Format(time.RFC3339), p.offset)
	case p.offset == p.start && p.start > 0:
		p.remark = fmt.Sprintf("records since %s may have been deleted, so the start of the log at %d is used", t.Format(time.RFC3339), p.start)
	}
}

// resolve finds the position in every partition.
func (s *session) resolve(ctx context.Context, topics kadm.TopicDetails, p position, committed bool) (map[partitionID]place, error) {
	var err error
	list := func(timestamp int64, committed bool) (offsets map[partitionID]int64) {
		if err == nil {
			offsets, err = s.awaitOffsets(ctx, topics, timestamp, committed)
		}
		return offsets
	}
	// Each of these only grows and is at most the next, so asking in this order keeps them in order.
	starts, visibleEnds, ends := list(earliest, false), list(latest, committed), list(latest, false)
	var timed map[partitionID]int64
	if !p.time.IsZero() {
		timed = list(p.time.UnixMilli(), committed)
	}
	if err != nil {
		return nil, err
	}
	places := map[partitionID]place{}
	for id, end := range ends {
		found := place{offset: starts[id], start: starts[id], end: end, visibleEnd: visibleEnds[id]}
		switch {
		case !p.time.IsZero():
			found.moveToTime(p.time, timed[id])
		case p.fromEnd:
			found.moveTo(found.visibleEnd+p.offset, fmt.Sprintf("position %d", p.offset))
		case p.exact:
			found.moveTo(p.offset, fmt.Sprintf("offset %d", p.offset))
		}
		places[id] = found
	}
	return places, nil
}

// remarkOnPlaces says where a position was replaced by another, in a few lines however many partitions there are.
func (a *app) remarkOnPlaces(places map[partitionID]place) {
	const maxLines = 10
	replaced := 0
	for _, id := range sortedIDs(places) {
		if places[id].remark == "" {
			continue
		}
		replaced++
		if replaced <= maxLines {
			a.remark("klamm: %s: %s", id, places[id].remark)
		}
	}
	if replaced > maxLines {
		a.remark("klamm: the position is also outside the log in %s", count(replaced-maxLines, "more partition"))
	}
}
