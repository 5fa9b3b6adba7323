package registry

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// versionProperty is the metadata property in which Confluent keeps the version that a client has asked for.
const versionProperty = "confluent:version"

// content is all that makes one schema differ from another. Its values are never changed in place.
type content struct {
	Format     string               `json:"schemaType,omitzero"` // Empty means Avro.
	References []subjects.Reference `json:"references,omitempty"`
	Metadata   *metadata            `json:"metadata,omitzero"`
	RuleSet    *ruleSet             `json:"ruleSet,omitzero"`
	Text       string               `json:"schema"`
}

func (c content) format() string { return cmp.Or(c.Format, string(schema.Avro)) }

// guid is Confluent's digest of the content, which records may carry in place of an ID. It leaves out the format.
func (c content) guid() [16]byte {
	data := []byte(c.Text)
	for _, ref := range c.References {
		data = binary.BigEndian.AppendUint32(appendAll(data, ref.Name, ref.Subject), uint32(ref.Version))
	}
	if c.Metadata != nil {
		data = c.Metadata.appendTo(append(data, 1))
	}
	if c.RuleSet != nil {
		data = c.RuleSet.appendTo(append(data, 1))
	}
	return md5.Sum(data)
}

// equal is needed beside the GUID, which runs its parts together: the property ab=c has the same one as a=bc.
func (c content) equal(other content) bool {
	c.Format, other.Format = c.format(), other.format()
	return bytes.Equal(encodeJSON(c), encodeJSON(other))
}

// contract is a digest of the metadata and the rules, by which a look-up compares them. It leaves out the version property, and takes
// empty for absent.
func (c content) contract() (digest [16]byte) {
	meta, rules := *cmp.Or(c.Metadata.withVersion(0), new(metadata)), *cmp.Or(c.RuleSet, new(ruleSet))
	if len(meta.appendTo(nil)) == 0 && len(rules.appendTo(nil)) == 0 {
		return digest
	}
	return md5.Sum(encodeJSON([]any{meta, rules}))
}

func appendAll(data []byte, texts ...string) []byte {
	for _, text := range texts {
		data = append(data, text...)
	}
	return data
}

// properties is a map of strings that also takes numbers and booleans as values, as Confluent does.
type properties map[string]string

func (p *properties) UnmarshalJSON(data []byte) error {
	var raw fields
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*p = make(properties, len(raw))
	for name, value := range raw {
		text := string(value)
		if isContainerOrString := value[0] == '"' || value[0] == '{' || value[0] == '['; isContainerOrString {
			if err := json.Unmarshal(value, &text); err != nil {
				return err
			}
		}
		(*p)[name] = text
	}
	return nil
}

func (p properties) appendTo(data []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		data = appendAll(data, name, p[name])
	}
	return data
}

// sortedSet is a list that is read into order, and without repeats.
type sortedSet []string

func (s *sortedSet) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*[]string)(s))
	*s = s.union(nil)
	return err
}

func (s sortedSet) union(other sortedSet) sortedSet {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(s, other))))
}

// metadata describes a schema. The registry only stores it.
type metadata struct {
	Tags       map[string]sortedSet `json:"tags,omitempty"`
	Properties properties           `json:"properties,omitempty"`
	Sensitive  sortedSet            `json:"sensitive,omitempty"`
}

func (m *metadata) appendTo(data []byte) []byte {
	for _, path := range slices.Sorted(maps.Keys(m.Tags)) {
		data = appendAll(append(data, path...), m.Tags[path]...)
	}
	return appendAll(m.Properties.appendTo(data), m.Sensitive...)
}

// property returns "" if the property, or the metadata, is absent.
func (m *metadata) property(name string) string {
	if m == nil {
		return ""
	}
	return m.Properties[name]
}

// overlaid returns m with what over adds or replaces. Either may be nil.
func (m *metadata) overlaid(over *metadata) *metadata {
	if m == nil || over == nil {
		return cmp.Or(m, over)
	}
	return &metadata{overlaidMap(m.Tags, over.Tags), overlaidMap(m.Properties, over.Properties), m.Sensitive.union(over.Sensitive)}
}

