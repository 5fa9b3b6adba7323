package jsonschema

import (
	"maps"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/schema/internal/compat"
)

// keywords compares the keywords of each type that the writer allows.
func (c *comparison) keywords(r, w *node) (problems compat.Problems) {
	if missing := w.types &^ r.types; missing != 0 {
		rule := "TYPE_CHANGED"
		if w.types&r.types != 0 {
			rule = "TYPE_NARROWED"
		}
		return c.problem(rule, r.at, "the writer allows the type %s, and the reader does not", missing)
	}
	if w.types&typeNumber != 0 {
		problems = c.bound("MINIMUM", r, r.minimum, w.minimum, 1).Add(c.bound("MAXIMUM", r, r.maximum, w.maximum, -1)).Add(c.multiple(r, w))
	}
	if w.types&typeString != 0 {
		problems = problems.Add(c.span("LENGTH", r, r.length, w.length)).Add(c.pattern(r, w))
	}
	if w.types&typeArray != 0 {
		problems = problems.Add(c.array(r, w))
	}
	if w.types&typeObject != 0 {
		problems = problems.Add(c.properties(r, w)).Add(c.otherProperties(r, w)).Add(c.presence(r, w))
	}
	return problems
}

// change names a keyword's change: ADDED if the writer lacks the keyword, and otherwise as given.
func change(writerHasIt bool, otherwise string) string {
	if writerHasIt {
		return otherwise
	}
	return "_ADDED"
}

func (c *comparison) bound(name string, r *node, reader, writer bound, side int) compat.Problems {
	if reader.value == nil || writer.value != nil && writer.value.within(bound{reader.value, reader.exclusive && !writer.exclusive}, side) {
		return nil
	}
	rule := name + change(writer.value != nil, map[int]string{1: "_INCREASED", -1: "_DECREASED"}[side])
	if reader.exclusive {
		rule = "EXCLUSIVE_" + rule
	}
	return c.problem(rule, r.at, "the writer allows numbers beyond the reader's %s of %.40s", strings.ToLower(name), reader.value.text)
}

func (c *comparison) multiple(r, w *node) compat.Problems {
	if r.multipleOf == nil || w.multipleOf != nil && w.multipleOf.isMultipleOf(*r.multipleOf, &c.Budget) {
		return nil
	}
	const detail = "the writer allows numbers that are no multiple of %.40s"
	return c.problem("MULTIPLE_OF"+change(w.multipleOf != nil, "_CHANGED"), r.at, detail, r.multipleOf.text)
}

func (c *comparison) span(name string, r *node, reader, writer span) (problems compat.Problems) {
	if reader.least > writer.least {
		const detail = "the reader needs at least %d, and the writer only %d"
		problems = c.problem("MIN_"+name+change(writer.least > 0, "_INCREASED"), r.at, detail, reader.least, writer.least)
	}
	if reader.most >= 0 && (writer.most < 0 || writer.most > reader.most) {
		const detail = "the reader allows at most %d, and the writer more"
		problems = problems.Add(c.problem("MAX_"+name+change(writer.most >= 0, "_DECREASED"), r.at, detail, reader.most))
	}
	return problems
}

func (c *comparison) pattern(r, w *node) compat.Problems {
	if r.pattern == nil || w.pattern != nil && w.pattern.text == r.pattern.text {
		return nil
	}
	return c.problem("PATTERN"+change(w.pattern != nil, "_CHANGED"), r.at, "the writer lacks the pattern %.200s", r.pattern.text)
}

// narrowed compares the schemas for what is left over, such as additionalProperties.
func (c *comparison) narrowed(name string, reader, writer *node) compat.Problems {
	problems := c.accepts(reader, writer)
	switch {
	case len(problems) == 0:
		return nil
	case c.allowsNone(reader):
		return c.problem(name+"_REMOVED", reader.at, "the reader allows none, and the writer does")
	case c.allowsAll(writer):
		return c.problem(name+"_NARROWED", reader.at, "the reader has a schema for them, and the writer allows any")
	}
	return problems
}

func (c *comparison) array(r, w *node) compat.Problems {
	problems := c.span("ITEMS", r, r.itemCount, w.itemCount)
	for i := range max(len(r.prefixItems), len(w.prefixItems)) {
		if !c.Budget.Spend(2) || w.itemCount.most >= 0 && i >= w.itemCount.most {
			break
		}
		switch found := c.accepts(r.item(i), w.item(i)); {
		case len(found) > 0 && i >= len(w.prefixItems) && c.allowsAll(w.items):
			problems = problems.Add(c.problem("ITEM_ADDED_TO_OPEN_CONTENT_MODEL", r.item(i).at, "the writer allows any value here"))
		case len(found) > 0 && i >= len(r.prefixItems) && c.allowsNone(r.items):
			problems = problems.Add(c.problem("ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL", w.item(i).at, "the reader allows no item here"))
		default:
			problems = problems.Add(found)
		}
	}
	problems = problems.Add(c.narrowed("ADDITIONAL_ITEMS", r.items, w.items))
	if r.uniqueItems && !w.uniqueItems {
		problems = problems.Add(c.problem("UNIQUE_ITEMS_ADDED", r.at, "the writer allows items to repeat"))
	}
	if r.contains == nil {
		return problems
	}
	if w.contains == nil || !c.passes(r.contains, w.contains) || r.matchCount.most >= 0 && !c.passes(w.contains, r.contains) {
		return problems.Add(c.problem("CONTAINS"+change(w.contains != nil, "_CHANGED"), r.at, "the writer does not ask for such items"))
	}
	return problems.Add(c.span("CONTAINS", r, r.matchCount, w.matchCount))
}

