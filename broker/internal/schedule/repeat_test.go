package schedule

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// wantRepeats compares the times that the deliveries were for, in milliseconds after startMs.
func (r *rig) wantRepeats(want ...int64) {
	r.t.Helper()
	var got []int64
	for _, headers := range r.target.headers {
		_, text, _ := strings.Cut(headers, headerDue+"=")
		due, err := time.Parse(time.RFC3339, text)
		if err != nil {
			r.t.Fatalf("a delivery has the headers %q", headers)
		}
		got = append(got, due.UnixMilli()-startMs)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("delivered for %v, want %v", got, want)
	}
}

func TestARepeatingTimerKeepsItsRhythmAndFiresOnceAfterAnOutage(t *testing.T) {
	r := newRig(t)
	r.write(record("v", headerID, "a", headerAt, at(1000), headerEvery, "10s", "own", "x", headerDue, "forged"))
	r.pass(999 * time.Millisecond)
	r.wantRepeats()
	r.pass(3 * time.Second)
	r.pass(7001 * time.Millisecond)
	r.wantRepeats(1000, 11_000)
	if want := "schedule-id=a own=x scheduled-for=2027-01-15T08:00:01.000Z"; r.target.headers[0] != want {
		t.Errorf("the headers are %q, want %q", r.target.headers[0], want)
	}

	r.takeOver()
	r.pass(time.Minute)
	r.wantRepeats(1000, 11_000, 21_000)
	r.pass(10 * time.Second)
	r.wantRepeats(1000, 11_000, 21_000, 81_000)

	r.write(cancellation("a"))
	r.pass(time.Hour)
	r.wantRepeats(1000, 11_000, 21_000, 81_000)
	if got := r.stats().pending; got != 0 {
		t.Errorf("%d records are pending", got)
	}
}

func TestARepeatingTimerOutlivesItsRecord(t *testing.T) {
	for header, value := range map[string]string{headerEvery: "1m", headerCron: "* * * * *"} {
		r := newRig(t)
		r.target.keep = 0
		r.log.nowMs-- // A wait gets one millisecond more, so this starts the interval on the minute too.
		r.write(record("v", headerID, "a", header, value))
		r.log.nowMs++

		var want []int64
		if header == headerCron {
			want = append(want, 0)
		}
		r.pass(0)
		for minute := range int64(20) {
			r.pass(time.Minute)
			want = append(want, (minute+1)*60_000)
			r.log.start = r.log.Floor()
			if minute%3 == 0 {
				r.takeOver()
			}
		}
		r.wantRepeats(want...)
		if r.log.start < r.log.end/2 {
			t.Errorf("%s: the log is kept from %d of %d", header, r.log.start, r.log.end)
		}
	}
}

func TestAnOpenTransactionDoesNotStopATimerThatItWillCancel(t *testing.T) {
	r := newRig(t)
	r.write(record("v", headerID, "a", headerAt, at(0), headerEvery, "1s"))
	r.log.add(batch.Build(batch.Header{ProducerID: 7, Transactional: true}, []batch.Record{cancellation("a")}))
	r.pass(0)
	r.pass(time.Second)
	r.log.add(batch.BuildMarker(7, 0, 0, true, r.log.nowMs))
	r.pass(time.Second)
	r.wantRepeats(0, 1000)
}

// The first release took such headers for the user's own.
func TestWhatCannotRepeatIsDeliveredOnce(t *testing.T) {
	r := newRig(t)
	r.write(record("no ID", headerAt, at(0), headerEvery, "1s"), record("bad", headerID, "a", headerAt, at(0), headerCron, "x"))
	r.pass(0)
	r.target.oldLevel = true
	r.write(record("level 1", headerID, "b", headerAt, at(0), headerEvery, "1s"))
	r.pass(0)
	r.pass(time.Hour)
	r.wantDelivered("no ID", "bad", "level 1")
	if got := r.target.headers[2]; got != "schedule-id=b deliver-every=1s" {
		t.Errorf("the headers are %q", got)
	}
}

func TestRepeatsAndISODurationsNeedTheFormatLevel(t *testing.T) {
	for _, r := range []batch.Record{record("v", headerAfter, "PT1S"), record("v", headerID, "a", headerEvery, "1s")} {
		b := batch.Build(batch.NoProducer(), []batch.Record{r})
		if _, err := checkBatch(b, nil, format.Oldest, startMs); err == nil || !strings.Contains(err.Error(), "klamm cluster upgrade") {
			t.Errorf("%q at level 1: %v", r.Headers, err)
		}
		if _, err := checkBatch(b, nil, format.Newest, startMs); err != nil {
			t.Errorf("%q: %v", r.Headers, err)
		}
	}
}

