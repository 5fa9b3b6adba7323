package jsonschema

import (
	"cmp"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/schema/internal/compat"
)

// Incompatibilities returns why reader may refuse a value that writer allows. The rules have Confluent's names. What cannot be shown to
// be allowed counts as refused, with two exceptions that Confluent makes: a property with a default may become required, and a branch
// may join a oneOf without proof that no value matches two.
func Incompatibilities(reader, writer *Schema) []string {
	c := &comparison{Run: compat.NewRun[*node](), shapes: map[*node]*shape{}, ofType: map[typedNode]*node{}, anything: newNode(nil)}
	c.anything.at = &location{segment: "#"}
	return c.Messages(c.accepts(reader.root, writer.root))
}

type comparison struct {
	*compat.Run[*node]
	shapes   map[*node]*shape
	ofType   map[typedNode]*node
	anything *node
}

type typedNode struct {
	*node
	only types
}

// shape is a node taken apart so that it is one thing: all of some parts, any of some branches, or else the simple node itself, which
// has either keywords, or "not", or "if", or unevaluatedItems.
type shape struct {
	all, any []*node
	simple   *node
	next     int // where find starts
}

func (c *comparison) shapeOf(n *node) *shape {
	if c.shapes[n] != nil {
		return c.shapes[n]
	}
	parts := slices.Clone(n.allOf)
	add := func(s shape, fill func(part *node)) {
		part := newNode(n.at)
		fill(part)
		if s.any == nil {
			s.simple = part
		}
		c.shapes[part], parts = &s, append(parts, part)
		c.Budget.Spend(20)
	}
	if own := c.ownKeywords(n); !n.trivial || own.additional != nil || own.items != nil {
		add(shape{}, func(part *node) { part.keywords, part.trivial = own, false })
	}
	for _, branches := range [][]*node{n.anyOf, n.oneOf} {
		if branches != nil {
			add(shape{any: branches}, func(part *node) { part.anyOf = branches })
		}
	}
	if n.not != nil {
		add(shape{}, func(part *node) { part.not = n.not })
	}
	if n.condition != nil {
		add(shape{}, func(part *node) { part.condition, part.then, part.otherwise = n.condition, n.then, n.otherwise })
	}
	if n.unevaluatedItems != nil && (len(n.inPlace()) > 0 || n.contains != nil) {
		add(shape{}, func(part *node) { part.unevaluatedItems = n.unevaluatedItems })
	}
	switch len(parts) {
	case 0:
		c.shapes[n] = &shape{simple: n}
	case 1:
		c.shapes[n] = c.shapeOf(parts[0])
	default:
		c.shapes[n] = &shape{all: parts}
	}
	return c.shapes[n]
}

// ownKeywords turns the unevaluated keywords into plain ones: what the subschemas name is left to them, and the rest is additional.
func (c *comparison) ownKeywords(n *node) keywords {
	own := n.keywords
	if n.unevaluatedItems != nil && len(n.inPlace()) == 0 && n.contains == nil {
		own.items = cmp.Or(own.items, n.unevaluatedItems)
	}
	if n.unevaluatedProperties == nil || n.additional != nil {
		return own
	}
	own.additional, own.properties = n.unevaluatedProperties, map[string]*node{}
	visited := map[*node]bool{}
	for queue := n.inPlace(); len(queue) > 0 && c.Budget.Spend(2); queue = queue[1:] {
		sub := queue[0]
		if visited[sub] || sub == n.not {
			continue
		}
		visited[sub], queue = true, append(queue, sub.inPlace()...)
		c.Budget.Spend(4 * (len(sub.properties) + len(own.patternProperties)))
		for name := range sub.properties {
			own.properties[name] = c.anything
		}
		for _, p := range sub.patternProperties {
			own.patternProperties = append(slices.Clip(own.patternProperties), patternProperty{p.pattern, c.anything})
		}
		if sub.additional != nil || sub.unevaluatedProperties != nil {
			own.additional = nil
		}
	}
	maps.Copy(own.properties, n.properties)
	return own
}

func (c *comparison) allowsAll(n *node) bool {
	if n == nil {
		return true
	}
	s := c.shapeOf(n).simple
	return s != nil && s.trivial && s.not == nil && s.condition == nil && s.unevaluatedItems == nil
}

func (c *comparison) allowsNone(n *node) bool {
	if n == nil {
		return false
	}
	s := c.shapeOf(n).simple
	return s != nil && s.types == 0
}

func (c *comparison) passes(reader, writer *node) bool { return len(c.accepts(reader, writer)) == 0 }

// accepts compares two subschemas, either of which may be absent.
func (c *comparison) accepts(reader, writer *node) compat.Problems {
	if c.allowsAll(reader) || c.allowsNone(writer) {
		return nil
	}
	writer = cmp.Or(writer, c.anything)
	return c.Pair(reader, writer, func() (problems compat.Problems) {
		switch r, w := c.shapeOf(reader), c.shapeOf(writer); {
		case w.simple != nil && w.simple.allowed != nil:
			return c.acceptsValues(reader, w.simple)
		case w.any != nil:
			return c.each(w.any, func(branch *node) compat.Problems { return c.accepts(reader, branch) })
		case r.all != nil:
			return c.each(r.all, func(part *node) compat.Problems { return c.accepts(part, writer) })
		case w.all != nil || r.any != nil:
			return c.acceptsSomehow(reader, writer)
		default:
			return c.simple(r.simple, w.simple)
		}
	})
}

