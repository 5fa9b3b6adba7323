// Package pattern matches names against the regular expressions that clients send: subscriptions of consumer groups (KIP-848)
// and the filter of ListTransactions. Kafka uses RE2 for them, as Go does, so the syntax is the same. A Pattern is immutable.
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
	// choiceWeight is the weight of a branch or a repeat. A plain character weighs 1, since it takes memory but hardly any time.
	choiceWeight = 16
)

// Pattern is a regular expression that must match the whole of a name.
type Pattern struct{ re *regexp.Regexp }

// Compile fails with INVALID_REGULAR_EXPRESSION if the text is malformed, or would be too costly to match.
func Compile(text string) (Pattern, error) {
	tree, err := syntax.Parse(text, syntax.Perl)
	if err == nil && weight(tree) > maxWeight {
		return Pattern{}, protocol.Errorf(kerr.InvalidRegularExpression,
			"with its repeats written out, the pattern has too many choices and characters; the limit is %d or %d",
			maxWeight/choiceWeight, maxWeight)
	}
	re, err := regexp.Compile(text)
	if err != nil {
		return Pattern{}, protocol.Errorf(kerr.InvalidRegularExpression, "%v", err)
	}
	re.Longest() // If any match covers the whole name, the leftmost longest one does.
	return Pattern{re}, nil
}

// weight estimates the size of the compiled pattern, in which counted repeats are written out.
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

// Matches reports whether the pattern matches the whole name.
func (p Pattern) Matches(name string) bool {
	span := p.re.FindStringIndex(name)
	return span != nil && span[1]-span[0] == len(name)
}