// properties compares each property that either side names with what the other side says about that name.
func (c *comparison) properties(r, w *node) (problems compat.Problems) {
	if !c.Budget.Spend(8 * (len(r.properties) + len(w.properties))) {
		return nil
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.properties)), maps.Keys(w.properties))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		readers, writers := c.schemasFor(r, name, true), c.schemasFor(w, name, false)
		found := c.each(readers, func(reader *node) compat.Problems {
			if slices.ContainsFunc(writers[1:], func(writer *node) bool { return c.passes(reader, writer) }) {
				return nil
			}
			return c.accepts(reader, writers[0])
		})
		switch {
		case len(found) == 0:
			continue
		case w.properties[name] == nil && c.allowsAll(writers[0]):
			const detail = "the writer's object is open, so its data may have the property %.200s with any value"
			found = c.problem("PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL", r.property(name), detail, name)
		case w.properties[name] == nil:
			const detail = "the writer allows other values for the property %.200s"
			found = c.problem("PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL", r.property(name), detail, name)
		case r.properties[name] == nil && c.allowsNone(readers[0]):
			const detail = "the reader's object is closed, and lacks the writer's property %.200s"
			found = c.problem("PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL", w.property(name), detail, name)
		case r.properties[name] == nil:
			const detail = "the reader allows only other values for the writer's property %.200s"
			found = c.problem("PROPERTY_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL", w.property(name), detail, name)
		}
		problems = problems.Add(found)
		if !c.Budget.Spend(4 * len(problems)) {
			return nil
		}
	}
	return problems
}

func (n *node) property(name string) *location { return n.at.child("properties").child(name) }

// schemasFor returns at least one schema for a property. A pattern that cannot be tried is taken to bind a reader, and not a writer.
func (c *comparison) schemasFor(n *node, name string, isReader bool) (list []*node) {
	if own := n.properties[name]; own != nil {
		list = append(list, own)
	}
	named, doubtful := len(list) > 0, false
	for _, p := range n.patternProperties {
		c.Budget.Spend(1 + len(name)/32)
		matches, err := p.pattern.matches(name, &c.Budget)
		doubtful = doubtful || err != nil
		if matches || err != nil && isReader && !named {
			list = append(list, p.schema)
		}
		if c.Budget < 0 {
			break
		}
	}
	if n.additional != nil && (len(list) == 0 && !doubtful || doubtful && isReader && !named) {
		list = append(list, n.additional)
	}
	if len(list) == 0 {
		list = append(list, c.anything)
	}
	return list
}

// otherProperties compares what applies to the names that neither side lists. Different patterns may match the same name.
func (c *comparison) otherProperties(r, w *node) compat.Problems {
	problems := c.narrowed("ADDITIONAL_PROPERTIES", r.additional, w.additional)
	if !c.Budget.Spend(4 * len(r.patternProperties) * len(w.patternProperties)) {
		return nil
	}
	find := func(n *node, p patternProperty) int {
		return slices.IndexFunc(n.patternProperties, func(o patternProperty) bool { return o.pattern.text == p.pattern.text })
	}
	for _, p := range r.patternProperties {
		if i := find(w, p); i >= 0 {
			problems = problems.Add(c.accepts(p.schema, w.patternProperties[i].schema))
			continue
		}
		differs := func(o patternProperty) bool { return !c.passes(p.schema, o.schema) }
		if !c.passes(p.schema, w.additional) || slices.ContainsFunc(w.patternProperties, differs) {
			problems = problems.Add(c.problem("PATTERN_PROPERTY_ADDED", p.schema.at, "the writer allows other values under such names"))
		}
	}
	for _, p := range w.patternProperties {
		if find(r, p) < 0 && !c.passes(r.additional, p.schema) {
			problems = problems.Add(c.problem("PATTERN_PROPERTY_REMOVED", p.schema.at, "the reader does not allow these properties"))
		}
	}
	return problems.Add(c.narrowed("PROPERTY_NAMES", r.propertyNames, w.propertyNames))
}

// presence compares which properties an object must have, and how many.
func (c *comparison) presence(r, w *node) compat.Problems {
	problems := c.span("PROPERTIES", r, r.propertyCount, w.propertyCount)
	promised := map[[2]string]bool{}
	schemas := map[string]*node{}
	for _, d := range append([]dependency{{required: w.required}}, w.dependencies...) {
		c.Budget.Spend(4 + 4*len(d.required))
		for _, name := range d.required {
			promised[[2]string{d.property, name}] = true
		}
		if d.schema != nil {
			schemas[d.property] = d.schema
		}
	}
	for _, name := range r.required {
		if c.Budget.Spend(2) && !promised[[2]string{"", name}] && (r.properties[name] == nil || !r.properties[name].hasDefault) {
			const detail = "the reader requires the property %.200s without a default, and the writer may leave it out"
			problems = problems.Add(c.problem("REQUIRED_ATTRIBUTE_ADDED", r.property(name), detail, name))
		}
	}
	for _, d := range r.dependencies {
		c.Budget.Spend(4 + 4*len(d.required))
		lacks := func(name string) bool {
			return !promised[[2]string{"", name}] && !promised[[2]string{d.property, name}]
		}
		if i := slices.IndexFunc(d.required, lacks); i >= 0 {
			const detail = "the reader requires %.200s beside %.200s, and the writer does not"
			problems = problems.Add(c.problem("DEPENDENCY_ARRAY_EXTENDED", r.at, detail, d.required[i], d.property))
		}
		problems = problems.Add(c.narrowed("DEPENDENCY_SCHEMA", d.schema, schemas[d.property]))
	}
	return problems
}
