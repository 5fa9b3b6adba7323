// Package jsontree reads JSON into a tree that keeps the order of keys and the spelling of numbers, as a schema's stored text must,
// and that is bounded in depth, in values and in the size of numbers.
package jsontree

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

const (
	maxValues = 1 << 20
	// maxDigits bounds both the length and the exponent of a number, since exact arithmetic on 1e999999999 would not end.
	maxDigits = 1000
)

// Kind is one of JSON's six types.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Bool
	Number
	String
	Array
	Object
)

func (k Kind) String() string {
	return [...]string{"null", "boolean", "number", "string", "array", "object"}[k]
}

// Value is a JSON value. Of keys that repeat, the last value counts.
type Value struct {
	Kind  Kind
	Text  string   // a string's content, or the spelling of a number, a boolean or null
	Key   string   // the value's key, if it is in an object
	Items []*Value // of an array or object
	byKey map[string]*Value
}

// Get returns an object's member, or nil. It takes constant time, and v may be nil.
func (v *Value) Get(key string) *Value {
	if !v.Is(Object) {
		return nil
	}
	if v.byKey != nil {
		return v.byKey[key]
	}
	for _, item := range v.Items {
		if item.Key == key {
			return item
		}
	}
	return nil
}

// Is reports whether v is present and of this kind.
func (v *Value) Is(kind Kind) bool { return v != nil && v.Kind == kind }

// StringAt returns an object's member if it is a string.
func (v *Value) StringAt(key string) (text string, ok bool) {
	if member := v.Get(key); member.Is(String) {
		return member.Text, true
	}
	return "", false
}

// Strings returns the content of an array, and whether v is an array of nothing but strings.
func (v *Value) Strings() (texts []string, ok bool) {
	if !v.Is(Array) {
		return nil, false
	}
	for _, item := range v.Items {
		if item.Kind != String {
			return nil, false
		}
		texts = append(texts, item.Text)
	}
	return texts, true
}

func (v *Value) set(member *Value) {
	const fewKeys = 12
	if earlier := v.Get(member.Key); earlier != nil {
		*earlier = *member
		return
	}
	v.Items = append(v.Items, member)
	if v.byKey != nil {
		v.byKey[member.Key] = member
	} else if len(v.Items) > fewKeys {
		v.byKey = map[string]*Value{}
		for _, item := range v.Items {
			v.byKey[item.Key] = item
		}
	}
}

// Parse reads one JSON value.
func Parse(data []byte) (*Value, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("not JSON: the text is not UTF-8")
	}
	if !json.Valid(data) {
		return nil, fmt.Errorf("not JSON: %w", json.Unmarshal(data, new(json.RawMessage)))
	}
	p := parser{rest: string(data)}
	return p.value(1)
}

// parser reads text that is known to be valid JSON.
type parser struct {
	rest   string
	values int
}

// next skips to the next value or closing bracket, and returns its first byte.
func (p *parser) next() byte {
	for {
		switch c := p.rest[0]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			p.rest = p.rest[1:]
		default:
			return c
		}
	}
}

func (p *parser) value(depth int) (*Value, error) {
	p.values++
	if p.values > maxValues {
		return nil, limit.Exceeded("more than %d JSON values", maxValues)
	}
	first := p.next()
	switch first {
	case '"':
		text, err := p.quoted()
		return &Value{Kind: String, Text: text}, err
	case '[':
		return p.container(&Value{Kind: Array}, ']', depth)
	case '{':
		return p.container(&Value{Kind: Object}, '}', depth)
	}
	end := strings.IndexAny(p.rest, ",]} \t\r\n")
	if end < 0 {
		end = len(p.rest)
	}
	v := &Value{Text: p.rest[:end]}
	p.rest = p.rest[end:]
	switch first {
	case 'n':
	case 't', 'f':
		v.Kind = Bool
	default:
		v.Kind = Number
		return v, checkNumber(v.Text)
	}
	return v, nil
}

func (p *parser) container(v *Value, closer byte, depth int) (*Value, error) {
	if depth > limit.Depth {
		return nil, limit.TooDeep()
	}
	p.rest = p.rest[1:]
	for p.next() != closer {
		var key string
		var err error
		if v.Kind == Object {
			key, err = p.quoted()
			if err != nil {
				return nil, err
			}
		}
		item, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		if v.Kind == Object {
			item.Key = key
			v.set(item)
		} else {
			v.Items = append(v.Items, item)
		}
	}
	p.rest = p.rest[1:]
	return v, nil
}

func (p *parser) quoted() (string, error) {
	end, escaped := 1, false
	for ; p.rest[end] != '"'; end++ {
		if p.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	literal := p.rest[:end+1]
	p.rest = p.rest[end+1:]
	if !escaped {
		return literal[1:end], nil
	}
	var text string
	err := json.Unmarshal([]byte(literal), &text)
	return text, err
}

func checkNumber(text string) error {
	if len(text) > maxDigits {
		return limit.Exceeded("a number has more than %d digits", maxDigits)
	}
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		exponent, err := strconv.Atoi(text[at+1:])
		if err != nil || exponent > maxDigits || exponent < -maxDigits {
			return limit.Exceeded("the exponent of %s is beyond ±%d", limit.Short(text), maxDigits)
		}
	}
	return nil
}

// Append appends v without spaces, and with the keys of its objects in order if sorted is set.
func (v *Value) Append(dst []byte, sorted bool) []byte {
	brackets, items := "[]", v.Items
	switch v.Kind {
	case String:
		return AppendString(dst, v.Text)
	case Array:
	case Object:
		brackets = "{}"
		if sorted {
			items = SortedByKey(items)
		}
	default:
		return append(dst, v.Text...)
	}
	dst = append(dst, brackets[0])
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		if v.Kind == Object {
			dst = append(AppendString(dst, item.Key), ':')
		}
		dst = item.Append(dst, sorted)
	}
	return append(dst, brackets[1])
}

// Short returns the start of v's text, for a message.
func (v *Value) Short() string { return limit.Short(string(v.Append(nil, false))) }

// SortedByKey returns a sorted copy of an object's members.
func SortedByKey(members []*Value) []*Value {
	return slices.SortedFunc(slices.Values(members), func(a, b *Value) int { return strings.Compare(a.Key, b.Key) })
}

// AppendString appends UTF-8 text as a JSON string. It escapes only what it must, as Confluent's stored text does.
func AppendString[T string | []byte](dst []byte, text T) []byte {
	dst = append(dst, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c >= ' ':
			dst = append(dst, c)
		case c >= '\b' && c <= '\r' && c != '\v':
			dst = append(dst, '\\', "btn.fr"[c-'\b'])
		default:
			dst = append(dst, '\\', 'u', '0', '0', '0'+c>>4, "0123456789ABCDEF"[c&15])
		}
	}
	return append(dst, '"')
}
