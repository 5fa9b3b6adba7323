package jsonschema

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

const (
	// rootURI is the base of a schema without an $id. It lets relative names resolve, and is never fetched.
	rootURI = "schema://registry/"
	// maxSubschemas bounds the memory of a schema, since a subschema takes two bytes of text and some hundreds when compiled.
	maxSubschemas = 100_000
)

// scope is what a subschema inherits from the document around it.
type scope struct {
	base  *url.URL
	draft int // 4, 6, 7, 2019 or 2020
}

// place is a subschema that is not compiled yet.
type place struct {
	json *jsontree.Value
	scope
	at *location
}

type compiler struct {
	// named holds documents and subschemas by URI, and anchors by URI and fragment. References are also there by their bare name.
	named map[string]*jsontree.Value
	// places holds each subschema with the scope inside it.
	places map[*jsontree.Value]place
	nodes  map[*jsontree.Value]*node
	// queue holds every subschema that has a node, in order. Compiling by a queue keeps a long chain of $ref off the stack.
	queue        []place
	patterns     map[string]*pattern
	patternSteps limit.Budget
}

func compile(tree *jsontree.Value, references []Reference) (*node, error) {
	c := compiler{
		named: map[string]*jsontree.Value{}, places: map[*jsontree.Value]place{}, nodes: map[*jsontree.Value]*node{},
		patterns: map[string]*pattern{}, patternSteps: maxPatternSteps,
	}
	base, _ := url.Parse(rootURI)
	if err := c.addDocument("", tree, scope{base, 7}); err != nil {
		return nil, err
	}
	root := c.places[tree]
	for _, reference := range references {
		document, err := jsontree.Parse([]byte(reference.Text))
		if err == nil {
			err = c.addDocument(reference.Name, document, root.scope)
		}
		if err != nil {
			return nil, fmt.Errorf("in the reference %q: %w", limit.Short(reference.Name), err)
		}
	}
	n := c.nodeOf(root)
	for i := 0; i < len(c.queue); i++ {
		if len(c.queue) > maxSubschemas {
			return nil, limit.Exceeded("more than %d subschemas", maxSubschemas)
		}
		if err := c.fill(c.queue[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", c.queue[i].at, err)
		}
	}
	heights := map[*node]int{}
	for _, p := range c.queue {
		if err := measure(c.nodes[p.json], heights, 0); err != nil {
			return nil, fmt.Errorf("%s: %w", p.at, err)
		}
	}
	return n, nil
}

// measure refuses a subschema that reaches itself, or goes too deep, without moving on to a part of the value. A height of 0 marks
// one that is being measured.
func measure(n *node, heights map[*node]int, depth int) error {
	height, known := heights[n]
	switch {
	case known && height == 0:
		return errors.New("the schema refers to itself in an endless loop")
	case depth+height > limit.Depth:
		return limit.TooDeep()
	case known:
		return nil
	}
	heights[n] = 0
	for _, sub := range n.inPlace() {
		if err := measure(sub, heights, depth+1); err != nil {
			return err
		}
		height = max(height, heights[sub])
	}
	heights[n] = height + 1
	return nil
}

func (c *compiler) addDocument(name string, document *jsontree.Value, outer scope) (err error) {
	outer.base, _, err = resolveURI(outer.base, name)
	if err != nil {
		return err
	}
	c.name(outer.base.String(), document)
	if name != "" {
		c.name(name, document)
	}
	return c.index(place{document, outer, &location{segment: name + "#"}})
}

// name keeps the first subschema that claims a URI.
func (c *compiler) name(uri string, v *jsontree.Value) {
	if c.named[uri] == nil {
		c.named[uri] = v
	}
}

// resolveURI returns the target of a URI reference, and apart from it the fragment.
func resolveURI(base *url.URL, reference string) (*url.URL, string, error) {
	address, fragment, _ := strings.Cut(reference, "#")
	if unescaped, err := url.PathUnescape(fragment); err == nil {
		fragment = unescaped
	}
	if address == "" {
		return base, fragment, nil
	}
	target, err := base.Parse(address)
	if err != nil {
		return nil, "", fmt.Errorf("%q is not a URI", limit.Short(reference))
	}
	if len(target.String()) > limit.NameBytes {
		return nil, "", limit.Exceeded("a URI has more than %d bytes", limit.NameBytes)
	}
	return target, fragment, nil
}

// draftOf returns the draft whose metaschema has this URI, or 0.
func draftOf(uri string) int {
	_, path, _ := strings.Cut(strings.TrimSuffix(uri, "#"), "://json-schema.org/")
	switch strings.TrimSuffix(path, "/schema") {
	case "draft-04":
		return 4
	case "draft-06":
		return 6
	case "draft-07":
		return 7
	case "draft/2019-09":
		return 2019
	case "draft/2020-12":
		return 2020
	}
	return 0
}

// index notes the scope, the $id and the anchors of a subschema and of all within it.
func (c *compiler) index(p place) error {
	if _, known := c.places[p.json]; known {
		return nil
	}
	if len(c.places) >= maxSubschemas {
		return limit.Exceeded("more than %d subschemas", maxSubschemas)
	}
	if uri, _ := p.json.StringAt("$schema"); draftOf(uri) != 0 {
		p.draft = draftOf(uri)
	}
	id, _ := p.json.StringAt("$id")
	if p.draft == 4 {
		id, _ = p.json.StringAt("id")
	}
	// Before 2019 a $ref hides its neighbours. Generators still put one beside the $id of a document.
	if id != "" && (p.draft >= 2019 || p.json.Get("$ref") == nil || p.at.parent == nil) {
		base, fragment, err := resolveURI(p.base, id)
		if err != nil {
			return err
		}
		p.base = base
		c.name(strings.TrimSuffix(base.String()+"#"+fragment, "#"), p.json)
	}
	for _, keyword := range []string{"$anchor", "$dynamicAnchor"} {
		if anchor, ok := p.json.StringAt(keyword); ok {
			c.name(p.base.String()+"#"+anchor, p.json)
		}
	}
	c.places[p.json] = p
	for _, sub := range subschemas(p) {
		if err := c.index(sub); err != nil {
			return err
		}
	}
	return nil
}

func subschemas(p place) (list []place) {
	if !p.json.Is(jsontree.Object) {
		return nil
	}
	for _, member := range p.json.Items {
		switch member.Key {
		case "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas":
		case "allOf", "anyOf", "oneOf", "prefixItems":
		case "items", "additionalItems", "contains", "unevaluatedItems", "additionalProperties", "propertyNames", "unevaluatedProperties",
			"not", "if", "then", "else":
			if member.Key != "items" || member.Kind != jsontree.Array {
				list = append(list, place{member, p.scope, p.at.child(member.Key)})
				continue
			}
		default:
			continue
		}
		at := p.at.child(member.Key)
		for i, item := range member.Items {
			segment := item.Key
			if member.Kind == jsontree.Array {
				segment = strconv.Itoa(i)
			}
			list = append(list, place{item, p.scope, at.child(segment)})
		}
	}
	return list
}

// nodeOf returns a subschema's node, which is filled in later.
func (c *compiler) nodeOf(p place) *node {
	if c.nodes[p.json] == nil {
		c.nodes[p.json], c.queue = newNode(p.at), append(c.queue, p)
	}
	return c.nodes[p.json]
}

func (c *compiler) resolve(from place, reference string) (*node, error) {
	target, fragment, err := resolveURI(from.base, reference)
	if err != nil {
		return nil, err
	}
	address, _, _ := strings.Cut(reference, "#")
	v := c.named[target.String()]
	if v == nil {
		v = c.named[address]
	}
	if v == nil && draftOf(address) != 0 {
		return newNode(from.at), nil // The value is a schema itself, and is not looked into.
	}
	if v == nil {
		return nil, fmt.Errorf("the $ref %q is not among the schema's references", limit.Short(reference))
	}
	p := c.places[v]
	if fragment != "" && fragment[0] != '/' {
		p = c.places[c.named[p.base.String()+"#"+fragment]]
	} else {
		p = c.follow(p, fragment)
	}
	if p.json == nil {
		return nil, fmt.Errorf("the $ref %q points at nothing", limit.Short(reference))
	}
	if err := c.index(p); err != nil {
		return nil, err
	}
	return c.nodeOf(c.places[p.json]), nil
}

// follow walks a JSON pointer, which may lead to a place that no keyword marks as a subschema.
func (c *compiler) follow(p place, pointer string) place {
	for _, segment := range slices.Delete(strings.Split(pointer, "/"), 0, 1) {
		segment = strings.ReplaceAll(strings.ReplaceAll(segment, "~1", "/"), "~0", "~")
		next := p.json.Get(segment)
		if i, err := strconv.ParseUint(segment, 10, 31); err == nil && p.json.Is(jsontree.Array) && int(i) < len(p.json.Items) {
			next = p.json.Items[i]
		}
		if known, ok := c.places[next]; ok {
			p = known
		} else {
			p = place{next, p.scope, p.at.child(segment)}
		}
	}
	return p
}
