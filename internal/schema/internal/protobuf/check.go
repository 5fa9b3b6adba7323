package protobuf

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

var errMalformed = errors.New("the data is cut off or malformed")

// checker walks a message's bytes without building it.
type checker struct {
	schema *Schema
	budget *limit.Budget
	// decoding, unless nil, makes the budget pay for the memory and the JSON that the message will take, including what is in an Any.
	decoding *findings
}

// Check reports whether payload is message indexes and then exactly one such message. Fields that the schema lacks may be there, as a
// program passes them on from a newer one, but a known field must have its type.
func (s *Schema) Check(payload []byte, budget *limit.Budget) error {
	message, data, err := s.message(payload)
	if err != nil {
		return err
	}
	_, err = checker{schema: s, budget: budget}.message(message, data, 0, 1)
	return err
}

// message checks fields up to the end of data or, if group is not 0, up to that group's end. It returns what follows. For a group
// that the schema lacks, m is nil.
func (c checker) message(m protoreflect.MessageDescriptor, data []byte, group protowire.Number, depth int) ([]byte, error) {
	if depth > limit.Depth {
		return nil, limit.TooDeep()
	}
	if c.decoding != nil && m != nil {
		if err := c.payFor(m, data, depth); err != nil {
			return nil, err
		}
	}
	var required, singles map[protowire.Number]bool
	if m != nil && m.RequiredNumbers().Len() > 0 {
		required = map[protowire.Number]bool{}
	}
	for len(data) > 0 || group != 0 {
		number, wire, n := protowire.ConsumeTag(data)
		if n < 0 || number > protowire.MaxValidNumber {
			return nil, errMalformed
		}
		data = data[n:]
		if wire == protowire.EndGroupType && number == group {
			break
		}
		if !c.budget.Spend(2) {
			return nil, limit.TooMuchWork()
		}
		f := c.fieldOf(m, number)
		if c.decoding != nil {
			singles = c.decoding.noteField(f, singles)
		}
		var err error
		data, err = c.field(f, number, wire, data, depth)
		if err != nil {
			if f == nil {
				return nil, err
			}
			return nil, limit.InField(string(f.Name()), err)
		}
		if f != nil && isRequired(f) && required != nil {
			required[number] = true
		}
	}
	if required != nil && len(required) < m.RequiredNumbers().Len() {
		for i := 0; ; i++ {
			if number := m.RequiredNumbers().Get(i); !required[number] {
				return nil, fmt.Errorf("the required field %s is missing", m.Fields().ByNumber(number).Name())
			}
		}
	}
	return data, nil
}

func (c checker) fieldOf(m protoreflect.MessageDescriptor, number protowire.Number) protoreflect.FieldDescriptor {
	if m == nil {
		return nil
	}
	if f := m.Fields().ByNumber(number); f != nil || !m.ExtensionRanges().Has(number) {
		return f
	}
	if extension, err := c.schema.types.FindExtensionByNumber(m.FullName(), number); err == nil {
		return extension.TypeDescriptor()
	}
	return nil
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch encoding(kind) {
	case protoreflect.Fixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	default:
		return protowire.VarintType
	}
}

// field checks one value, and returns what follows it. For a field that the schema lacks, f is nil.
func (c checker) field(
	f protoreflect.FieldDescriptor, number protowire.Number, wire protowire.Type, data []byte, depth int,
) ([]byte, error) {
	want, packed := wire, false
	var message protoreflect.MessageDescriptor
	if f != nil {
		want, message = wireType(f.Kind()), f.Message()
		packed = wire == protowire.BytesType && f.IsList() && want != wire && message == nil
	}
	if wire != want && !packed {
		return nil, fmt.Errorf("wire type %d cannot hold a %s", wire, f.Kind())
	}
	if wire == protowire.StartGroupType {
		return c.message(message, data, number, depth+1)
	}
	n := protowire.ConsumeFieldValue(number, wire, data)
	if n < 0 {
		return nil, errMalformed
	}
	if f == nil {
		return data[n:], nil
	}
	if c.decoding != nil && !c.budget.Spend(valueCost(f, n, packed)) {
		return nil, limit.TooMuchWork()
	}
	var err error
	switch content, _ := protowire.ConsumeBytes(data[:n]); {
	case packed:
		err = checkPacked(want, content)
	case message != nil:
		_, err = c.message(message, content, 0, depth+1)
	case f.Kind() == protoreflect.StringKind && f.Syntax() != protoreflect.Proto2 && !utf8.Valid(content):
		err = errors.New("a string is not UTF-8")
	}
	return data[n:], err
}

func checkPacked(wire protowire.Type, data []byte) error {
	for len(data) > 0 {
		n := protowire.ConsumeFieldValue(1, wire, data)
		if n < 0 {
			return errMalformed
		}
		data = data[n:]
	}
	return nil
}