func overlaidMap[M ~map[string]V, V any](under, over M) M {
	both := M{}
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

// withVersion returns m with the version property, or for 0 without it.
func (m *metadata) withVersion(version int32) *metadata {
	if version == 0 && m.property(versionProperty) == "" {
		return m
	}
	changed := cmp.Or(m, new(metadata)).overlaid(&metadata{Properties: properties{versionProperty: strconv.Itoa(int(version))}})
	if version == 0 {
		delete(changed.Properties, versionProperty)
	}
	return changed
}

// ruleSet holds the rules that serializers run. The registry only stores them.
type ruleSet struct {
	Migration []rule `json:"migrationRules,omitempty"`
	Domain    []rule `json:"domainRules,omitempty"`
	Encoding  []rule `json:"encodingRules,omitempty"`
	EnableAt  string `json:"enableAt,omitzero"`
}

type rule struct {
	Name      string     `json:"name"`
	Doc       string     `json:"doc,omitzero"`
	Kind      string     `json:"kind"`
	Mode      string     `json:"mode"`
	Type      string     `json:"type"`
	Tags      sortedSet  `json:"tags,omitempty"`
	Params    properties `json:"params,omitempty"`
	Expr      string     `json:"expr,omitzero"`
	OnSuccess string     `json:"onSuccess,omitzero"`
	OnFailure string     `json:"onFailure,omitzero"`
	Disabled  bool       `json:"disabled"`
}

// UnmarshalJSON fills in the defaults, which count towards the GUID.
func (r *rule) UnmarshalJSON(data []byte) error {
	type plain rule
	*r = rule{Kind: "TRANSFORM", Mode: "WRITEREAD"}
	return json.Unmarshal(data, (*plain)(r))
}

func (s *ruleSet) all() []rule {
	if s == nil {
		return nil
	}
	return slices.Concat(s.Migration, s.Domain, s.Encoding)
}

func (s *ruleSet) appendTo(data []byte) []byte {
	for _, r := range s.all() {
		data = appendAll(appendAll(data, r.Name, r.Doc, r.Kind, r.Mode, r.Type), r.Tags...)
		data = appendAll(r.Params.appendTo(data), r.Expr, r.OnSuccess, r.OnFailure)
		if r.Disabled {
			data = append(data, 1)
		}
	}
	return append(data, s.EnableAt...)
}

// overlaid returns s with the rules of over, which replace those of the same name. Either may be nil.
func (s *ruleSet) overlaid(over *ruleSet) *ruleSet {
	if s == nil || over == nil {
		return cmp.Or(s, over)
	}
	var names []string
	for _, r := range over.all() {
		names = append(names, r.Name)
	}
	kept := s.without(names)
	return &ruleSet{
		append(kept.Migration, over.Migration...), append(kept.Domain, over.Domain...), append(kept.Encoding, over.Encoding...),
		cmp.Or(over.EnableAt, s.EnableAt),
	}
}

// without returns a copy of s that lacks the named rules.
func (s *ruleSet) without(names []string) *ruleSet {
	if s == nil {
		return nil
	}
	named := map[string]bool{}
	for _, name := range names {
		named[name] = true
	}
	others := func(rules []rule) []rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return named[r.Name] })
	}
	return &ruleSet{others(s.Migration), others(s.Domain), others(s.Encoding), s.EnableAt}
}

// ruleNamePattern is compiled on first use, so that it adds nothing to a broker's start.
var ruleNamePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL_][\pL\d_-]{0,63}$`) })

// validate refuses rules that no serializer could run.
func (s *ruleSet) validate() error {
	seen := map[string]bool{}
	for i, r := range s.all() {
		modes := []string{"WRITE", "READ", "WRITEREAD"}
		if i < len(s.Migration) {
			modes = []string{"UPGRADE", "DOWNGRADE", "UPDOWN"}
		}
		var fault string
		switch {
		case !ruleNamePattern().MatchString(r.Name):
			fault = "needs a name of up to 64 letters, digits, dashes and underscores, which starts with a letter or an underscore"
		case seen[r.Name]:
			fault = "is given twice"
		case r.Type == "":
			fault = "has no type"
		case r.Kind != "TRANSFORM" && r.Kind != "CONDITION":
			fault = "must be of the kind TRANSFORM or CONDITION"
		case !slices.Contains(modes, r.Mode):
			fault = "must have the mode " + modes[0] + ", " + modes[1] + " or " + modes[2]
		}
		if fault != "" {
			return subjects.Errorf(subjects.InvalidRuleSet, "the rule %.100q %s", r.Name, fault)
		}
		seen[r.Name] = true
	}
	return nil
}
