// Package avro reads Avro schemas as Apache Avro's Java library does, prints them as Confluent's registry stores them, compares them,
// and checks, decodes and encodes their binary data with bounded work. A Schema is immutable.
package avro

import (
	"fmt"
	"strings"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

type kind uint8

const (
	kindNull kind = iota
	kindBoolean
	kindInt
	kindLong
	kindFloat
	kindDouble
	kindBytes
	kindString
	kindArray
	kindMap
	kindUnion
	kindRecord
	kindEnum
	kindFixed
)

func (k kind) String() string {
	return [...]string{
		"null", "boolean", "int", "long", "float", "double", "bytes", "string", "array", "map", "union", "record", "enum", "fixed",
	}[k]
}

func primitive(name string) (kind, bool) {
	for k := kindNull; k <= kindString; k++ {
		if k.String() == name {
			return k, true
		}
	}
	return 0, false
}

// node is a type. A named type has one node, so a recursive schema is a cyclic graph.
type node struct {
	kind kind
	// empty says that a value takes no bytes. Checking skips such values, of which a few bytes could otherwise stand for billions.
	empty    bool
	element  *node   // of an array or map
	branches []*node // of a union
	fields   []field
	// stored holds the fields that are not empty.
	stored  []*field
	symbols []string
	size    int // of a fixed
	// index gives the position of a field or symbol by its name.
	index map[string]int

	name     string // the full name
	aliases  []string
	document int             // the number of the text that defines a named type
	json     *jsontree.Value // the definition, for documentation and properties
	// scale is a decimal's number of digits after the point. It counts only if precision is above 0.
	precision, scale int
}

type field struct {
	name         string
	typ          *node
	aliases      []string
	defaultValue *jsontree.Value
	order        string
	json         *jsontree.Value
}

func (n *node) isNamed() bool { return n.kind >= kindRecord }

// label is the name by which a union knows the type.
func (n *node) label() string {
	if n.isNamed() {
		return n.name
	}
	return n.kind.String()
}

func splitName(full string) (namespace, simple string) {
	dot := strings.LastIndexByte(full, '.')
	return full[:max(dot, 0)], full[dot+1:]
}

func qualify(name, namespace string) string {
	if strings.Contains(name, ".") || namespace == "" {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

// Schema is a parsed Avro schema.
type Schema struct {
	root *node
	// defined lists the named types that the schema's own text defines.
	defined          []*node
	document         int
	text, normalized string
}

// Parse reads a schema that may use the named types of references. Each reference must come after those that it uses itself.
func Parse(text string, references []string) (*Schema, error) {
	p := parser{named: map[string]*node{}}
	for _, reference := range references {
		if _, err := p.parseDocument(reference); err != nil {
			return nil, fmt.Errorf("in a referenced schema: %w", err)
		}
	}
	root, err := p.parseDocument(text)
	if err != nil {
		return nil, err
	}
	s := &Schema{root: root, defined: p.defined, document: p.document}
	isOwn := func(n *node) bool { return n.document == s.document }
	s.text, err = printSchema(root, false, isOwn)
	if err != nil {
		return nil, err
	}
	s.normalized, err = printSchema(root, true, isOwn)
	return s, err
}

// Text returns the schema as Confluent stores it.
func (s *Schema) Text() string { return s.text }

// Normalized returns the text with full names and sorted properties.
func (s *Schema) Normalized() string { return s.normalized }

// Resolved returns the text with the referenced types written out, or Text if that would pass a limit.
func (s *Schema) Resolved() string {
	text, err := printSchema(s.root, false, func(*node) bool { return true })
	if err != nil {
		return s.text
	}
	return text
}

// RecordName returns the full name of the record in a payload, or "" if it holds another type. A union's payload starts with its branch.
func (s *Schema) RecordName(payload []byte) string {
	n := s.root
	if n.kind == kindUnion {
		r := reader{data: payload}
		branch, err := r.choice(len(n.branches), "branch")
		if err != nil {
			return ""
		}
		n = n.branches[branch]
	}
	if n.kind != kindRecord {
		return ""
	}
	return n.name
}

// CheckNew reports the faults that Parse lets pass because registries hold schemas that have them: bad defaults and namespaces.
func (s *Schema) CheckNew() error {
	e := encoder{budget: limit.ForBytes(len(s.text))}
	for _, n := range s.defined {
		namespace, _ := splitName(n.name)
		for part := range strings.SplitSeq(namespace, ".") {
			if namespace != "" && !isName(part) {
				return fmt.Errorf("%q is not a valid namespace", namespace)
			}
		}
		for _, f := range n.fields {
			if f.defaultValue == nil {
				continue
			}
			e.out = e.out[:0]
			if err := e.defaultOf(&f, 0); err != nil {
				return fmt.Errorf("the default of field %s.%s is invalid: %w", n.name, f.name, err)
			}
		}
	}
	return nil
}
