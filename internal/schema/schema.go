// Package schema knows the three formats of a schema registry: Avro, Protobuf and JSON Schema. It parses and compares schemas, and
// checks, decodes and encodes records, framed as Confluent's serializers frame them. It stores nothing, and neither a schema nor a
// record can make it open a file or a connection. Every call takes bounded work. A Schema is immutable, and safe to share.
//
// A Cache keeps the schemas that a Finder has found. Its mutex guards its table only.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/schema/internal/avro"
	"github.com/klamm-mq/klamm/internal/schema/internal/jsonschema"
	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
	"github.com/klamm-mq/klamm/internal/schema/internal/protobuf"
)

// Format is a schema's language, spelled as in the REST API's schemaType.
type Format string

// The formats.
const (
	Avro     Format = "AVRO"
	Protobuf Format = "PROTOBUF"
	JSON     Format = "JSON"
)

// ParseFormat reads a schemaType in any letter case. None means Avro.
func ParseFormat(name string) (Format, error) {
	switch format := Format(strings.ToUpper(strings.TrimSpace(name))); format {
	case "":
		return Avro, nil
	case Avro, Protobuf, JSON:
		return format, nil
	}
	return "", fmt.Errorf("the schema type %q is none of AVRO, PROTOBUF and JSON", limit.Short(name))
}

const (
	// MaxBytes bounds the text of one schema.
	MaxBytes = limit.TextBytes
	// MaxReferences bounds the distinct schemas that one refers to, directly or not.
	MaxReferences = 256
	// MaxTotalBytes bounds the texts of a schema and all its references together.
	MaxTotalBytes = 4 << 20
)

// ErrTooLarge is wrapped by the errors that report a limit of size, depth or work.
var ErrTooLarge = limit.ErrTooLarge

// Source is a schema's text with the schemas that it refers to.
type Source struct {
	// Name is what the referring schema calls this one: an import path, the URI of a $ref, or an Avro type's full name.
	Name   string
	Format Format
	// Text may be a base64 descriptor if the format is Protobuf.
	Text string
	// References are the direct ones. Of several with the same name, anywhere in the tree, only the first is read.
	References []Source
}

// Schema is a parsed schema. Exactly one of its three formats is set.
type Schema struct {
	format   Format
	avro     *avro.Schema
	protobuf *protobuf.Schema
	json     *jsonschema.Schema
	common   interface {
		Text() string
		Normalized() string
		RecordName(payload []byte) string
		Check(payload []byte, budget *Budget) error
	}
	// bytes is the length of all texts that it was made of.
	bytes int
}

// Parse reads a schema. It lets pass the faults that CheckNew reports, so that what another registry has stored stays readable.
func Parse(source Source) (_ *Schema, err error) {
	defer containPanic(&err)
	format, err := ParseFormat(string(source.Format))
	if err != nil {
		return nil, err
	}
	all := flattened{format: format, seen: map[string]bool{}}
	if err := all.add(source); err != nil {
		return nil, err
	}
	text, references := all.sources[len(all.sources)-1].Text, all.sources[:len(all.sources)-1]
	s := &Schema{format: format, bytes: all.bytes}
	switch format {
	case Avro:
		var texts []string
		for _, reference := range references {
			texts = append(texts, reference.Text)
		}
		s.avro, err = avro.Parse(text, texts)
		s.common = s.avro
	case Protobuf:
		byPath := map[string]string{}
		for _, reference := range references {
			byPath[reference.Name] = reference.Text
		}
		s.protobuf, err = protobuf.Parse(text, byPath)
		s.common = s.protobuf
	case JSON:
		var named []jsonschema.Reference
		for _, reference := range references {
			named = append(named, jsonschema.Reference{Name: reference.Name, Text: reference.Text})
		}
		s.json, err = jsonschema.Parse(text, named)
		s.common = s.json
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// containPanic turns a panic into an error. Protobuf's libraries panic on some schemas that they take to be impossible, such as a
// google.protobuf.Timestamp with other fields, and their own drivers recover likewise. No shared state can be left half changed.
func containPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", errPanicked, cause)
	}
}

var errPanicked = errors.New("the schema cannot be processed")

// flattened lists a schema's references, each after those that it uses, and then the schema.
type flattened struct {
	format  Format
	sources []Source
	seen    map[string]bool
	bytes   int
}

