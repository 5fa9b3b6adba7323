//go:build clients

package clients

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/klamm-mq/klamm/internal/schema"
)

// jsonSchema returns a schema of draft 2020-12. It has no default, and only a oneOf whose branches exclude each other, since those are
// the two places where Confluent's rules allow more than is safe.
func jsonSchema(d *dice, depth int) string {
	if depth == 0 {
		return d.pick(0, "true", "false", `{"type":"integer"}`, `{"type":"number"}`, `{"type":"string"}`, `{"type":["string","null"]}`,
			`{"enum":[1,"a",null]}`, `{"const":1.0}`, `{"minimum":1}`, `{"maxLength":1}`)
	}
	sub := func(place int) string { return jsonSchema(d.at(place), d.roll(place+50, depth)) }
	count := func(place int) int { return d.roll(place, 3) }
	groups := [][]string{{
		`"type":` + d.pick(1, `"integer"`, `"number"`, `"string"`, `["number","string"]`),
		fmt.Sprintf(`"%s":%d`, d.pick(2, "minimum", "exclusiveMinimum"), count(3)), `"multipleOf":` + d.pick(4, "0.5", "1", "2"),
		fmt.Sprintf(`"%s":%d`, d.pick(5, "maximum", "exclusiveMaximum", "maxLength", "minLength"), count(6)),
		`"pattern":` + d.pick(7, `"^a"`, `"b"`),
	}, {
		`"type":"array"`, `"items":` + sub(8), `"prefixItems":[` + sub(9) + "]", `"uniqueItems":true`, `"contains":` + sub(10),
		fmt.Sprintf(`"%s":%d`, d.pick(11, "minItems", "maxItems", "minContains", "maxContains"), count(12)),
	}, {
		`"type":"object"`, `"properties":{"a":` + sub(13) + d.pick(14, "", `,"b":`+sub(15), `,"b":{"$ref":"#"}`) + "}",
		d.pick(16, `"additionalProperties":`, `"unevaluatedProperties":`) + sub(17), `"required":` + d.pick(18, `["a"]`, `["b"]`),
		`"patternProperties":{` + d.pick(19, `"^b"`, `"[bc]"`) + ":" + sub(20) + "}",
		d.pick(21, `"dependentRequired":{"a":["b"]}`, `"maxProperties":1`, `"propertyNames":{"pattern":"[ab]"}`),
	}, {
		d.pick(22, `"anyOf":[`, `"allOf":[`) + sub(23) + "," + sub(24) + "]", `"not":` + sub(25),
		`"if":` + sub(26) + d.pick(27, `,"then":`, `,"else":`) + sub(28),
		`"oneOf":[{"type":"null"},{"type":"` + d.pick(29, "string", "number") + `","allOf":[` + sub(30) + "]}]",
	}}

	var keywords []string
	for i, keyword := range groups[d.roll(31, len(groups))] {
		if d.roll(32+i, 2) == 0 {
			keywords = append(keywords, keyword)
		}
	}
	return "{" + strings.Join(keywords, ",") + "}"
}

func jsonValue(r *rand.Rand, depth int) string {
	var parts []string
	switch kind := r.IntN(4); {
	case depth > 0 && kind == 0:
		for range r.IntN(4) {
			parts = append(parts, jsonValue(r, depth-1))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case depth > 0 && kind == 1:
		for _, key := range []string{`"a":`, `"b":`, `"c":`} {
			if r.IntN(2) == 0 {
				parts = append(parts, key+jsonValue(r, depth-1))
			}
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	scalars := strings.Fields(`null true -1 0 0.5 1 1.0 2 3 "" "a" "b" "ab" "éab"`)
	return scalars[r.IntN(len(scalars))]
}

// Another validator must agree with Klamm's on each value, and must find that a compatible reader allows all that the writer does.
func TestJudgeJSONSchema(t *testing.T) {
	r, compatible := rand.New(rand.NewPCG(1, 1)), 0
	for seed := range *judgedPairs / 2 {
		first, second := pairOfDice(seed)
		var ours [2]*schema.Schema
		var theirs [2]*jsonschema.Schema
		for i, d := range []*dice{first, second} {
			text := `{"$schema":"https://json-schema.org/draft/2020-12/schema","allOf":[` + jsonSchema(d, 3) + "]}"
			ours[i], theirs[i] = parseSchema(t, schema.JSON, text), compileJSONSchema(t, text)
		}
		reads := [2]bool{schema.Incompatibilities(ours[0], ours[1]) == nil, schema.Incompatibilities(ours[1], ours[0]) == nil}
		if (reads[0] || reads[1]) && ours[0].Text() != ours[1].Text() {
			compatible++
		} else if ours[0].Text() == ours[1].Text() && !reads[0] {
			t.Fatalf("%s cannot read itself: %v", ours[0].Text(), schema.Incompatibilities(ours[0], ours[1]))
		}

		for range 100 {
			text := jsonValue(r, 2)
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
			must(t, err)
			allows := [2]bool{theirs[0].Validate(value) == nil, theirs[1].Validate(value) == nil}
			for i, s := range ours {
				if err := s.Check([]byte(text), new(schema.NewBudget(len(text)))); (err == nil) != allows[i] {
					t.Fatalf("%s\nwith %s: Klamm says %v, and the judge the opposite", s.Text(), text, err)
				}
				if reads[i] && allows[1-i] && !allows[i] {
					t.Fatalf("the reader %s\nis called compatible with %s\nand refuses %s", s.Text(), ours[1-i].Text(), text)
				}
			}
		}
	}
	t.Log("pairs that differ and are compatible:", compatible)
	if compatible < *judgedPairs/40 {
		t.Error("too few pairs were compatible to show anything")
	}
}

func compileJSONSchema(t *testing.T, text string) *jsonschema.Schema {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	must(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // It knows no scheme, and so loads nothing.
	must(t, compiler.AddResource("test://schema", document))
	compiled, err := compiler.Compile("test://schema")
	must(t, err)
	return compiled
}