func (c *comparison) each(list []*node, compare func(*node) compat.Problems) (problems compat.Problems) {
	for _, n := range list {
		if !c.Budget.Spend(1 + 4*len(problems)) {
			return nil
		}
		problems = problems.Add(compare(n))
	}
	return problems
}

// acceptsValues tries each value of the writer's enum.
func (c *comparison) acceptsValues(reader, writer *node) compat.Problems {
	c.Budget.Spend(8 * len(writer.allowed))
	for _, key := range slices.Sorted(maps.Keys(writer.allowed)) {
		v, check := writer.allowed[key], checker{budget: &c.Budget}
		if !check.try(writer, v, nil) && check.stopped == nil {
			continue
		}
		check.stopped = nil
		err := check.check(reader, v, nil)
		if check.stopped != nil && c.Budget >= 0 {
			// A pattern cannot be tried, which leaves comparing the keywords.
			if r := c.shapeOf(reader).simple; r != nil && r.allowed[key] != nil && len(c.keywords(r, writer)) == 0 {
				continue
			}
		}
		err = cmp.Or(check.stopped, err)
		if err != nil {
			return c.problem("ENUM_ARRAY_NARROWED", reader.at, "the reader refuses the writer's value %s: %v", v.Short(), err)
		}
	}
	return nil
}

// acceptsSomehow looks for one part of the writer that the reader accepts, or one branch of the reader that accepts the writer.
func (c *comparison) acceptsSomehow(reader, writer *node) compat.Problems {
	r, w := c.shapeOf(reader), c.shapeOf(writer)
	var nearest compat.Problems
	fits := func(problems compat.Problems) bool {
		isNear := len(problems) > 0 && problems[0].Rule != "TYPE_CHANGED"
		if isNear && (nearest == nil || len(problems) < len(nearest)) {
			nearest = problems
		}
		return len(problems) == 0
	}
	if c.find(w, w.all, func(part *node) bool { return fits(c.accepts(reader, part)) }) ||
		c.find(r, r.any, func(branch *node) bool { return fits(c.accepts(branch, writer)) }) {
		return nil
	}
	if r.any == nil {
		return c.problem("COMBINED_TYPE_SUBSCHEMAS_CHANGED", reader.at, "the reader accepts no part of the writer's schema").Add(nearest)
	}
	if split := c.byType(w.simple); len(split) > 1 {
		return c.each(split, func(one *node) compat.Problems { return c.accepts(reader, one) })
	}
	return c.problem("SUM_TYPE_NARROWED", reader.at, "no branch of the reader accepts the writer's %s", writer.at).Add(nearest)
}

// find tries a shape's list from the entry after the one that fitted last. Two versions mostly keep their order, and then a long list
// takes one try for each entry.
func (c *comparison) find(s *shape, list []*node, fits func(*node) bool) bool {
	for start, i := s.next, 0; i < len(list) && c.Budget >= 0; i++ {
		if at := (start + i) % len(list); fits(list[at]) {
			s.next = at + 1
			return true
		}
	}
	return false
}

// byType splits a simple node into one for each of its types.
func (c *comparison) byType(n *node) (split []*node) {
	for _, only := range []types{typeNull, typeBoolean, typeNumber, typeString, typeArray, typeObject} {
		if n == nil || n.types&only == 0 {
			continue
		}
		key := typedNode{n, only}
		if c.ofType[key] == nil {
			one := *n
			one.types, one.trivial = n.types&only, false
			c.ofType[key], c.shapes[&one] = &one, &shape{simple: &one}
			c.Budget.Spend(20)
		}
		split = append(split, c.ofType[key])
	}
	return split
}

func (c *comparison) problem(rule string, at *location, format string, args ...any) compat.Problems {
	if !c.Budget.Spend(30) {
		return compat.One(rule, "", "")
	}
	return compat.One(rule, at.String(), format, args...)
}

func (c *comparison) simple(reader, writer *node) compat.Problems {
	switch {
	case reader.not != nil:
		if writer.not == nil || !c.passes(writer.not, reader.not) {
			return c.problem("NOT_TYPE_EXTENDED", reader.not.at, "the reader forbids values that the writer does not")
		}
		return nil
	case reader.condition != nil:
		if writer.condition == nil || !c.passes(reader.condition, writer.condition) || !c.passes(writer.condition, reader.condition) {
			return c.problem("CONDITION_CHANGED", reader.condition.at, "the writer does not have the same condition")
		}
		return c.accepts(reader.then, writer.then).Add(c.accepts(reader.otherwise, writer.otherwise))
	case reader.unevaluatedItems != nil && reader.trivial:
		return c.narrowed("UNEVALUATED_ITEMS", reader.unevaluatedItems, writer.unevaluatedItems)
	case reader.allowed != nil:
		return c.problem("ENUM_ADDED", reader.at, "the reader allows only some values, and the writer does not")
	}
	return c.keywords(reader, writer)
}
