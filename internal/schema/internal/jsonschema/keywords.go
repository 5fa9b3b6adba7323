package jsonschema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
)

// filler reads the keywords of one subschema into its node. It keeps the first error, so that each keyword takes one line.
type filler struct {
	*compiler
	place
	n   *node
	err error
}

func (c *compiler) fill(p place) error {
	f := filler{compiler: c, place: p, n: c.nodes[p.json]}
	if p.json.Kind == jsontree.Bool {
		if p.json.Text == "false" {
			f.n.types, f.n.trivial = 0, false
		}
		return nil
	}
	if p.json.Kind != jsontree.Object {
		return errors.New("a schema is an object or a boolean")
	}
	f.n.hasDefault = p.json.Get("default") != nil
	hidden := p.draft < 2019 && p.json.Get("$ref") != nil
	for _, v := range p.json.Items {
		if hidden && v.Key != "$ref" || f.draft < firstDraft(v.Key) {
			continue
		}
		if f.valueKeyword(v) || f.arrayKeyword(v) || f.objectKeyword(v) {
			f.n.trivial = false
		} else {
			f.applicator(v)
		}
		if f.err != nil {
			return fmt.Errorf("%s: %w", v.Key, f.err)
		}
	}
	return nil
}

// firstDraft returns the draft that brought a keyword. In earlier ones it is an unknown word, and means nothing.
func firstDraft(keyword string) int {
	switch keyword {
	case "const", "contains", "propertyNames":
		return 6
	case "if", "then", "else":
		return 7
	case "dependentRequired", "dependentSchemas", "minContains", "maxContains", "unevaluatedItems", "unevaluatedProperties",
		"$recursiveRef":
		return 2019
	case "prefixItems", "$dynamicRef":
		return 2020
	}
	return 4
}

func (f *filler) expect(ok bool, what string) bool {
	if !ok {
		f.err = cmp.Or(f.err, errors.New("must be "+what))
	}
	return ok
}

func (f *filler) schema(v *jsontree.Value) *node { return f.nodeOf(f.places[v]) }

func (f *filler) schemas(v *jsontree.Value) (list []*node) {
	if f.expect(v.Kind == jsontree.Array, "a list of schemas") {
		for _, item := range v.Items {
			list = append(list, f.schema(item))
		}
	}
	return list
}

func (f *filler) members(v *jsontree.Value) []*jsontree.Value {
	if !f.expect(v.Kind == jsontree.Object, "an object") {
		return nil
	}
	return v.Items
}

func (f *filler) names(v *jsontree.Value) []string {
	names, ok := v.Strings()
	f.expect(ok, "a list of strings")
	return names
}

func (f *filler) number(v *jsontree.Value) *number {
	if !f.expect(v.Kind == jsontree.Number, "a number") {
		return nil
	}
	return new(parseNumber(v.Text))
}

func (f *filler) count(v *jsontree.Value) int {
	n := f.number(v)
	f.expect(n != nil && n.isInteger() && n.sign >= 0, "a whole number, and not negative")
	count, _ := strconv.ParseFloat(v.Text, 64)
	return int(min(count, math.MaxInt32))
}

func (f *filler) regexp(text string) *pattern {
	if f.patterns[text] == nil && f.err == nil {
		f.patterns[text], f.err = compilePattern(text, &f.patternSteps)
	}
	return f.patterns[text]
}

func (f *filler) valueKeyword(v *jsontree.Value) bool {
	switch n := f.n; v.Key {
	case "type":
		f.setTypes(v)
	case "enum":
		f.expect(v.Kind == jsontree.Array, "a list")
		f.allow(v.Items...)
	case "const":
		f.allow(v)
	case "minimum", "exclusiveMinimum":
		f.tighten(&n.minimum, v, "exclusiveMinimum", 1)
	case "maximum", "exclusiveMaximum":
		f.tighten(&n.maximum, v, "exclusiveMaximum", -1)
	case "multipleOf":
		n.multipleOf = f.number(v)
		f.expect(n.multipleOf != nil && n.multipleOf.sign > 0, "above 0")
	case "minLength":
		n.length.least = f.count(v)
	case "maxLength":
		n.length.most = f.count(v)
	case "pattern":
		f.expect(v.Kind == jsontree.String, "a string")
		n.pattern = f.regexp(v.Text)
	default:
		return false
	}
	return true
}

func (f *filler) setTypes(v *jsontree.Value) {
	names, byName := []string{v.Text}, typesByName()
	if v.Kind != jsontree.String {
		names = f.names(v)
	}
	f.n.types = 0
	for _, name := range names {
		f.n.types |= byName[name]
		f.expect(byName[name] != 0, "null, boolean, integer, number, string, array or object, or a list of these")
	}
}

