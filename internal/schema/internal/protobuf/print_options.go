package protobuf

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// options returns each option as "name = value". Before linking they are as written, and afterwards in the order of their numbers.
func (p *printer) options(options proto.Message) (list []string) {
	if !options.ProtoReflect().IsValid() {
		return nil
	}
	if p.types == nil {
		for _, option := range options.(interface {
			GetUninterpretedOption() []*descriptorpb.UninterpretedOption
		}).GetUninterpretedOption() {
			list = append(list, optionName(option)+" = "+optionValue(option))
		}
		return list
	}
	// Custom options are unknown fields until they are read with their definitions. Those that have none are left out.
	known := options.ProtoReflect().New().Interface()
	raw, err := proto.MarshalOptions{AllowPartial: true}.Marshal(options)
	withTypes := proto.UnmarshalOptions{Resolver: p.types, AllowPartial: true, RecursionLimit: maxNesting}
	if err != nil || withTypes.Unmarshal(raw, known) != nil {
		known = options
	}
	return members(known.ProtoReflect(), "(%s)", " = ")
}

func optionName(option *descriptorpb.UninterpretedOption) string {
	var parts []string
	for _, part := range option.Name {
		if part.GetIsExtension() {
			parts = append(parts, "("+part.GetNamePart()+")")
		} else {
			parts = append(parts, part.GetNamePart())
		}
	}
	return strings.Join(parts, ".")
}

func optionValue(option *descriptorpb.UninterpretedOption) string {
	switch {
	case option.IdentifierValue != nil:
		return option.GetIdentifierValue()
	case option.PositiveIntValue != nil:
		return strconv.FormatUint(option.GetPositiveIntValue(), 10)
	case option.NegativeIntValue != nil:
		return strconv.FormatInt(option.GetNegativeIntValue(), 10)
	case option.DoubleValue != nil:
		return formatFloat(option.GetDoubleValue(), 64)
	case option.AggregateValue != nil:
		return "{ " + option.GetAggregateValue() + " }"
	}
	return quote(string(option.StringValue))
}

func formatFloat(f float64, bits int) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	}
	return strconv.FormatFloat(f, 'g', -1, bits)
}

// members returns the fields that are set in m. A list or map gives one member for each entry. The library's text format is no
// alternative, since it varies its spacing on purpose.
func members(m protoreflect.Message, extensionForm, separator string) (list []string) {
	var fields []protoreflect.FieldDescriptor
	m.Range(func(f protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		fields = append(fields, f)
		return true
	})
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	size := 0
	for _, f := range fields {
		name := f.TextName()
		if f.IsExtension() {
			name = fmt.Sprintf(extensionForm, f.FullName())
		}
		for _, value := range values(f, m.Get(f)) {
			size += len(name) + len(value)
			if size > 2*limit.TextBytes {
				return list
			}
			list = append(list, name+separator+value)
		}
	}
	return list
}

func values(f protoreflect.FieldDescriptor, v protoreflect.Value) (list []string) {
	switch {
	case f.IsMap():
		v.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
			list = append(list, "{ key: "+literal(f.MapKey(), key.Value())+", value: "+literal(f.MapValue(), value)+" }")
			return true
		})
		slices.Sort(list)
	case f.IsList():
		for i, size := 0, 0; i < v.List().Len() && size <= limit.TextBytes; i++ {
			list = append(list, literal(f, v.List().Get(i)))
			size += len(list[i])
		}
	default:
		list = append(list, literal(f, v))
	}
	return list
}

func literal(f protoreflect.FieldDescriptor, v protoreflect.Value) string {
	switch f.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return "{ " + strings.Join(members(v.Message(), "[%s]", ": "), ", ") + " }"
	case protoreflect.StringKind:
		return quote(v.String())
	case protoreflect.BytesKind:
		return quote(string(v.Bytes()))
	case protoreflect.FloatKind:
		return formatFloat(v.Float(), 32)
	case protoreflect.DoubleKind:
		return formatFloat(v.Float(), 64)
	case protoreflect.EnumKind:
		if value := f.Enum().Values().ByNumber(v.Enum()); value != nil {
			return string(value.Name())
		}
	}
	return v.String()
}

// pseudoOptions returns what a linked field holds apart from its options, though it is written as one.
func pseudoOptions(f *fieldProto) (list []string) {
	if f.DefaultValue != nil {
		value := f.GetDefaultValue()
		switch f.GetType() {
		case descriptorpb.FieldDescriptorProto_TYPE_STRING:
			value = quote(value)
		case descriptorpb.FieldDescriptorProto_TYPE_BYTES:
			value = `"` + value + `"` // A descriptor holds it escaped.
		}
		list = append(list, "default = "+value)
	}
	if f.JsonName != nil && f.GetJsonName() != jsonName(f.GetName()) && f.Extendee == nil {
		list = append(list, "json_name = "+quote(f.GetJsonName()))
	}
	return list
}

// jsonName returns the name that a field has in JSON by default.
func jsonName(name string) string {
	parts := strings.Split(name, "_")
	for i, part := range parts {
		if i > 0 && part != "" {
			parts[i] = strings.ToUpper(part[:1]) + part[1:]
		}
	}
	return strings.Join(parts, "")
}

func brackets(options []string) string {
	switch len(options) {
	case 0:
		return ""
	case 1:
		return " [" + options[0] + "]"
	}
	return " [\n  " + strings.Join(options, ",\n  ") + "\n]"
}

// quote returns a string literal. Bytes that are not printable text are written in octal.
func quote(text string) string {
	out := []byte{'"'}
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch at := strings.IndexRune("\"\\\n\r\t", r); {
		case at >= 0:
			out = append(out, '\\', `"\nrt`[at])
		case unicode.IsPrint(r) && r != utf8.RuneError:
			out = append(out, text[:size]...)
		default:
			for _, b := range []byte(text[:size]) {
				out = fmt.Appendf(out, `\%03o`, b)
			}
		}
		text = text[size:]
	}
	return string(append(out, '"'))
}
