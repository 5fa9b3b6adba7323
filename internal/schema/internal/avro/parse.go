package avro

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// maxDecimalDigits bounds the decimals that are shown as numbers. Larger ones stay bytes.
const maxDecimalDigits = 1000

// parser reads a text in two passes, first the names and then the types, since a name may be used before its definition.
type parser struct {
	named    map[string]*node
	document int
	defined  []*node
	declared map[*jsontree.Value]*node
	// repeated pairs the types that an earlier text has defined too with that definition.
	repeated [][2]*node
}

func (p *parser) parseDocument(text string) (*node, error) {
	tree, err := jsontree.Parse(withoutComments([]byte(text)))
	if err != nil {
		return nil, err
	}
	p.document++
	p.defined, p.repeated, p.declared = nil, nil, map[*jsontree.Value]*node{}
	if err := p.declare(tree, ""); err != nil {
		return nil, err
	}
	root, err := p.parseType(tree, "")
	if err != nil {
		return nil, err
	}
	for _, pair := range p.repeated {
		if !sameDefinition(pair[0], pair[1]) {
			return nil, fmt.Errorf("%s is defined differently in a referenced schema", pair[0].name)
		}
	}
	visited := map[*node]bool{}
	for _, n := range p.defined {
		p.findEmpty(n, visited)
	}
	return root, nil
}

// withoutComments blanks the // and /* */ comments that Java's parser allows.
func withoutComments(text []byte) []byte {
	for i := 0; i < len(text); i++ {
		length := 0
		switch rest := text[i:]; {
		case rest[0] == '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case bytes.HasPrefix(rest, []byte("//")):
			line, _, _ := bytes.Cut(rest, []byte("\n"))
			length = len(line)
		case bytes.HasPrefix(rest, []byte("/*")):
			comment, _, closed := bytes.Cut(rest[2:], []byte("*/"))
			if !closed {
				return text
			}
			length = len(comment) + 4
		}
		for j := range length {
			text[i+j] = ' '
		}
	}
	return text
}

// declare makes a node for each named type that v defines.
func (p *parser) declare(v *jsontree.Value, namespace string) error {
	var inner []*jsontree.Value
	typeName, _ := v.StringAt("type")
	switch {
	case v.Is(jsontree.Array):
		inner = v.Items
	case typeName == "array":
		inner = append(inner, v.Get("items"))
	case typeName == "map":
		inner = append(inner, v.Get("values"))
	case typeName == "enum":
		return p.declareNamed(v, kindEnum, namespace)
	case typeName == "fixed":
		return p.declareNamed(v, kindFixed, namespace)
	case typeName == "record" || typeName == "error":
		if err := p.declareNamed(v, kindRecord, namespace); err != nil {
			return err
		}
		namespace, _ = splitName(p.declared[v].name)
		if fields := v.Get("fields"); fields.Is(jsontree.Array) {
			for _, f := range fields.Items {
				inner = append(inner, f.Get("type"))
			}
		}
	}
	for _, item := range inner {
		if err := p.declare(item, namespace); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) declareNamed(v *jsontree.Value, k kind, namespace string) error {
	name, ok := v.StringAt("name")
	if !ok {
		return fmt.Errorf("a type has no name: %s", v.Short())
	}
	if own, ok := v.StringAt("namespace"); ok {
		namespace = own
	}
	n := &node{kind: k, name: qualify(name, namespace), json: v, document: p.document, index: map[string]int{}}
	if len(n.name) > limit.NameBytes {
		return limit.Exceeded("the name %s has more than %d bytes", limit.Short(n.name), limit.NameBytes)
	}
	namespace, simple := splitName(n.name)
	if _, isPrimitive := primitive(n.name); isPrimitive || !isName(simple) || strings.HasPrefix(n.name, ".") {
		return fmt.Errorf("%q is not a valid name for a type", n.name)
	}
	aliases, err := parseAliases(v, n.name)
	if err != nil {
		return err
	}
	if len(aliases)*len(namespace) > 16*limit.NameBytes {
		return limit.Exceeded("%s has too many aliases", n.name)
	}
	for _, alias := range aliases {
		n.aliases = append(n.aliases, qualify(alias, namespace))
	}
	if earlier := p.named[n.name]; earlier != nil {
		if earlier.document == p.document {
			return fmt.Errorf("%s is defined twice", n.name)
		}
		p.repeated = append(p.repeated, [2]*node{n, earlier})
	}
	p.named[n.name], p.declared[v], p.defined = n, n, append(p.defined, n)
	return nil
}

func isName(name string) bool {
	for i, r := range name {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || !unicode.IsDigit(r)) {
			return false
		}
	}
	return name != "" && len(name) <= limit.NameBytes
}

func parseAliases(v *jsontree.Value, owner string) ([]string, error) {
	list := v.Get("aliases")
	aliases, ok := list.Strings()
	if list != nil && !ok {
		return nil, fmt.Errorf("the aliases of %s are not a list of strings", owner)
	}
	return aliases, nil
}

