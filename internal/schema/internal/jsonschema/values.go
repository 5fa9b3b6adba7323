package jsonschema

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// number is an exact decimal: 0.digits times ten to the exponent. Its digits neither start nor end with 0, so zero has none.
type number struct {
	text, digits   string
	sign, exponent int
}

// parseNumber takes a number that jsontree has read, and so has bounded.
func parseNumber(text string) number {
	n := number{text: text, sign: 1}
	text, negative := strings.CutPrefix(text, "-")
	if negative {
		n.sign = -1
	}
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		n.exponent, _ = strconv.Atoi(text[at+1:])
		text = text[:at]
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n.digits = strings.TrimLeft(whole+fraction, "0")
	n.exponent += len(n.digits) - len(fraction)
	n.digits = strings.TrimRight(n.digits, "0")
	if n.digits == "" {
		n.sign, n.exponent = 0, 0
	}
	return n
}

func (n number) isInteger() bool { return len(n.digits) <= n.exponent }

func (n number) compare(o number) int {
	if n.sign != o.sign {
		return cmp.Compare(n.sign, o.sign)
	}
	return n.sign * cmp.Or(cmp.Compare(n.exponent, o.exponent), strings.Compare(n.digits, o.digits))
}

func (n number) isMultipleOf(o number, budget *limit.Budget) bool {
	budget.Spend(50 + 4*(len(n.text)+len(o.text)+max(n.exponent, -n.exponent)+max(o.exponent, -o.exponent)))
	a, _ := new(big.Rat).SetString(n.text)
	b, _ := new(big.Rat).SetString(o.text)
	return a.Quo(a, b).IsInt()
}

// within reports whether n is on the allowed side of b. The side is 1 for a minimum, and -1 for a maximum.
func (n number) within(b bound, side int) bool {
	if b.value == nil {
		return true
	}
	order := side * n.compare(*b.value)
	return order > 0 || order == 0 && !b.exclusive
}

// appendCanonical appends a text that is the same for equal values, such as 1 and 1.0.
func appendCanonical(dst []byte, v *jsontree.Value) []byte {
	items := v.Items
	switch v.Kind {
	case jsontree.Number:
		n := parseNumber(v.Text)
		return strconv.AppendInt(append(append(append(dst, "-0+"[n.sign+1]), n.digits...), 'e'), int64(n.exponent), 10)
	case jsontree.Object:
		items = jsontree.SortedByKey(items)
	case jsontree.Array:
	default:
		return v.Append(dst, false)
	}
	dst = append(dst, '(', byte(v.Kind))
	for _, item := range items {
		dst = appendCanonical(jsontree.AppendString(dst, item.Key), item)
	}
	return append(dst, ')')
}

const (
	maxPatternBytes = 4096
	// maxPatternSteps bounds the compiled size of all patterns of a schema, which counted repeats make far larger than their text.
	maxPatternSteps = 200_000
)

// pattern is a regular expression. Go's engine takes time linear in the text, and so has neither look-around nor back-references. A
// pattern with those is valid in a schema, but has no compiled form, and no payload can be checked against it.
type pattern struct {
	text     string
	compiled *regexp.Regexp
	size     int
}

func compilePattern(text string, steps *limit.Budget) (*pattern, error) {
	if len(text) > maxPatternBytes {
		return nil, limit.Exceeded("a pattern has more than %d bytes", maxPatternBytes)
	}
	p, translated := &pattern{text: text}, translateEscapes(text)
	if !steps.Spend(parseCost(translated)) {
		return nil, errPatternSteps()
	}
	tree, err := syntax.Parse(translated, syntax.Perl)
	var refusal *syntax.Error
	if errors.As(err, &refusal) && slices.Contains([]syntax.ErrorCode{
		syntax.ErrInvalidPerlOp, syntax.ErrInvalidNamedCapture, syntax.ErrInvalidEscape, syntax.ErrInvalidRepeatSize,
		syntax.ErrInvalidRepeatOp, syntax.ErrInvalidCharRange,
	}, refusal.Code) {
		return p, nil
	}
	if err != nil {
		return nil, fmt.Errorf("the pattern is not valid: %w", err)
	}
	p.size = programSize(tree)
	if !steps.Spend(p.size) {
		return nil, errPatternSteps()
	}
	p.compiled, err = regexp.Compile(translated)
	return p, err
}

func errPatternSteps() error {
	return limit.Exceeded("the patterns take more than %d steps to compile", maxPatternSteps)
}

// parseCost is what reading a pattern may take. A Unicode class is a large table, and to ignore case in a range beyond ASCII, Go visits
// each of its characters.
func parseCost(text string) int {
	cost := len(text) + 100*(strings.Count(text, `\p`)+strings.Count(text, `\P`))
	mayIgnoreCase := slices.ContainsFunc(strings.Split(text, "(?")[1:], func(rest string) bool {
		return strings.HasPrefix(strings.TrimLeft(rest, "msU"), "i")
	})
	if mayIgnoreCase && (strings.Contains(text, `\x{`) || utf8.RuneCountInString(text) < len(text)) {
		cost += 4000 * strings.Count(text, "-")
	}
	return cost
}

// translateEscapes turns ECMAScript's \uXXXX into Go's \x{XXXX}.
func translateEscapes(text string) string {
	var out []byte
	for i := 0; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], `\u`) && i+6 <= len(text):
			out, i = append(out, `\x{`+text[i+2:i+6]+`}`...), i+5
		case text[i] == '\\' && i+1 < len(text):
			out, i = append(out, text[i:i+2]...), i+1
		default:
			out = append(out, text[i])
		}
	}
	return string(out)
}

// programSize estimates a pattern's instructions without building them. A class such as \p{L} counts by its ranges.
func programSize(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)
	if re.Op == syntax.OpCharClass {
		size = 1 + len(re.Rune)/64
	}
	for _, sub := range re.Sub {
		size += programSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return size
}

// matches spends the most that the match can take, and fails without trying if the budget lacks that.
func (p *pattern) matches(text string, budget *limit.Budget) (bool, error) {
	if p.compiled == nil {
		return false, fmt.Errorf("the pattern %s needs backtracking, so no record can be checked against it", limit.Short(p.text))
	}
	if !budget.Spend(4 + (1+len(text))*p.size/8) {
		return false, limit.TooMuchWork()
	}
	return p.compiled.MatchString(text), nil
}
