package jsonschema

import (
	"cmp"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// maxCheckDepth bounds the stack of a check, on which each level of the value may have several subschemas.
const maxCheckDepth = 8 * limit.Depth

// Check reports whether payload is JSON that the schema allows. The keyword format is a note, and is not checked.
func (s *Schema) Check(payload []byte, budget *limit.Budget) error {
	v, err := jsontree.Parse(payload)
	if err != nil {
		return err
	}
	c := checker{budget: budget}
	if err := c.check(s.root, v, nil); err != nil || c.stopped != nil {
		return cmp.Or(c.stopped, err)
	}
	return nil
}

// errMismatch stands for every fault while a branch is only tried, so that none is spelled out in vain.
var errMismatch = errors.New("the value does not match")

type checker struct {
	budget *limit.Budget
	depth  int
	trying bool
	// stopped is why the check has no answer. It outranks a result, which "not" or "anyOf" may have made of a failure.
	stopped error
}

// evaluated marks the items or members of a value that some subschema has looked at. It is nil unless an unevaluated keyword asks.
type evaluated []bool

func (e evaluated) mark(i int) {
	if e != nil {
		e[i] = true
	}
}

func (e evaluated) merge(other evaluated) {
	for i := range e {
		e[i] = e[i] || other[i]
	}
}

func (c *checker) faultf(format string, args ...any) error {
	if c.trying {
		return errMismatch
	}
	return fmt.Errorf(format, args...)
}

func (c *checker) spend(steps int) bool {
	if !c.budget.Spend(steps) && c.stopped == nil {
		c.stopped = limit.TooMuchWork()
	}
	return c.stopped == nil
}

func (c *checker) matches(p *pattern, text string) bool {
	matches, err := p.matches(text, c.budget)
	c.stopped = cmp.Or(c.stopped, err)
	return matches
}

// try reports whether v passes n, and only then adds to seen.
func (c *checker) try(n *node, v *jsontree.Value, seen evaluated) bool {
	var own evaluated
	if seen != nil && c.spend(len(seen)) {
		own = make(evaluated, len(seen))
	}
	outer := c.trying
	c.trying = true
	passed := c.check(n, v, own) == nil
	c.trying = outer
	if passed && own != nil {
		seen.merge(own)
	}
	return passed
}

func (c *checker) check(n *node, v *jsontree.Value, outer evaluated) (err error) {
	if n == nil {
		return nil
	}
	if c.depth > maxCheckDepth {
		c.stopped = limit.TooDeep()
	}
	if !c.spend(2) {
		return c.stopped
	}
	c.depth++
	defer func() { c.depth-- }()
	var rest *node
	seen := outer
	switch v.Kind {
	case jsontree.Array:
		rest = n.unevaluatedItems
	case jsontree.Object:
		rest = n.unevaluatedProperties
	}
	if rest != nil {
		c.spend(len(v.Items))
		seen = make(evaluated, len(v.Items))
	}
	if !n.trivial {
		err = c.keywords(&n.keywords, v, seen)
	}
	if err == nil {
		err = c.applicators(n, v, seen)
	}
	for i := 0; rest != nil && err == nil && i < len(seen); i++ {
		outer.mark(i)
		if !seen[i] {
			err = c.member(rest, v, i)
		}
	}
	return err
}

// member checks the item or member at position i of v.
func (c *checker) member(n *node, v *jsontree.Value, i int) error {
	err := c.check(n, v.Items[i], nil)
	switch {
	case err == nil || c.trying:
		return err
	case v.Kind == jsontree.Array:
		return limit.InField(fmt.Sprint(i), err)
	}
	return limit.InField(v.Items[i].Key, err)
}

func (c *checker) applicators(n *node, v *jsontree.Value, seen evaluated) error {
	for _, sub := range n.allOf {
		if err := c.check(sub, v, seen); err != nil {
			return err
		}
	}
	if n.anyOf != nil && c.countPassing(n.anyOf, v, seen, seen == nil) == 0 {
		return c.faultf("the value matches no schema of anyOf")
	}
	if n.oneOf != nil {
		if count := c.countPassing(n.oneOf, v, seen, false); count != 1 {
			return c.faultf("the value matches %d schemas of oneOf", count)
		}
	}
	if n.not != nil && c.try(n.not, v, nil) {
		return c.faultf(`the value matches the schema of "not"`)
	}
	switch {
	case n.condition == nil:
		return nil
	case c.try(n.condition, v, seen):
		return c.check(n.then, v, seen)
	}
	return c.check(n.otherwise, v, seen)
}

func (c *checker) countPassing(branches []*node, v *jsontree.Value, seen evaluated, oneIsEnough bool) (count int) {
	for _, branch := range branches {
		if c.try(branch, v, seen) {
			count++
		}
		if c.stopped != nil || count > 0 && oneIsEnough {
			break
		}
	}
	return count
}

func (c *checker) keywords(k *keywords, v *jsontree.Value, seen evaluated) error {
	c.spend(len(v.Text) / 16)
	actual, n := types(1)<<v.Kind, number{}
	if v.Kind == jsontree.Number {
		n = parseNumber(v.Text)
		if n.isInteger() {
			actual = typeInteger
		}
	}
	if k.types == 0 {
		return c.faultf("the schema allows no value here")
	}
	if k.types&actual == 0 {
		return c.faultf("the type is %s, and must be %s", actual, k.types)
	}
	if k.allowed != nil && k.allowed[c.canonical(v)] == nil {
		return c.faultf("the value is none of those that enum or const allows")
	}
	switch v.Kind {
	case jsontree.Number:
		return c.number(k, n)
	case jsontree.String:
		return c.text(k, v.Text)
	case jsontree.Array:
		return c.array(k, v, seen)
	case jsontree.Object:
		return c.object(k, v, seen)
	default:
		return nil
	}
}

func (c *checker) canonical(v *jsontree.Value) string {
	text := appendCanonical(nil, v)
	c.spend(2 + len(text)/4)
	return string(text)
}

func (c *checker) number(k *keywords, n number) error {
	switch {
	case !n.within(k.minimum, 1):
		return c.faultf("%.40s is under the minimum of %.40s", n.text, k.minimum.value.text)
	case !n.within(k.maximum, -1):
		return c.faultf("%.40s is over the maximum of %.40s", n.text, k.maximum.value.text)
	case k.multipleOf != nil && !n.isMultipleOf(*k.multipleOf, c.budget):
		return c.faultf("%.40s is no multiple of %.40s", n.text, k.multipleOf.text)
	}
	return nil
}

func (c *checker) count(s span, n int, what string) error {
	switch {
	case s.holds(n):
		return nil
	case n < s.least:
		return c.faultf("there are %d %s, and must be at least %d", n, what, s.least)
	}
	return c.faultf("there are %d %s, and may be at most %d", n, what, s.most)
}

func (c *checker) text(k *keywords, text string) error {
	if err := c.count(k.length, utf8.RuneCountInString(text), "characters"); err != nil {
		return err
	}
	if k.pattern != nil && !c.matches(k.pattern, text) {
		return c.faultf("the string does not match the pattern %.200s", k.pattern.text)
	}
	return nil
}

// item returns the schema for the item at position i.
func (k *keywords) item(i int) *node {
	if i < len(k.prefixItems) {
		return k.prefixItems[i]
	}
	return k.items
}

func (c *checker) array(k *keywords, v *jsontree.Value, seen evaluated) error {
	if err := c.count(k.itemCount, len(v.Items), "items"); err != nil || !c.spend(len(v.Items)) {
		return cmp.Or(err, c.stopped)
	}
	matches, distinct := 0, map[string]bool{}
	for i, item := range v.Items {
		if n := k.item(i); n != nil {
			if err := c.member(n, v, i); err != nil {
				return err
			}
			seen.mark(i)
		}
		if k.contains != nil && c.try(k.contains, item, nil) {
			matches++
			seen.mark(i)
		}
		if k.uniqueItems {
			distinct[c.canonical(item)] = true
			if len(distinct) <= i {
				return c.faultf("item %d repeats an earlier one", i)
			}
		}
	}
	if k.contains == nil {
		return nil
	}
	return c.count(k.matchCount, matches, "items that match contains")
}

func (c *checker) object(k *keywords, v *jsontree.Value, seen evaluated) error {
	if err := cmp.Or(c.count(k.propertyCount, len(v.Items), "properties"), c.require(v, k.required)); err != nil {
		return err
	}
	for i, member := range v.Items {
		if !c.spend(1 + len(member.Key)/32) {
			return c.stopped
		}
		if k.propertyNames != nil && !c.try(k.propertyNames, &jsontree.Value{Kind: jsontree.String, Text: member.Key}, nil) {
			return c.faultf("propertyNames does not allow %.200q", member.Key)
		}
		var few [2]*node
		for _, n := range c.propertySchemas(few[:0], k, member.Key) {
			if err := c.member(n, v, i); err != nil {
				return err
			}
			seen.mark(i)
		}
	}
	for _, d := range k.dependencies {
		if c.spend(1+len(d.property)/32) && v.Get(d.property) != nil {
			if err := cmp.Or(c.require(v, d.required), c.check(d.schema, v, seen)); err != nil {
				return err
			}
		}
	}
	return nil
}

// propertySchemas appends the schemas that a property of this name must pass.
func (c *checker) propertySchemas(list []*node, k *keywords, name string) []*node {
	if n := k.properties[name]; n != nil {
		list = append(list, n)
	}
	for _, p := range k.patternProperties {
		if c.stopped == nil && c.matches(p.pattern, name) {
			list = append(list, p.schema)
		}
	}
	if len(list) == 0 && k.additional != nil {
		list = append(list, k.additional)
	}
	return list
}

func (c *checker) require(v *jsontree.Value, names []string) error {
	for _, name := range names {
		c.spend(1 + len(name)/32)
		if v.Get(name) == nil {
			return c.faultf("the required property %.200s is missing", name)
		}
	}
	return nil
}
