package schedule

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	day     = 24 * time.Hour
	maxDays = int64(config.MaxDelay / day)
	// maxTimeBytes is far above the length of any time that can be read, spaces included.
	maxTimeBytes = 128
)

var (
	errTooFar      = fmt.Errorf("the most is %d days ahead", maxDays)
	errTooLong     = fmt.Errorf("it is longer than %d bytes", maxTimeBytes)
	errBadDuration = errors.New("give a duration with units, such as 500ms, 45s, 30m, 1h30m, 7d or PT30M")
)

func ceilMs(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// parseDeliverAt reads Unix milliseconds or RFC 3339. Section 5.6 of that allows lower case, and a space for the T.
func parseDeliverAt(value []byte) (dueMs int64, err error) {
	if len(value) > maxTimeBytes {
		return 0, errTooLong
	}
	value = bytes.TrimSpace(value)
	ms, err := strconv.ParseUint(string(value), 10, 63)
	if err == nil {
		return int64(ms), nil
	}

	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(string(value)), " ", "T", 1))
	if err != nil {
		return 0, errors.New("give a time with a zone, such as 2030-01-31T09:00:00Z, or epoch milliseconds as text")
	}
	return max(0, at.Add(time.Millisecond-1).UnixMilli()), nil
}

// parseDuration reads a duration as Go writes them, which may begin with whole days, or one in ISO 8601.
func parseDuration(value []byte) (d time.Duration, iso bool, err error) {
	if len(value) > maxTimeBytes {
		return 0, false, errTooLong
	}
	text := strings.ReplaceAll(strings.ToLower(string(bytes.TrimSpace(value))), " ", "")
	text, iso = strings.CutPrefix(text, "p")

	var days int64
	if iso {
		days, text, err = cutISODate(text)
	} else {
		days, text, err = cutCount(text, "d")
	}
	if err != nil {
		return 0, iso, err
	}
	d, err = time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, iso, errBadDuration
	}

	// The parts are compared one by one, since their sum could overflow.
	if days > maxDays || d > config.MaxDelay-time.Duration(days)*day {
		return 0, iso, errTooFar
	}
	return time.Duration(days)*day + d, iso, nil
}

// cutCount splits "2d1h" at "d" into 2 and "1h", and "2d" into 2 and "0".
func cutCount(text, unit string) (count int64, rest string, err error) {
	number, rest, found := strings.Cut(text, unit)
	if !found {
		return 0, text, nil
	}
	if rest == "" {
		rest = "0"
	}
	parsed, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		return 0, "", errBadDuration
	}
	return int64(parsed), rest, nil
}

// cutISODate splits what follows the P of an ISO 8601 duration into whole days and a duration as Go writes them. So "1w2dt1,5h" gives
// 9 and "1.5h". As in Java's Duration, a day has 24 hours.
func cutISODate(text string) (days int64, rest string, err error) {
	date, clock, hasClock := strings.Cut(text, "t")
	if strings.ContainsAny(date, "ym") {
		return 0, "", errors.New("years and months have no fixed length: give days, as in P30D, or put minutes after a T, as in PT30M")
	}

	for _, unit := range []struct {
		letter string
		days   int64
	}{{"w", 7}, {"d", 1}} {
		number, after, found := strings.Cut(date, unit.letter)
		if !found {
			continue
		}
		count, err := strconv.ParseUint(number, 10, 16)
		if err != nil {
			return 0, "", errBadDuration
		}
		days, date = days+int64(count)*unit.days, after
	}

	// Of Go's units, only these are ISO's, and each may come once, in this order.
	units := strings.Join(strings.FieldsFunc(clock, func(r rune) bool { return strings.ContainsRune("0123456789.,", r) }), " ")
	clockIsISO := slices.Contains([]string{"h", "m", "s", "h m", "h s", "m s", "h m s"}, units)
	switch {
	case text == "" || date != "" || hasClock && !clockIsISO:
		return 0, "", errBadDuration
	case !hasClock:
		return days, "0", nil
	}
	return days, strings.ReplaceAll(clock, ",", "."), nil
}
