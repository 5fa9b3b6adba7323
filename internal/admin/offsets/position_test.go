package offsets

import (
	"testing"
	"time"
)

func TestParsePosition(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for typed, want := range map[string]Position{
		" Start ": {}, "latest": {FromEnd: true}, "42": {Offset: 42, Exact: true}, "-10": {Offset: -10, FromEnd: true},
		"90m": atTime(now.Add(-90 * time.Minute)), "-2d": atTime(now.Add(-48 * time.Hour)),
		"2026-03-10t11:00:00z": atTime(now), "2026-03-10 12:00": atTime(now), "2026-03-10": atTime(now.Add(-12 * time.Hour)),
		"1900-01-01": {Time: time.UnixMilli(0)},
	} {
		if got, err := ParsePosition(typed, now); err != nil || got != want {
			t.Errorf("%q is %+v, %v; want %+v", typed, got, err, want)
		}
	}
}
