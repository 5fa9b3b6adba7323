package protobuf

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/klamm-mq/klamm/internal/schema/internal/compat"
)

// Incompatibilities returns why reader cannot read all that writer can write. The rules and their names are Confluent's.
func Incompatibilities(reader, writer *Schema) []string {
	c := comparison{compat.NewRun[protoreflect.MessageDescriptor]()}
	var problems compat.Problems
	if r, w := reader.file.Package(), writer.file.Package(); r != w {
		problems = compat.One("PACKAGE_CHANGED", "", "the package is %q for the reader and %q for the writer", r, w)
	}
	return c.Messages(problems.Add(c.messages(reader.messages(), writer.messages())))
}

type comparison struct {
	*compat.Run[protoreflect.MessageDescriptor]
}

func (c comparison) messages(reader, writer protoreflect.MessageDescriptors) (problems compat.Problems) {
	for i := range writer.Len() {
		switch w, r := writer.Get(i), reader.ByName(writer.Get(i).Name()); {
		case w.IsMapEntry():
		case r == nil:
			problems = problems.Add(compat.One("MESSAGE_REMOVED", string(w.FullName()), "the reader lacks this message of the writer"))
		default:
			problems = problems.Add(c.message(r, w))
		}
	}
	return problems
}

func (c comparison) message(reader, writer protoreflect.MessageDescriptor) compat.Problems {
	return c.Pair(reader, writer, func() (problems compat.Problems) {
		if !c.Budget.Spend(10 * (reader.Fields().Len() + writer.Fields().Len())) {
			return nil
		}
		for i := range reader.Fields().Len() {
			r := reader.Fields().Get(i)
			w := writer.Fields().ByNumber(r.Number())
			if w != nil {
				problems = problems.Add(c.field(r, w, string(r.FullName())))
			}
			if isRequired(r) && (w == nil || !isRequired(w)) {
				const detail = "the reader requires field %d, which the writer may leave out"
				problems = problems.Add(compat.One("REQUIRED_FIELD_ADDED", string(r.FullName()), detail, r.Number()))
			}
		}
		for i := range writer.Fields().Len() {
			if w := writer.Fields().Get(i); isRequired(w) && reader.Fields().ByNumber(w.Number()) == nil {
				const detail = "the reader lacks field %d, which the writer requires"
				problems = problems.Add(compat.One("REQUIRED_FIELD_REMOVED", string(w.FullName()), detail, w.Number()))
			}
		}
		for i := range reader.Oneofs().Len() {
			problems = problems.Add(newlyExclusive(reader.Oneofs().Get(i), writer))
		}
		for i := range writer.Oneofs().Len() {
			problems = problems.Add(removedMembers(writer.Oneofs().Get(i), reader))
		}
		return problems.Add(c.messages(reader.Messages(), writer.Messages()))
	})
}

func isRequired(f protoreflect.FieldDescriptor) bool { return f.Cardinality() == protoreflect.Required }

// newlyExclusive finds fields that the writer may set together, and of which the reader's oneof would keep only one.
func newlyExclusive(oneof protoreflect.OneofDescriptor, writer protoreflect.MessageDescriptor) compat.Problems {
	var loose []string
	oneofs := map[protoreflect.OneofDescriptor]bool{}
	for i := range oneof.Fields().Len() {
		switch w := writer.Fields().ByNumber(oneof.Fields().Get(i).Number()); {
		case w == nil:
		case w.ContainingOneof() == nil || w.ContainingOneof().IsSynthetic():
			loose = append(loose, string(w.Name()))
		default:
			oneofs[w.ContainingOneof()] = true
		}
	}
	where := string(oneof.FullName())
	switch {
	case len(loose) > 1:
		return compat.One("MULTIPLE_FIELDS_MOVED_TO_ONEOF", where, "the writer may set both %s and %s", loose[0], loose[1])
	case len(loose)+len(oneofs) > 1:
		const detail = "the writer may set %s together with another field of this oneof"
		return compat.One("FIELD_MOVED_TO_EXISTING_ONEOF", where, detail, cmp.Or(strings.Join(loose, ""), "one"))
	}
	return nil
}

// removedMembers finds the members of the writer's oneof that the reader would take for none. A oneof may go as a whole.
func removedMembers(oneof protoreflect.OneofDescriptor, reader protoreflect.MessageDescriptor) (problems compat.Problems) {
	survives := reader.Oneofs().ByName(oneof.Name()) != nil && !oneof.IsSynthetic()
	for i := range oneof.Fields().Len() {
		if w := oneof.Fields().Get(i); reader.Fields().ByNumber(w.Number()) != nil {
			survives = true
		} else {
			const detail = "the reader lacks field %d of the oneof %s"
			problems = problems.Add(compat.One("ONEOF_FIELD_REMOVED", string(w.FullName()), detail, w.Number(), oneof.Name()))
		}
	}
	if !survives {
		return nil
	}
	return problems
}

func (c comparison) field(reader, writer protoreflect.FieldDescriptor, where string) compat.Problems {
	changed := func(rule string) compat.Problems {
		return compat.One(rule, where, "the field is %s for the reader and %s for the writer", describe(reader), describe(writer))
	}
	isMessage := reader.Message() != nil
	switch {
	case reader.IsMap() != writer.IsMap(), isMessage != (writer.Message() != nil), isMessage && reader.Kind() != writer.Kind():
		return changed("FIELD_KIND_CHANGED")
	case reader.IsMap():
		return c.field(reader.MapKey(), writer.MapKey(), where).Add(c.field(reader.MapValue(), writer.MapValue(), where))
	case isMessage && localName(reader.Message()) != localName(writer.Message()):
		return changed("FIELD_NAMED_TYPE_CHANGED")
	case isMessage:
		return c.message(reader.Message(), writer.Message())
	case encoding(reader.Kind()) != encoding(writer.Kind()):
		return changed("FIELD_SCALAR_KIND_CHANGED")
	case encoding(reader.Kind()) == protoreflect.BytesKind:
		return nil
	}
	// A reader of one number does not understand a packed list. The other direction reads, and Confluent refuses it between labels.
	hasLabel := func(f protoreflect.FieldDescriptor) bool {
		return f.IsList() || isRequired(f) || f.HasOptionalKeyword()
	}
	if writer.IsList() && !reader.IsList() || hasLabel(reader) && hasLabel(writer) && reader.Cardinality() != writer.Cardinality() {
		return changed("FIELD_NUMERIC_LABEL_CHANGED")
	}
	return nil
}

func localName(m protoreflect.MessageDescriptor) string {
	return strings.TrimPrefix(string(m.FullName()), string(m.ParentFile().Package())+".")
}

// encoding returns one kind for all that read each other's values.
func encoding(kind protoreflect.Kind) protoreflect.Kind {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind:
		return protoreflect.BytesKind
	default:
		return kind
	}
}

func describe(f protoreflect.FieldDescriptor) string {
	name := f.Kind().String()
	switch {
	case f.IsMap():
		return "a map"
	case f.Message() != nil:
		name += " " + string(f.Message().FullName())
	}
	if f.Cardinality() != protoreflect.Optional {
		return f.Cardinality().String() + " " + name
	}
	return name
}