func TestCalendarTimes(t *testing.T) {
	for _, c := range []struct{ name, cron, after, want string }{
		{"UTC by default", "30 9 * * MON-fri", "2027-01-15T09:30", "2027-01-18T09:30 2027-01-19T09:30"},
		{"a zone first", "CRON_TZ=Asia/Kolkata 0 9 * * *", "2027-01-15T00:00", "2027-01-15T03:30"},
		{"a zone in lower case", " 0  9 * * * america/new_york\r\n", "2027-01-15T00:00", "2027-01-15T14:00"},
		{"Sunday as 7", "0 0 * * 6-7", "2027-01-15T00:00", "2027-01-16T00:00 2027-01-17T00:00 2027-01-23T00:00"},
		{"either kind of day", "0 0 20 * 7", "2027-01-15T00:00", "2027-01-17T00:00 2027-01-20T00:00"},
		{"short months", "0 0 31 * *", "2027-01-31T00:00", "2027-03-31T00:00 2027-05-31T00:00"},
		{"leap days", "0 0 29 2 *", "2028-12-31T12:00", "2032-02-29T00:00"},
		{"a skipped time", "15,30 2 * * * Europe/Berlin", "2027-03-27T12:00", "2027-03-28T01:00 2027-03-29T00:15"},
		{"a repeated time", "30 2 * * * Europe/Berlin", "2027-10-30T12:00", "2027-10-31T00:30 2027-11-01T01:30"},
		{"written between the two", "30 2 * * * Europe/Berlin", "2027-10-31T01:10", "2027-11-01T01:30"},
		{"hourly in spring", "30 * * * * Europe/Berlin", "2027-03-28T00:00", "2027-03-28T00:30 2027-03-28T01:30 2027-03-28T02:30"},
		{"hourly in autumn", "30 * * * * Europe/Berlin", "2027-10-31T00:00", "2027-10-31T00:30 2027-10-31T01:30 2027-10-31T02:30"},
		{"a skipped midnight", "0 0 * * * America/Havana", "2027-03-13T12:00", "2027-03-14T05:00 2027-03-15T04:00"},
		{"a skipped day", "0 9 * * * Pacific/Apia", "2011-12-29T20:00", "2011-12-30T10:00 2011-12-30T19:00"},
	} {
		const layout = "2006-01-02T15:04"
		calendar, err := parseCalendar([]byte(c.cron))
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		now, _ := time.Parse(layout, c.after)
		for _, want := range strings.Fields(c.want) {
			now = time.UnixMilli(calendar.next(now.UnixMilli())).UTC()
			if got := now.Format(layout); got != want {
				t.Errorf("%s: got %s, want %s", c.name, got, want)
			}
		}
	}
}

type countedFields struct {
	cron.Schedule
	searches int
}

func (c *countedFields) Next(after time.Time) time.Time {
	c.searches++
	return c.Schedule.Next(after)
}

// A deliver-at lets a client have this search made at a change of the clocks, for each record of a batch.
func TestARareDateIsNotSearchedForEachMinuteNearAChangeOfTheClocks(t *testing.T) {
	for fields, wantMs := range map[string]int64{
		"59 * 29 2 *": time.Date(2032, time.February, 28, 23, 59, 0, 0, time.UTC).UnixMilli(),
		"59 * 30 2 *": 0,
	} {
		calendar, err := parseCalendar([]byte(fields + " Europe/Berlin"))
		if err != nil {
			t.Fatal(err)
		}
		counted := &countedFields{Schedule: calendar.fields}
		calendar.fields = counted
		got := calendar.next(time.Date(2028, time.October, 29, 0, 30, 0, 0, time.UTC).UnixMilli())
		if got != wantMs || counted.searches > 3 {
			t.Errorf("%s: got %d in %d searches, want %d", fields, got, counted.searches, wantMs)
		}
	}
}

func TestBadRepeatsAreRefusedWithTheirCause(t *testing.T) {
	cron := func(value string) batch.Record { return record("v", headerID, "a", headerCron, value) }
	for want, records := range map[string][]batch.Record{
		"needs a schedule-id": {record("v", headerEvery, "1s"), record("v", headerAfter, "1s", headerCron, "* * * * *")},
		"this has 2":          {record("v", headerID, "a", headerEvery, "1s", headerCron, "* * * * *")},
		"shortest interval": {record("v", headerID, "a", headerEvery, "0"),
			record("v", headerID, "a", headerAt, "1", headerEvery, "99ms")},
		"366 days": {record("v", headerID, "a", headerEvery, "367d"),
			record("v", headerID, "a", headerAt, at(1<<36), headerEvery, "1s")},
		"five fields":     {cron(""), cron("* * * *"), cron("@daily"), cron("TZ=UTC"), cron("TZ=UTC * * * *"), cron("0 * * * * *")},
		"not a time zone": {cron("* * * * * Mars/Olympus"), cron("* * * * * local"), cron("* * * * * ../UTC"), cron("TZ= * * * * *")},
		"no such date":    {cron("0 0 30 2 *"), cron("0 0 31 4,6 *")},
		"above maximum":   {cron("60 * * * *"), cron("* * * * 8")},
		"not a list":      {cron(", * * * *"), cron("*-5 * * * *")},
		"positive":        {cron("*/0 * * * *")},
		"longer than":     {cron(strings.Repeat("1,", 300) + "1 * * * *")},
	} {
		for _, r := range records {
			_, err := checkBatch(batch.Build(batch.NoProducer(), []batch.Record{r}), nil, format.Newest, startMs)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("headers %q: got %v, want %q", r.Headers, err, want)
			}
		}
	}
}

func FuzzCalendar(f *testing.F) {
	f.Add("*/5 1-3,7 29 feb 1-7 Europe/Berlin", uint32(0))
	f.Add("TZ=Australia/Lord_Howe 15 * * * ?", uint32(6_700_000))
	f.Fuzz(func(t *testing.T, value string, seconds uint32) {
		calendar, err := parseCalendar([]byte(value))
		if err != nil {
			return
		}
		afterMs := startMs + int64(seconds)*1000
		if next := calendar.next(afterMs); next != 0 && (next <= afterMs || next%60_000 != 0) {
			t.Fatalf("%d follows %d", next, afterMs)
		}
	})
}
