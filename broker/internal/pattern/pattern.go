// Package pattern matches names against the regular expressions that clients send. Kafka's are RE2 too.
package pattern

import (
	"regexp"
	"regexp/syntax"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// maxWeight bounds a pattern's memory, and its work for each character of a name. Counted repeats multiply, so
	// a short pattern can stand for millions of choices. A list of a thousand topic names stays below it.
	maxWeight = 64_000
	// choiceWeight is against 1 for a character, which takes memory but hardly any time.
	choiceWeight = 16
)

// Pattern is a regular expression that must match the whole of a name.
type Pattern struct{ re *regexp.Regexp }

// Compile fails with INVALID_REGULAR_EXPRESSION.
func Compile(text string) (Pattern, error) {
	tree, err := syntax.Parse(text, syntax.Perl)
	if err == nil && weight(tree) > maxWeight {
		return Pattern{}, protocol.Errorf(kerr.InvalidRegularExpression,
			"with its repeats written out, the pattern has too many choices and characters; the limit is %d or %d", maxWeight/choiceWeight, maxWeight)
	}
	re, err := regexp.Compile(text)
	if err != nil {
		return Pattern{}, protocol.Errorf(kerr.InvalidRegularExpression, "%v", err)
	}
	re.Longest()
	return Pattern{re}, nil
}

func weight(re *syntax.Regexp) (n int) {
	for _, sub := range re.Sub {
		n += weight(sub)
	}
	switch re.Op {
	case syntax.OpLiteral:
		return len(re.Rune)
	case syntax.OpAlternate:
		return n + choiceWeight*len(re.Sub)
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpCapture:
		return n + choiceWeight
	case syntax.OpRepeat:
		return (n + choiceWeight) * max(1, re.Min, re.Max)
	default:
		return max(n, 1)
	}
}

// Matches reports whether the whole name does.
func (p Pattern) Matches(name string) bool {
	span := p.re.FindStringIndex(name)
	return span != nil && span[1]-span[0] == len(name)
}
