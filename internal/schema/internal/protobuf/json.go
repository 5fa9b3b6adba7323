package protobuf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// Decode returns a payload in Protobuf's JSON mapping, with the schema's own field names, and with fields that have their zero value.
// A first pass makes the budget pay for what the library will then build.
func (s *Schema) Decode(payload []byte, budget *limit.Budget) ([]byte, error) {
	descriptor, data, err := s.message(payload)
	if err != nil {
		return nil, err
	}
	granted := min(*budget, limit.DecodedBytes)
	left, found := granted, new(findings)
	_, err = checker{schema: s, budget: &left, decoding: found}.message(descriptor, data, 0, 1)
	budget.Spend(int(granted - left))
	if err != nil {
		return nil, err
	}
	if found.hasAny && found.hasPieces {
		return nil, errors.New("the data has an Any, and a message that comes in several pieces")
	}
	message := dynamicpb.NewMessage(descriptor)
	if err := (proto.UnmarshalOptions{Resolver: s.types}).Unmarshal(data, message); err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true, Resolver: s.types}.Marshal(message)
	if err != nil {
		return nil, err
	}
	// The library varies its spacing on purpose.
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

// findings is what the first pass has met. The library merges the pieces of a message that is given more than once, so an Any could get
// its type from one piece and its content from another, and nothing would have paid for that content.
type findings struct{ hasAny, hasPieces bool }

// noteField takes and returns the fields of the current message that hold a single message, and have been met.
func (n *findings) noteField(f protoreflect.FieldDescriptor, singles map[protowire.Number]bool) map[protowire.Number]bool {
	if f == nil || f.Message() == nil || f.Cardinality() == protoreflect.Repeated {
		return singles
	}
	if singles == nil {
		singles = map[protowire.Number]bool{}
	}
	n.hasPieces = n.hasPieces || singles[f.Number()]
	singles[f.Number()] = true
	return singles
}

// Encode appends the message indexes and the binary form of a message in JSON. An empty name stands for the schema's first message.
func (s *Schema) Encode(dst, text []byte, name string) ([]byte, error) {
	dst, descriptor, err := s.appendIndexes(dst, name)
	if err != nil {
		return nil, err
	}
	message := dynamicpb.NewMessage(descriptor)
	if err := (protojson.UnmarshalOptions{Resolver: s.types, RecursionLimit: limit.Depth}).Unmarshal(text, message); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, message)
}

// payFor spends what a message takes before any of its fields is set, since JSON names those too.
func (c checker) payFor(m protoreflect.MessageDescriptor, data []byte, depth int) error {
	cost := 64
	for i := range m.Fields().Len() {
		f := m.Fields().Get(i)
		cost += len(f.Name()) + valueCost(f, 0, false)
		// The library knows its own types by name, and would print such a default, or in an Any decode it, perhaps without end.
		if f.HasDefault() && m.FullName().Parent() == "google.protobuf" && wellKnownFile(m.ParentFile().Path()) == nil {
			return fmt.Errorf("the schema's own %s has a default, which the real one lacks", limit.Short(string(m.FullName())))
		}
	}
	if !c.budget.Spend(cost) {
		return limit.TooMuchWork()
	}
	if m.FullName() != "google.protobuf.Any" {
		return nil
	}
	c.decoding.hasAny = true
	var parts [3][]byte
	for len(data) > 0 {
		number, wire, n := protowire.ConsumeTag(data)
		if n < 0 || wire != protowire.BytesType || number > 2 {
			return errMalformed
		}
		data = data[n:]
		parts[number], n = protowire.ConsumeBytes(data)
		if n < 0 {
			return errMalformed
		}
		data = data[n:]
	}
	packed, err := c.schema.types.FindMessageByURL(string(parts[1]))
	if err == nil {
		_, err = c.message(packed.Descriptor(), parts[2], 0, depth+1)
		return err
	}
	return nil // The JSON mapping reports the type that it cannot find.
}

// valueCost estimates the bytes of JSON for a field that takes size bytes. The content of a message pays for itself.
func valueCost(f protoreflect.FieldDescriptor, size int, packed bool) int {
	each := 8
	if f.Enum() != nil {
		each = maxTokenBytes / 4
	}
	switch {
	case packed:
		return each * size
	case f.IsExtension():
		return each + size + len(f.FullName())
	case f.Message() != nil:
		return each
	}
	return each + size
}