func (p *parser) parseType(v *jsontree.Value, namespace string) (*node, error) {
	switch {
	case v == nil:
		return nil, errors.New("the type is missing")
	case v.Kind == jsontree.String:
		return p.lookUp(v.Text, namespace)
	case v.Kind == jsontree.Array:
		return p.parseUnion(v, namespace)
	}
	typeName, ok := v.StringAt("type")
	if !ok {
		return nil, fmt.Errorf(`a type is a name, a list, or an object whose "type" is a name, and not %s`, v.Short())
	}
	var err error
	n := p.declared[v]
	switch typeName {
	case "array":
		n = &node{kind: kindArray, json: v}
		n.element, err = p.parseType(v.Get("items"), namespace)
	case "map":
		n = &node{kind: kindMap, json: v}
		n.element, err = p.parseType(v.Get("values"), namespace)
	case "record", "error":
		err = p.parseFields(n)
	case "enum":
		err = parseSymbols(n)
	case "fixed":
		n.size, ok = naturalAt(v, "size")
		if !ok {
			err = fmt.Errorf("fixed %s has no valid size", n.name)
		}
		n.empty = n.size == 0
		parseDecimal(n)
	default:
		n, err = p.lookUp(typeName, namespace)
		if err == nil && !n.isNamed() {
			n.json = v
			parseDecimal(n)
		}
	}
	return n, err
}

func (p *parser) lookUp(name, namespace string) (*node, error) {
	if k, ok := primitive(name); ok {
		return &node{kind: k, empty: k == kindNull}, nil
	}
	if n := cmp.Or(p.named[qualify(name, namespace)], p.named[name]); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("the type %q is not defined, here or in a referenced schema", limit.Short(name))
}

func (p *parser) parseUnion(v *jsontree.Value, namespace string) (*node, error) {
	n := &node{kind: kindUnion, index: map[string]int{}}
	for i, item := range v.Items {
		branch, err := p.parseType(item, namespace)
		if err != nil {
			return nil, err
		}
		if branch.kind == kindUnion {
			return nil, errors.New("a union holds another union")
		}
		if _, taken := n.index[branch.label()]; taken {
			return nil, fmt.Errorf("a union holds %s twice", branch.label())
		}
		n.index[branch.label()], n.branches = i, append(n.branches, branch)
	}
	return n, nil
}

func (p *parser) parseFields(n *node) error {
	list := n.json.Get("fields")
	if !list.Is(jsontree.Array) {
		return fmt.Errorf("record %s has no list of fields", n.name)
	}
	namespace, _ := splitName(n.name)
	for i, v := range list.Items {
		f := field{json: v, defaultValue: v.Get("default")}
		f.name, _ = v.StringAt("name")
		if !isName(f.name) {
			return fmt.Errorf("%q is not a valid name for a field of %s", limit.Short(f.name), n.name)
		}
		if _, taken := n.index[f.name]; taken {
			return fmt.Errorf("record %s has the field %s twice", n.name, f.name)
		}
		order, _ := v.StringAt("order")
		f.order = cmp.Or(strings.ToLower(order), "ascending")
		if !slices.Contains([]string{"ascending", "descending", "ignore"}, f.order) {
			return fmt.Errorf("field %s: %q is not an order", f.name, limit.Short(order))
		}
		var err error
		f.aliases, err = parseAliases(v, f.name)
		if err != nil {
			return err
		}
		f.typ, err = p.parseType(v.Get("type"), namespace)
		if err != nil {
			return limit.InField(f.name, err)
		}
		n.index[f.name], n.fields = i, append(n.fields, f)
	}
	return nil
}

func parseSymbols(n *node) error {
	var ok bool
	n.symbols, ok = n.json.Get("symbols").Strings()
	if !ok {
		return fmt.Errorf("enum %s has no list of symbols", n.name)
	}
	for i, symbol := range n.symbols {
		if _, taken := n.index[symbol]; taken || !isName(symbol) {
			return fmt.Errorf("enum %s: the symbol %q is repeated or not a valid name", n.name, limit.Short(symbol))
		}
		n.index[symbol] = i
	}
	symbol, hasDefault := n.json.StringAt("default")
	if _, known := n.index[symbol]; hasDefault && !known {
		return fmt.Errorf("enum %s: the default %q is not one of its symbols", n.name, limit.Short(symbol))
	}
	return nil
}

// parseDecimal notes a valid decimal. The specification has an invalid logical type ignored.
func parseDecimal(n *node) {
	logical, _ := n.json.StringAt("logicalType")
	precision, _ := naturalAt(n.json, "precision")
	scale, _ := naturalAt(n.json, "scale")
	holdsBytes := n.kind == kindBytes || n.kind == kindFixed
	if logical == "decimal" && holdsBytes && scale <= precision && precision <= maxDecimalDigits {
		n.precision, n.scale = precision, scale
	}
}

func naturalAt(v *jsontree.Value, key string) (int, bool) {
	member := v.Get(key)
	if !member.Is(jsontree.Number) {
		return 0, false
	}
	n, err := strconv.ParseUint(member.Text, 10, 31)
	return int(n), err == nil
}

// findEmpty sets empty and stored of a record. One that holds itself counts as not empty, so that reading it meets the limit of depth.
func (p *parser) findEmpty(n *node, visited map[*node]bool) {
	if n.kind != kindRecord || n.document != p.document || visited[n] {
		return
	}
	visited[n] = true
	for i := range n.fields {
		f := &n.fields[i]
		p.findEmpty(f.typ, visited)
		if !f.typ.empty {
			n.stored = append(n.stored, f)
		}
	}
	n.empty = len(n.stored) == 0
}

func sameDefinition(a, b *node) bool {
	textA, errA := printSchema(a, true, func(n *node) bool { return n == a })
	textB, errB := printSchema(b, true, func(n *node) bool { return n == b })
	return errA == nil && errB == nil && textA == textB
}
