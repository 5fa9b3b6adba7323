package avro

import (
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// printer writes a schema with its keys in the order that Java's Avro library has, since a schema's GUID is the hash of that text.
type printer struct {
	out        []byte
	normalized bool
	// inline says whether a named type is written out at its first use. Otherwise only its name is.
	inline  func(*node) bool
	written map[string]bool
	depth   int
	err     error
}

func printSchema(root *node, normalized bool, inline func(*node) bool) (string, error) {
	p := printer{normalized: normalized, inline: inline, written: map[string]bool{}}
	p.node(root, "")
	if len(p.out) > limit.TextBytes {
		return "", limit.Exceeded("the schema has more than %d bytes when written out", limit.TextBytes)
	}
	return string(p.out), p.err
}

func (p *printer) open(bracket byte) {
	p.depth++
	if p.depth > limit.Depth {
		p.err = limit.TooDeep()
	}
	p.separate()
	p.out = append(p.out, bracket)
}

func (p *printer) close(bracket byte) {
	p.depth--
	p.out = append(p.out, bracket)
}

func (p *printer) separate() {
	if len(p.out) > 0 && strings.IndexByte("[{:", p.out[len(p.out)-1]) < 0 {
		p.out = append(p.out, ',')
	}
}

func (p *printer) text(text string) {
	p.separate()
	p.out = jsontree.AppendString(p.out, text)
}

func (p *printer) key(key string) {
	p.text(key)
	p.out = append(p.out, ':')
}

func (p *printer) member(key, text string) {
	p.key(key)
	p.text(text)
}

func (p *printer) list(key string, texts []string) {
	p.key(key)
	p.open('[')
	for _, text := range texts {
		p.text(text)
	}
	p.close(']')
}

// copyString writes a member of the definition v if it is a string.
func (p *printer) copyString(v *jsontree.Value, key string) {
	if text, ok := v.StringAt(key); ok {
		p.member(key, text)
	}
}

func (p *printer) values(members ...*jsontree.Value) {
	if p.normalized {
		members = jsontree.SortedByKey(members)
	}
	for _, member := range members {
		p.key(member.Key)
		p.out = member.Append(p.out, p.normalized)
	}
}

func (p *printer) aliases(aliases []string) {
	if p.normalized {
		aliases = slices.Compact(slices.Sorted(slices.Values(aliases)))
	}
	if len(aliases) > 0 {
		p.list("aliases", aliases)
	}
}

// properties returns the members of a type's definition that mean nothing to Avro's parser.
func properties(n *node) []*jsontree.Value {
	reserved := []string{"doc", "fields", "items", "name", "namespace", "size", "symbols", "values", "type", "aliases"}
	if n.kind == kindEnum {
		reserved = append(reserved, "default")
	}
	return membersBut(n.json, reserved...)
}

func membersBut(v *jsontree.Value, reserved ...string) []*jsontree.Value {
	if v == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.Items), func(member *jsontree.Value) bool { return slices.Contains(reserved, member.Key) })
}

// relative returns the shortest spelling of a full name inside a namespace.
func (p *printer) relative(full, namespace string) string {
	own, simple := splitName(full)
	_, looksPrimitive := primitive(simple)
	if own == namespace && !p.normalized && !looksPrimitive {
		return simple
	}
	return full
}

func (p *printer) node(n *node, namespace string) {
	if p.err != nil || len(p.out) > limit.TextBytes {
		return
	}
	switch {
	case n.isNamed() && (p.written[n.name] || !p.inline(n)):
		p.text(p.relative(n.name, namespace))
	case n.isNamed():
		p.named(n, namespace)
	case n.kind == kindUnion:
		p.open('[')
		for _, branch := range n.branches {
			p.node(branch, namespace)
		}
		p.close(']')
	case n.element == nil && len(properties(n)) == 0:
		p.text(n.kind.String())
	default:
		p.open('{')
		p.member("type", n.kind.String())
		switch n.kind {
		case kindArray:
			p.key("items")
		case kindMap:
			p.key("values")
		}
		if n.element != nil {
			p.node(n.element, namespace)
		}
		p.values(properties(n)...)
		p.close('}')
	}
}

func (p *printer) named(n *node, enclosing string) {
	p.written[n.name] = true
	namespace, simple := splitName(n.name)
	p.open('{')
	p.copyString(n.json, "type")
	p.member("name", simple)
	if namespace != enclosing {
		p.member("namespace", namespace)
	}
	p.copyString(n.json, "doc")
	switch n.kind {
	case kindRecord:
		p.key("fields")
		p.open('[')
		for i := range n.fields {
			p.field(&n.fields[i], namespace)
		}
		p.close(']')
	case kindEnum:
		p.list("symbols", n.symbols)
		p.copyString(n.json, "default")
	default:
		p.key("size")
		p.out = strconv.AppendInt(p.out, int64(n.size), 10)
	}
	p.values(properties(n)...)
	var aliases []string
	for _, alias := range n.aliases {
		if namespace != "" && !strings.Contains(alias, ".") {
			alias = "." + alias
		}
		aliases = append(aliases, p.relative(alias, namespace))
	}
	p.aliases(aliases)
	p.close('}')
}

func (p *printer) field(f *field, namespace string) {
	p.open('{')
	p.member("name", f.name)
	p.key("type")
	p.node(f.typ, namespace)
	p.copyString(f.json, "doc")
	if f.defaultValue != nil {
		p.values(f.defaultValue)
	}
	if f.order != "ascending" {
		p.member("order", f.order)
	}
	p.aliases(f.aliases)
	p.values(membersBut(f.json, "name", "type", "doc", "default", "order", "aliases")...)
	p.close('}')
}
