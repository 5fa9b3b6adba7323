package avro

import (
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/schema/internal/compat"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// Incompatibilities returns why reader cannot read all that writer can write, by the specification's rules of schema resolution.
func Incompatibilities(reader, writer *Schema) []string {
	c := comparison{compat.NewRun[*node]()}
	return c.Messages(c.types(reader.root, writer.root))
}

type comparison struct{ *compat.Run[*node] }

func (c comparison) types(reader, writer *node) compat.Problems {
	return c.Pair(reader, writer, func() (problems compat.Problems) {
		switch {
		case writer.kind == kindUnion:
			for _, branch := range writer.branches {
				problems = problems.Add(c.types(reader, branch))
			}
			return problems
		case reader.kind == kindUnion:
			return c.anyBranch(reader, writer)
		case !kindReads(reader.kind, writer.kind):
			return compat.One("TYPE_MISMATCH", "", "the reader's %s cannot read the writer's %s", reader.label(), writer.label())
		case reader.element != nil:
			return c.types(reader.element, writer.element)
		case reader.isNamed():
			return c.named(reader, writer)
		}
		return nil
	})
}

func kindReads(reader, writer kind) bool {
	widens := writer >= kindInt && reader > writer && reader <= kindDouble
	isText := func(k kind) bool { return k == kindBytes || k == kindString }
	return reader == writer || widens || isText(reader) && isText(writer)
}

func (c comparison) namesMatch(reader, writer *node) bool {
	c.Budget.Spend(len(reader.aliases) + len(reader.name)/32)
	_, readerName := splitName(reader.name)
	_, writerName := splitName(writer.name)
	return readerName == writerName || slices.Contains(reader.aliases, writer.name)
}

func (c comparison) anyBranch(union, writer *node) compat.Problems {
	if i, ok := union.index[writer.label()]; ok && len(c.types(union.branches[i], writer)) == 0 {
		return nil
	}
	var nearest compat.Problems
	for _, branch := range union.branches {
		if !c.Budget.Spend(1) {
			return nil
		}
		if !kindReads(branch.kind, writer.kind) || branch.isNamed() && !c.namesMatch(branch, writer) {
			continue
		}
		nearest = c.types(branch, writer)
		if len(nearest) == 0 {
			return nil
		}
	}
	return compat.One("MISSING_UNION_BRANCH", "", "no branch of the reader's union reads the writer's %s", writer.label()).Add(nearest)
}

func (c comparison) named(reader, writer *node) (problems compat.Problems) {
	if !c.namesMatch(reader, writer) {
		const detail = "the reader's %s is named %s by the writer, and has no such alias"
		problems = compat.One("NAME_MISMATCH", "", detail, reader.name, writer.name)
	}
	if !c.Budget.Spend(4*len(reader.fields) + 4*len(writer.symbols)) {
		return nil
	}
	if reader.size != writer.size {
		const detail = "%s has %d bytes for the reader and %d for the writer"
		return problems.Add(compat.One("FIXED_SIZE_MISMATCH", "", detail, reader.name, reader.size, writer.size))
	}
	missing := slices.DeleteFunc(slices.Clone(writer.symbols), func(symbol string) bool { _, ok := reader.index[symbol]; return ok })
	if _, hasDefault := reader.json.StringAt("default"); len(missing) > 0 && !hasDefault {
		list := limit.Short(strings.Join(missing[:min(len(missing), 50)], ", "))
		return problems.Add(compat.One("MISSING_ENUM_SYMBOLS", "", "the reader's enum %s has no default, and lacks %s", reader.name, list))
	}
	for i := range reader.fields {
		f := &reader.fields[i]
		for _, problem := range c.field(f, writer) {
			if problem.Where == "" {
				problem.Where = reader.name + "." + f.name
			}
			problems = problems.Add(compat.Problems{problem})
			c.Budget.Spend(10)
		}
	}
	return problems
}

func (c comparison) field(f *field, writer *node) compat.Problems {
	c.Budget.Spend(len(f.aliases))
	var match *field
	for _, name := range append([]string{f.name}, f.aliases...) {
		i, ok := writer.index[name]
		if !ok {
			continue
		}
		if match != nil && match != &writer.fields[i] {
			return compat.One("AMBIGUOUS_ALIAS", "", "the field matches both %s and %s of the writer", match.name, name)
		}
		match = &writer.fields[i]
	}
	switch {
	case match != nil:
		return c.types(f.typ, match.typ)
	case f.defaultValue == nil:
		return compat.One("READER_FIELD_MISSING_DEFAULT_VALUE", "", "the writer lacks the field %s, and the reader has no default", f.name)
	}
	return nil
}
