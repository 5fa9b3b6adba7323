// Package protobuf reads Protobuf schemas, as text or as base64 descriptors, prints them in the layout of Confluent's registry,
// compares them by its rules, and checks, decodes and encodes their messages with bounded work. Imports come from references and from
// built-in files only: nothing here opens a file. A Schema is immutable.
package protobuf

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// rootFile is the name that Confluent gives a schema's own file.
const rootFile = "default"

// Schema is a parsed Protobuf schema.
type Schema struct {
	file  protoreflect.FileDescriptor
	types *dynamicpb.Types

	text, resolved, normalized, serialized string
}

// Parse reads a schema. References maps import paths to their texts.
func Parse(text string, references map[string]string) (*Schema, error) {
	l := newLoader(references)
	loaded, err := l.load(rootFile, text)
	if err != nil {
		return nil, err
	}
	linked := loaded.linked.FileDescriptorProto()
	serialized, err := proto.MarshalOptions{Deterministic: true}.Marshal(linked)
	if err != nil {
		return nil, err
	}
	s := &Schema{
		file: loaded.file, types: dynamicpb.NewTypes(l.files), text: loaded.text,
		resolved:   printFile(linked, style{mapSyntax: true, types: l.types()}),
		normalized: printFile(linked, style{mapSyntax: true, sorted: true, types: l.types()}),
		serialized: base64.StdEncoding.EncodeToString(serialized),
	}
	if max(len(s.text), len(s.normalized)) > limit.TextBytes {
		return nil, limit.Exceeded("the schema has more than %d bytes when written out", limit.TextBytes)
	}
	return s, nil
}

// Text returns the schema as Confluent stores it: without comments, and with names as they were given.
func (s *Schema) Text() string { return s.text }

// Resolved returns a text with full names, which is the same for a .proto file and for its descriptor.
func (s *Schema) Resolved() string { return s.resolved }

// Normalized is like Resolved, with imports, fields and enum values in order. Messages keep theirs, which records rely on.
func (s *Schema) Normalized() string { return s.normalized }

// Serialized returns the file's descriptor in base64.
func (s *Schema) Serialized() string { return s.serialized }

// messages returns the top-level messages. A file that only passes on a public import stands for that one.
func (s *Schema) messages() protoreflect.MessageDescriptors {
	file := s.file
	for file.Messages().Len() == 0 && file.Imports().Len() == 1 && file.Imports().Get(0).IsPublic {
		file = file.Imports().Get(0).FileDescriptor
	}
	return file.Messages()
}

// indexBytes returns the length of the message indexes with which data starts: a count, and as many positions, each of a message within
// the one before. A lone 0 is short for the first message.
func indexBytes(data []byte) (int, error) {
	count, at := binary.Varint(data)
	if at <= 0 || count < 0 || count > limit.Depth {
		return 0, errors.New("the message indexes are not valid")
	}
	for range count {
		index, n := binary.Varint(data[at:])
		if n <= 0 || index < 0 {
			return 0, errors.New("the message indexes are not valid")
		}
		at += n
	}
	return at, nil
}

// AreIndexes reports whether data is message indexes and nothing else.
func AreIndexes(data []byte) bool {
	end, err := indexBytes(data)
	return err == nil && end == len(data)
}

// message returns the message type that the indexes at the start of payload name, and the bytes after them.
func (s *Schema) message(payload []byte) (protoreflect.MessageDescriptor, []byte, error) {
	end, err := indexBytes(payload)
	if err != nil {
		return nil, nil, err
	}
	count, n := binary.Varint(payload)
	indexes := payload[n:end]
	if count == 0 {
		indexes = payload[:end]
	}
	var message protoreflect.MessageDescriptor
	for choices := s.messages(); len(indexes) > 0; choices = message.Messages() {
		index, n := binary.Varint(indexes)
		if index >= int64(choices.Len()) || choices.Get(int(index)).IsMapEntry() {
			return nil, nil, fmt.Errorf("the schema has no message at index %d", index)
		}
		message, indexes = choices.Get(int(index)), indexes[n:]
	}
	return message, payload[end:], nil
}

// RecordName returns the full name of the message in a payload, or "" if its indexes name none.
func (s *Schema) RecordName(payload []byte) string {
	message, _, err := s.message(payload)
	if err != nil {
		return ""
	}
	return string(message.FullName())
}

// appendIndexes finds a message by its full name or its name within the package. An empty name stands for the first message.
func (s *Schema) appendIndexes(dst []byte, name string) ([]byte, protoreflect.MessageDescriptor, error) {
	choices := s.messages()
	if choices.Len() == 0 {
		return nil, nil, errors.New("the schema defines no message")
	}
	first := choices.Get(0)
	if name == "" {
		return append(dst, 0), first, nil
	}
	var message protoreflect.MessageDescriptor
	parts := strings.Split(strings.TrimPrefix(name, string(first.ParentFile().Package())+"."), ".")
	indexes := binary.AppendVarint(nil, int64(len(parts)))
	for _, part := range parts {
		message = choices.ByName(protoreflect.Name(part))
		if message == nil || message.IsMapEntry() {
			return nil, nil, fmt.Errorf("the schema defines no message %s", name)
		}
		indexes, choices = binary.AppendVarint(indexes, int64(message.Index())), message.Messages()
	}
	if message == first {
		indexes = []byte{0}
	}
	return append(dst, indexes...), message, nil
}
