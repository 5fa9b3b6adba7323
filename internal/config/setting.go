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
)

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

// Defaults that are not plain values.
const (
	none      = "\x00none"
	byCluster = "\x00cluster" // Unset in the structs; the help says how it is worked out
	maxInt    = "2147483647"
	maxLong   = "9223372036854775807"
)

type flags uint8

const (
	static  flags = 0
	dynamic flags = 1 << iota // the broker setting can be altered while running
	inert                     // accepted and reported, but changes nothing
)

// A setting is one row of the table.
type setting struct {
	name   string
	typ    configType
	def    string
	bounds bounds
	flags  flags
	help   string
	// synonyms are the broker settings that supply this one's value, strongest first.
	synonyms []string
}

// bounds limits a setting's values beyond what its type does.
type bounds struct {
	text  string   // for the documentation and for errors
	words []string // the only words allowed, if any
	open  bool     // other words are allowed too
	check func(value string) error
	// aliases gives the word for each other name that it has.
	aliases map[string]string
	// unsupported names what the values that fail the check ask for.
	unsupported string
}

func atLeast(lo float64) bounds {
	return numeric(fmt.Sprintf("at least %.0f", lo), func(v float64) bool { return v >= lo })
}

func between(lo, hi float64) bounds {
	return numeric(fmt.Sprintf("%.0f to %.0f", lo, hi), func(v float64) bool { return v >= lo && v <= hi })
}

func numeric(text string, ok func(float64) bool) bounds {
	return bounds{text: text, check: func(value string) error {
		if v, err := strconv.ParseFloat(value, 64); err != nil || !ok(v) {
			return errors.New("must be " + text)
		}
		return nil
	}}
}

func oneOf(words ...string) bounds { return bounds{text: strings.Join(words, ", "), words: words} }

// parsedBy accepts the values that parse does.
func parsedBy[T any](text string, parse func(string) (T, error)) bounds {
	return bounds{text: text, check: func(value string) error { _, err := parse(value); return err }}
}

// assignors admits Kafka's assignors by their names, and by the names of their classes.
func assignors(names ...string) bounds {
	b := notEmpty(oneOf(names...))
	b.aliases = map[string]string{}
	for _, name := range names {
		b.aliases["org.apache.kafka.coordinator.group.assignor."+strings.ToUpper(name[:1])+name[1:]+"Assignor"] = name
	}
	return b
}

// parse checks a value and returns it as DescribeConfigs shows it. At the start it also takes a word in the wrong letter
// case, and a list with a final comma or a repeated item, which Kafka refuses in a live change.
func (s *setting) parse(raw string, atStart bool) (string, error) {
	value := strings.TrimSpace(raw)
	if atStart && s.typ == list {
		value = tidyList(value)
	}
	value, err := s.parseType(value)
	if err == nil && s.bounds.words != nil {
		value, err = s.matchWords(value, atStart)
	}
	if err == nil && s.bounds.check != nil {
		err = s.bounds.check(value)
	}
	if err != nil && s.typ == password {
		return "", fmt.Errorf("invalid value for %s: %w", s.name, err)
	} else if err != nil {
		return "", fmt.Errorf("invalid value %.200q for %s: %w", raw, s.name, err)
	}
	return value, nil
}

func (s *setting) parseType(value string) (string, error) {
	if strings.ContainsRune(value, 0) { // it could pass for none or byCluster
		return "", errors.New("must not hold a NUL")
	}
	switch s.typ {
	case boolean:
		if value = strings.ToLower(value); value != "true" && value != "false" {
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

// tidyList drops final commas and repeated items.
func tidyList(value string) string {
	var items []string
	for _, item := range splitList(strings.TrimRight(value, ", \t")) {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return strings.Join(items, ",")
}

// unitMs is the length of the time unit that ends a setting's name.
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

func newTable(groups ...[]setting) table {
	var t table
	for _, rows := range groups {
		for i := range rows {
			t = append(t, &rows[i])
		}
	}
	slices.SortFunc(t, func(a, b *setting) int { return strings.Compare(a.name, b.name) })
	return t
}

func (t table) find(name string) *setting {
	if i, ok := slices.BinarySearchFunc(t, name, func(s *setting, name string) int { return strings.Compare(s.name, name) }); ok {
		return t[i]
	}
	return nil
}