func (f *filler) allow(values ...*jsontree.Value) {
	allowed := map[string]*jsontree.Value{}
	for _, v := range values {
		allowed[string(appendCanonical(nil, v))] = v
	}
	if earlier := f.n.allowed; earlier != nil {
		maps.DeleteFunc(allowed, func(key string, _ *jsontree.Value) bool { return earlier[key] == nil })
	}
	f.n.allowed = allowed
}

// tighten merges a keyword into a bound. In draft 4 the exclusive keyword is a flag for the other one, and later a bound of its own.
func (f *filler) tighten(b *bound, v *jsontree.Value, exclusiveKey string, side int) {
	if v.Key == exclusiveKey && v.Kind == jsontree.Bool {
		return
	}
	flag := f.json.Get(exclusiveKey)
	value, exclusive := f.number(v), v.Key == exclusiveKey || flag.Is(jsontree.Bool) && flag.Text == "true"
	if value != nil && value.within(*b, side) {
		*b = bound{value, exclusive}
	}
}

func (f *filler) arrayKeyword(v *jsontree.Value) bool {
	switch n := f.n; v.Key {
	case "items":
		if v.Kind == jsontree.Array {
			n.prefixItems = f.schemas(v)
		} else {
			n.items = f.schema(v)
		}
	case "prefixItems":
		n.prefixItems = f.schemas(v)
	case "additionalItems":
		if f.json.Get("items").Is(jsontree.Array) {
			n.items = f.schema(v)
		}
	case "contains":
		n.contains = f.schema(v)
	case "minContains":
		n.matchCount.least = f.count(v)
	case "maxContains":
		n.matchCount.most = f.count(v)
	case "minItems":
		n.itemCount.least = f.count(v)
	case "maxItems":
		n.itemCount.most = f.count(v)
	case "uniqueItems":
		n.uniqueItems = f.expect(v.Kind == jsontree.Bool, "true or false") && v.Text == "true"
	default:
		return false
	}
	return true
}

func (f *filler) objectKeyword(v *jsontree.Value) bool {
	switch n := f.n; v.Key {
	case "properties":
		n.properties = map[string]*node{}
		for _, member := range f.members(v) {
			n.properties[member.Key] = f.schema(member)
		}
	case "patternProperties":
		for _, member := range f.members(v) {
			n.patternProperties = append(n.patternProperties, patternProperty{f.regexp(member.Key), f.schema(member)})
		}
	case "additionalProperties":
		n.additional = f.schema(v)
	case "propertyNames":
		n.propertyNames = f.schema(v)
	case "required":
		n.required = f.names(v)
	case "minProperties":
		n.propertyCount.least = f.count(v)
	case "maxProperties":
		n.propertyCount.most = f.count(v)
	case "dependencies", "dependentRequired", "dependentSchemas":
		for _, member := range f.members(v) {
			if member.Kind == jsontree.Array || v.Key == "dependentRequired" {
				n.dependencies = append(n.dependencies, dependency{property: member.Key, required: f.names(member)})
			} else {
				n.dependencies = append(n.dependencies, dependency{property: member.Key, schema: f.schema(member)})
			}
		}
	default:
		return false
	}
	return true
}

// applicator reads the keywords that combine schemas. A dynamic reference is taken to point where it would by itself.
func (f *filler) applicator(v *jsontree.Value) {
	switch n := f.n; v.Key {
	case "$ref", "$recursiveRef", "$dynamicRef":
		if f.expect(v.Kind == jsontree.String, "a string") {
			var target *node
			target, f.err = f.resolve(f.place, v.Text)
			n.allOf = append(n.allOf, target)
		}
	case "allOf":
		n.allOf = append(n.allOf, f.schemas(v)...)
	case "anyOf":
		n.anyOf = f.schemas(v)
		f.expect(len(n.anyOf) > 0, "a list that is not empty")
	case "oneOf":
		n.oneOf = f.schemas(v)
		f.expect(len(n.oneOf) > 0, "a list that is not empty")
	case "not":
		n.not = f.schema(v)
	case "if":
		n.condition = f.schema(v)
	case "then":
		n.then = f.schema(v)
	case "else":
		n.otherwise = f.schema(v)
	case "unevaluatedItems":
		n.unevaluatedItems = f.schema(v)
	case "unevaluatedProperties":
		n.unevaluatedProperties = f.schema(v)
	}
}
