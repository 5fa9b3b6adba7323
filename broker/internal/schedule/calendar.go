package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // The image has no zone files. Those of the system still come first.

	"github.com/robfig/cron/v3"
)

const (
	// maxCronBytes allows for lists of every minute and hour.
	maxCronBytes = 512
	cronFields   = 5
	// everyHour is cron.SpecSchedule.Hour with all 24 hours set.
	everyHour = 1<<24 - 1
	// maxClockChange is more than any change for daylight saving.
	maxClockChange = 3 * time.Hour
)

var errCronFields = errors.New("give five fields (minute, hour, day of month, month, day of week) and perhaps a time zone, " +
	"such as 30 9 * * mon-fri Europe/Berlin")

// calendar is the value of a deliver-cron.
//
// The library parses and matches the fields, but is shown only UTC. In a zone, it would leave out a daily time that a change of the
// clocks skips, and give twice one that the change repeats.
type calendar struct {
	fields cron.Schedule
	hourly bool // The fields match in every hour.
	zone   *time.Location
}

// parseCalendar takes the zone after the fields, or before them as CRON_TZ= or TZ=.
func parseCalendar(value []byte) (*calendar, error) {
	if len(value) > maxCronBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxCronBytes)
	}
	fields, zoneName := strings.Fields(string(value)), "UTC"
	if len(fields) == cronFields+1 {
		prefix, name, _ := strings.Cut(fields[0], "=")
		if strings.EqualFold(prefix, "CRON_TZ") || strings.EqualFold(prefix, "TZ") {
			fields, zoneName = fields[1:], name
		} else {
			fields, zoneName = fields[:cronFields], fields[cronFields]
		}
	}
	// The library would take an = in the first field for a zone, and an @ for the name of a whole expression.
	if len(fields) != cronFields || strings.ContainsAny(fields[0], "=@") {
		return nil, errCronFields
	}
	zone, err := loadZone(zoneName)
	if err != nil {
		return nil, err
	}

	fields[cronFields-1] = sundayAsZero(fields[cronFields-1])
	for _, field := range fields {
		for item := range strings.SplitSeq(field, ",") {
			// The library reads "," as a field that never matches, and "*-5" as "*".
			if item == "" || strings.HasPrefix(item, "*-") || strings.HasPrefix(item, "?-") {
				return nil, fmt.Errorf("%q is not a list of values and ranges", field)
			}
		}
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("%.120q", err.Error()) // It repeats the client's bytes as they are.
	}
	spec := parsed.(*cron.SpecSchedule)
	spec.Location = time.UTC
	return &calendar{fields: spec, hourly: spec.Hour&everyHour == everyHour, zone: zone}, nil
}

// sundayAsZero rewrites the days of the week for the library, which lacks crontab's 7 for Sunday.
func sundayAsZero(field string) string {
	items := strings.Split(strings.ToLower(field), ",")
	for i, item := range items {
		switch first, last, _ := strings.Cut(item, "-"); {
		case item == "7", item == "7-7":
			items[i] = "0"
		case last == "7", last == "sun" && first != "sun" && first != "0":
			items[i] = first + "-6,0"
		}
	}
	return strings.Join(items, ",")
}

var (
	// zoneName leaves out paths, and the files beside a system's zones that another broker may lack.
	zoneName  = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*){0,2}$`)
	wordStart = regexp.MustCompile(`\b[a-z]|_[a-z]`)
	// zones has each zone that has been loaded, by its proper name. So it holds some 600 at most, and saves a file's read for each record.
	zones sync.Map
)

// loadZone also tries the name in the letter case that nearly all zones have, and in capitals.
func loadZone(typed string) (*time.Location, error) {
	if zone, ok := zones.Load(typed); ok {
		return zone.(*time.Location), nil
	}

	for _, name := range []string{typed, wordStart.ReplaceAllStringFunc(strings.ToLower(typed), strings.ToUpper), strings.ToUpper(typed)} {
		if zone, ok := zones.Load(name); ok {
			return zone.(*time.Location), nil
		}
		// Local is a different zone on each broker.
		if name == "Local" || !zoneName.MatchString(name) {
			continue
		}
		zone, err := time.LoadLocation(name)
		if err == nil {
			zones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, fmt.Errorf("%.60q is not a time zone; %w", typed, errCronFields)
}

// next returns the first time after afterMs, or 0 if there is none within five years.
//
// When the clocks change, it does as Vixie cron does. An expression for every hour goes by the time that really passes. Any other
// fires once for each reading of the clock: at the first of two that are equal, and at the change for one that is skipped.
func (c *calendar) next(afterMs int64) int64 {
	after := time.UnixMilli(afterMs)
	nearChange := c.offsetAt(after.Add(-maxClockChange)) != c.offsetAt(after.Add(maxClockChange))
	if nearChange && c.hourly {
		// A search may go through years of days, and a client chooses both the fields and the time. So the match that was found from
		// one reading serves all those up to it.
		var from, match time.Time
		for t := after.Truncate(time.Minute).Add(time.Minute); t.Sub(after) <= maxClockChange; t = t.Add(time.Minute) {
			reading := c.readingAt(t)
			if reading.Before(from) || reading.After(match) {
				from, match = reading, c.fields.Next(reading.Add(-time.Second))
			}
			if match.IsZero() {
				break
			}
			if match.Equal(reading) {
				return t.UnixMilli()
			}
		}
	}

	for reading := c.fields.Next(c.readingAt(after)); !reading.IsZero(); reading = c.fields.Next(reading) {
		if t := c.firstTimeAt(reading); t.After(after) {
			return t.UnixMilli()
		}
	}
	return 0
}

func (c *calendar) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// readingAt returns what the zone's clocks show at a time, as a time in UTC.
func (c *calendar) readingAt(t time.Time) time.Time { return t.Add(c.offsetAt(t)).UTC() }

// firstTimeAt returns when the zone's clocks first show a reading, or jump over it.
func (c *calendar) firstTimeAt(reading time.Time) time.Time {
	byOldOffset := reading.Add(-c.offsetAt(reading.Add(-day)))
	byNewOffset := reading.Add(-c.offsetAt(reading.Add(day)))
	for _, t := range []time.Time{byOldOffset, byNewOffset} {
		if c.readingAt(t).Equal(reading) {
			return t
		}
	}
	change, _ := byOldOffset.In(c.zone).ZoneBounds()
	return change
}
