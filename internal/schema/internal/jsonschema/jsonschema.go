// Package jsonschema reads JSON Schemas of drafts 4 to 2020-12, compares them by the rules of Confluent's registry, and checks JSON
// against them. It is Klamm's own because a check must stop when its budget is spent, and because a broker that uses no schema must not
// pay for compiling metaschemas as it starts. A $ref reaches the schema's references only: nothing here opens a file or a connection.
// A Schema is immutable.
package jsonschema

import (
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// Schema is a parsed JSON Schema.
type Schema struct {
	root                    *node
	text, normalized, title string
}

// Reference is a schema that a $ref may name.
type Reference struct{ Name, Text string }

// Parse reads a schema. One that names no draft is of draft 7.
func Parse(text string, references []Reference) (*Schema, error) {
	tree, err := jsontree.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	root, err := compile(tree, references)
	if err != nil {
		return nil, err
	}
	title, _ := tree.StringAt("title")
	return &Schema{root: root, text: string(tree.Append(nil, false)), normalized: string(tree.Append(nil, true)), title: title}, nil
}

// Text returns the schema without spaces.
func (s *Schema) Text() string { return s.text }

// Normalized returns the text with its keys in order.
func (s *Schema) Normalized() string { return s.normalized }

// RecordName returns the schema's title, which serializers use for it.
func (s *Schema) RecordName([]byte) string { return s.title }

// types is a set of JSON's types. Numbers are two types here, so that "integer" is a subset of "number".
type types uint8

const (
	typeNull types = 1 << iota
	typeBoolean
	typeFraction
	typeString
	typeArray
	typeObject
	typeInteger

	typeNumber = typeInteger | typeFraction
	anyType    = typeInteger<<1 - 1
)

func typesByName() map[string]types {
	return map[string]types{
		"null": typeNull, "boolean": typeBoolean, "number": typeNumber, "integer": typeInteger,
		"string": typeString, "array": typeArray, "object": typeObject,
	}
}

func (t types) String() string {
	var names []string
	for name, set := range typesByName() {
		if t&set != 0 && (name != "number" || t&typeFraction != 0) && (name != "integer" || t&typeFraction == 0) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, " or ")
}

// span bounds a count. A most of -1 is no bound.
type span struct{ least, most int }

func (s span) holds(n int) bool { return n >= s.least && (s.most < 0 || n <= s.most) }

// bound is a minimum or maximum. Its value is nil if there is none.
type bound struct {
	value     *number
	exclusive bool
}

type patternProperty struct {
	pattern *pattern
	schema  *node
}

// dependency is what an object must meet if it has the property.
type dependency struct {
	property string
	required []string
	schema   *node
}

// keywords are the rules that a schema sets for a value by itself. An absent subschema is nil, and allows everything.
type keywords struct {
	types types
	// allowed holds the values of enum and const by their canonical text, and is nil if the schema has neither.
	allowed map[string]*jsontree.Value

	minimum, maximum bound
	multipleOf       *number
	length           span
	pattern          *pattern

	prefixItems           []*node
	items, contains       *node
	itemCount, matchCount span
	uniqueItems           bool

	properties                map[string]*node
	patternProperties         []patternProperty
	additional, propertyNames *node
	required                  []string
	propertyCount             span
	dependencies              []dependency
}

// node is a schema or a subschema. The schema false is a node without types.
type node struct {
	keywords
	// allOf also holds the target of $ref.
	allOf, anyOf, oneOf                     []*node
	not, condition, then, otherwise         *node
	unevaluatedItems, unevaluatedProperties *node
	// trivial says that the node has no keywords, so that it allows everything unless the fields above say otherwise.
	trivial    bool
	hasDefault bool
	at         *location
}

func newNode(at *location) *node {
	open := span{0, -1}
	return &node{at: at, trivial: true, keywords: keywords{
		types: anyType, length: open, itemCount: open, propertyCount: open, matchCount: span{1, -1},
	}}
}

// inPlace returns the subschemas that apply to the same value as n.
func (n *node) inPlace() []*node {
	list := slices.Concat(n.allOf, n.anyOf, n.oneOf, []*node{n.not, n.condition, n.then, n.otherwise})
	for _, d := range n.dependencies {
		list = append(list, d.schema)
	}
	return slices.DeleteFunc(list, func(sub *node) bool { return sub == nil })
}

// location is a JSON pointer, kept as a chain so that deep schemas with long keys take no more memory than their text.
type location struct {
	parent  *location
	segment string
}

func (l *location) child(segment string) *location { return &location{l, segment} }

// String returns the pointer, or its end if it is long.
func (l *location) String() string {
	text := limit.Short(l.segment)
	for l = l.parent; l != nil; l = l.parent {
		if len(text) > 300 {
			return "…/" + text
		}
		text = limit.Short(l.segment) + "/" + text
	}
	return text
}