func (f *flattened) add(source Source) error {
	f.bytes += len(source.Text)
	source.Text = strings.TrimPrefix(source.Text, "\uFEFF")
	switch {
	case len(source.Text) > MaxBytes:
		return limit.Exceeded("the schema has more than %d bytes", MaxBytes)
	case f.bytes > MaxTotalBytes:
		return limit.Exceeded("the schema and its references have more than %d bytes", MaxTotalBytes)
	case strings.TrimSpace(source.Text) == "":
		return errors.New("the schema is empty")
	}
	for _, reference := range source.References {
		if f.seen[reference.Name] {
			continue
		}
		f.seen[reference.Name] = true
		if len(f.seen) > MaxReferences {
			return limit.Exceeded("the schema has more than %d references", MaxReferences)
		}
		if format, _ := ParseFormat(string(reference.Format)); format != f.format {
			return fmt.Errorf("the reference %q is not of type %s", limit.Short(reference.Name), f.format)
		}
		if err := f.add(reference); err != nil {
			return err
		}
	}
	f.sources = append(f.sources, source)
	return nil
}

// CheckNew reports what is refused in a new schema only: an Avro default that does not fit its type, or an invalid namespace.
func (s *Schema) CheckNew() error {
	if s.format == Avro {
		return s.avro.CheckNew()
	}
	return nil
}

// Format returns the schema's language.
func (s *Schema) Format() Format { return s.format }

// Text returns the schema as Confluent stores it. Two schemas with the same references are the same if their texts are.
func (s *Schema) Text() string { return s.common.Text() }

// Normalized returns a text that also evens out order and qualified names.
func (s *Schema) Normalized() string { return s.common.Normalized() }

// Serialized returns a Protobuf schema's descriptor in base64, and the text of any other.
func (s *Schema) Serialized() string {
	if s.format == Protobuf {
		return s.protobuf.Serialized()
	}
	return s.Text()
}

// Resolved returns an Avro schema with its references written out, a Protobuf one with full names and map<K, V>, and the text of a
// JSON Schema.
func (s *Schema) Resolved() string {
	switch s.format {
	case Avro:
		return s.avro.Resolved()
	case Protobuf:
		return s.protobuf.Resolved()
	}
	return s.Text()
}

// Equivalent reports whether two schemas differ only in how they were given, such as a .proto file and its descriptor. Equivalent
// schemas have the same normalized text.
func (s *Schema) Equivalent(other *Schema) bool {
	if s.format == Protobuf && other.format == Protobuf {
		return s.protobuf.Resolved() == other.protobuf.Resolved()
	}
	return s.format == other.format && s.Text() == other.Text()
}

// Incompatibilities returns why reader cannot read all data of writer, or nil if it can. Each message names a rule and a field.
func Incompatibilities(reader, writer *Schema) []string {
	switch {
	case reader.format != writer.format:
		return []string{fmt.Sprintf("SCHEMA_TYPE_CHANGED: the reader is %s and the writer is %s", reader.format, writer.format)}
	case reader.format == Avro:
		return avro.Incompatibilities(reader.avro, writer.avro)
	case reader.format == Protobuf:
		return protobuf.Incompatibilities(reader.protobuf, writer.protobuf)
	}
	return jsonschema.Incompatibilities(reader.json, writer.json)
}

// Budget is the work that checking or decoding may still take. Records that are handled together share one.
type Budget = limit.Budget

// NewBudget returns the budget for payloads of so many bytes in all.
func NewBudget(bytes int) Budget { return limit.ForBytes(bytes) }

// RecordName returns the name that the record name strategies use for a payload, or "" if it has none.
func (s *Schema) RecordName(payload []byte) string { return s.common.RecordName(payload) }

// Check reports whether payload, as Split returns it, is one value of the schema up to its last byte.
func (s *Schema) Check(payload []byte, budget *Budget) error { return s.common.Check(payload, budget) }

// Decode returns a payload as JSON on one line. JSON is returned as it is, whether or not the schema allows it.
func (s *Schema) Decode(payload []byte, budget *Budget) (_ []byte, err error) {
	defer containPanic(&err)
	switch s.format {
	case Avro:
		return s.avro.Decode(payload, budget)
	case Protobuf:
		return s.protobuf.Decode(payload, budget)
	default:
		return appendCompact(nil, payload)
	}
}

// Encode appends the payload for a value in JSON. For Protobuf, message names the type, and "" stands for the schema's first.
func (s *Schema) Encode(dst, text []byte, message string) (_ []byte, err error) {
	defer containPanic(&err)
	switch {
	case s.format == Protobuf:
		return s.protobuf.Encode(dst, text, message)
	case message != "":
		return nil, errors.New("only a Protobuf schema has messages to choose from")
	case s.format == Avro:
		return s.avro.Encode(dst, text)
	}
	if err := s.json.Check(text, new(NewBudget(len(text)))); err != nil {
		return nil, err
	}
	return appendCompact(dst, text)
}

func appendCompact(dst, text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("not JSON: the text is not UTF-8")
	}
	// The library nests up to 10,000 deep, and callers put the result into JSON of their own.
	const fewBrackets = 5000
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > fewBrackets {
		if _, err := jsontree.Parse(text); err != nil {
			return nil, err
		}
	}
	buffer := bytes.NewBuffer(dst)
	if err := json.Compact(buffer, text); err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	return buffer.Bytes(), nil
}
