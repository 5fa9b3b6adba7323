package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// bounds limits a setting's values beyond what its type does.
type bounds struct {
	text  string   // describes the valid values, for the documentation and for errors
	words []string // the only words allowed, if there are any
	open  bool     // Other words are allowed too, so words serves only to correct the letter case.
	// check, if it is not nil, judges a value that has passed the type and the words.
	check func(value string) error
	// aliases gives the word for each other name that it has.
	aliases map[string]string
	// unsupported names the feature that the values which fail the check ask for.
	unsupported string
}

// unbounded accepts every value of the setting's type. It is never written.
var unbounded bounds

func atLeast(lo float64) bounds {
	return numeric(fmt.Sprintf("at least %.0f", lo), func(v float64) bool { return v >= lo })
}

// between includes both its ends.
func between(lo, hi float64) bounds {
	return numeric(fmt.Sprintf("%.0f to %.0f", lo, hi), func(v float64) bool { return v >= lo && v <= hi })
}

// numeric accepts the numbers that satisfy ok, which text describes.
func numeric(text string, ok func(float64) bool) bounds {
	return bounds{text: text, check: func(value string) error {
		if v, err := strconv.ParseFloat(value, 64); err != nil || !ok(v) {
			return errors.New("must be " + text)
		}
		return nil
	}}
}

// oneOf accepts only these words. In a list, it applies to each item.
func oneOf(words ...string) bounds { return bounds{text: strings.Join(words, ", "), words: words} }

// parsedBy accepts the values that parse does.
func parsedBy[T any](text string, parse func(string) (T, error)) bounds {
	return bounds{text: text, check: func(value string) error { _, err := parse(value); return err }}
}

// assignors accepts Kafka's assignors by their names, and by the names of their Java classes.
func assignors(names ...string) bounds {
	b := notEmpty(oneOf(names...))
	b.aliases = map[string]string{}
	for _, name := range names {
		b.aliases["org.apache.kafka.coordinator.group.assignor."+strings.ToUpper(name[:1])+name[1:]+"Assignor"] = name
	}
	return b
}

// notEmpty makes the bounds of a list refuse the empty list. It replaces any check that they had.
func notEmpty(b bounds) bounds {
	b.check = func(value string) error {
		if value == "" {
			return errors.New("must not be empty")
		}
		return nil
	}
	return b
}
