package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
)

// These are short names for Kafka's types of setting, to keep the tables narrow.
const (
	boolean  = kmsg.ConfigTypeBoolean
	text     = kmsg.ConfigTypeString
	short    = kmsg.ConfigTypeShort
	integer  = kmsg.ConfigTypeInt
	long     = kmsg.ConfigTypeLong
	double   = kmsg.ConfigTypeDouble
	list     = kmsg.ConfigTypeList
	password = kmsg.ConfigTypePassword
)

type configType = kmsg.ConfigType

// These defaults are not values. Each holds a NUL, which parse refuses, so that no user can write one.
const (
	none      = "\x00none"    // The setting has no default. Its field stays at the zero value.
	byCluster = "\x00cluster" // The default depends on the cluster's size, as the help says. Its field is Unset.
)

// These are Java's Integer.MAX_VALUE and Long.MAX_VALUE, which Kafka uses for "no limit".
const (
	maxInt  = "2147483647"
	maxLong = "9223372036854775807"
)

type flags uint8

const (
	static   flags = 0         // The broker setting is read only at the start.
	dynamic  flags = 1 << iota // The broker setting can be altered while the broker runs.
	noEffect                   // The setting is accepted and reported, but changes nothing.
)

// A setting is one row of the table.
type setting struct {
	name         string
	typ          configType
	defaultValue string
	bounds       bounds
	flags        flags
	help         string
	// synonyms are the broker settings that supply this one's value, strongest first.
	synonyms []string
	// formatItem is set for a dynamic setting that the first release does not know.
	formatItem format.Item
}

// parse checks a value and returns it as DescribeConfigs shows it. At the start it also takes a word in the wrong letter
// case, and a list with a final comma or a repeated item, which Kafka refuses in a live change.
func (s *setting) parse(raw string, atStart bool) (string, error) {
	value := strings.TrimSpace(raw)
	if atStart && s.typ == list {
		value = normalizeList(value)
	}

	value, err := s.parseType(value)
	if err == nil && s.bounds.words != nil {
		value, err = s.matchWords(value, atStart)
	}
	if err == nil && s.bounds.check != nil {
		err = s.bounds.check(value)
	}

	switch {
	case err == nil:
		return value, nil
	case s.typ == password:
		return "", fmt.Errorf("invalid value for %s: %w", s.name, err)
	default:
		return "", fmt.Errorf("invalid value %.200q for %s: %w", raw, s.name, err)
	}
}

// parseType checks that a value is of the setting's type, and returns its canonical text.
func (s *setting) parseType(value string) (string, error) {
	// A value with a NUL could pass for none or byCluster.
	if strings.ContainsRune(value, 0) {
		return "", errors.New("must not hold a NUL")
	}

	switch s.typ {
	case boolean:
		value = strings.ToLower(value)
		if value != "true" && value != "false" {
			return "", errors.New("must be true or false")
		}
	case short:
		return parseInteger(value, 16)
	case integer:
		return parseInteger(value, 32)
	case long:
		return parseInteger(value, 64)
	case double:
		v, err := strconv.ParseFloat(value, 64)
		if err != nil || math.IsNaN(v) || math.IsInf(v, 0) {
			return "", errors.New("must be a number")
		}
		return formatDouble(v), nil
	case list:
		items := splitList(value)
		if slices.Contains(items, "") {
			return "", errors.New("must not have an empty item")
		}
		return strings.Join(items, ","), nil
	}
	return value, nil
}

func parseInteger(value string, bits int) (string, error) {
	v, err := strconv.ParseInt(value, 10, bits)
	if err != nil {
		return "", fmt.Errorf("must be a whole number that fits in %d bits", bits)
	}
	return strconv.FormatInt(v, 10), nil
}

// formatDouble writes a number as Java does, since tools compare the text.
func formatDouble(v float64) string {
	format := byte('f')
	if abs := math.Abs(v); abs != 0 && (abs < 1e-3 || abs >= 1e7) {
		format = 'E'
	}

	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(v, format, -1, 64), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if !scientific {
		return digits
	}

	n, _ := strconv.Atoi(exponent)
	return digits + "E" + strconv.Itoa(n)
}

// matchWords checks a word, or each word of a list, against the bounds. It returns them as the bounds spell them, without
// repeats.
func (s *setting) matchWords(value string, anyCase bool) (string, error) {
	items := []string{value}
	if s.typ == list {
		items = splitList(value)
	}

	var matched []string
	for _, item := range items {
		item = cmp.Or(s.bounds.aliases[item], item)
		i := slices.IndexFunc(s.bounds.words, func(w string) bool { return w == item || anyCase && strings.EqualFold(w, item) })
		if i >= 0 {
			item = s.bounds.words[i]
		} else if !s.bounds.open {
			return "", errors.New("must be one of " + s.bounds.text)
		}
		if !slices.Contains(matched, item) {
			matched = append(matched, item)
		}
	}
	return strings.Join(matched, ","), nil
}

// splitList splits at commas and trims each item. It keeps empty items, so that they can be refused.
func splitList(value string) []string {
	if value == "" {
		return nil
	}
	items := strings.Split(value, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

// normalizeList drops final commas and repeated items.
func normalizeList(value string) string {
	var items []string
	for _, item := range splitList(strings.TrimRight(value, ", \t")) {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return strings.Join(items, ",")
}

// unitMs is the length, in milliseconds, of the unit of time that ends a setting's name.
func unitMs(name string) int64 {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "hours":
		return 3_600_000
	case "minutes":
		return 60_000
	case "seconds":
		return 1000
	}
	return 1
}

// A table holds the settings of one kind of resource, sorted by name.
type table []*setting

func newTable(groups ...[]*setting) table {
	t := slices.Concat(groups...)
	slices.SortFunc(t, func(a, b *setting) int { return strings.Compare(a.name, b.name) })
	return t
}

// find returns nil if the table has no such setting.
func (t table) find(name string) *setting {
	i, found := slices.BinarySearchFunc(t, name, func(s *setting, name string) int { return strings.Compare(s.name, name) })
	if !found {
		return nil
	}
	return t[i]
}
