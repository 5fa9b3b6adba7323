package schema

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// change is a step from an old schema to a new one. want is the start of the first reason why the new cannot read the old, or "".
type change struct{ old, new, want string }

func checkChanges(t *testing.T, format Format, wrap func(string) string, changes []change) {
	t.Helper()
	for _, c := range changes {
		old, updated := parse(t, format, wrap(c.old)), parse(t, format, wrap(c.new))
		got := strings.Join(Incompatibilities(updated, old), "\n")
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("from %s\nto   %s\ngot  %q, want %q", c.old, c.new, got, c.want)
		}
		if got := Incompatibilities(parse(t, format, wrap(c.new)), updated); got != nil {
			t.Errorf("%s cannot read itself: %v", c.new, got)
		}
	}
}

func TestAvroCompatibility(t *testing.T) {
	field := func(typ string) string { return `{"name":"a","type":` + typ + `}` }
	enum := func(rest string) string { return field(`{"type":"enum","name":"E","symbols":` + rest + `}`) }
	fixed := func(rest string) string { return field(`{"type":"fixed",` + rest + `}`) }
	checkChanges(t, Avro, func(fields string) string { return `{"type":"record","name":"n.R","fields":[` + fields + `]}` }, []change{
		{field(`"int"`), field(`"double"`), ""},
		{field(`"long"`), field(`"int"`), "TYPE_MISMATCH at n.R.a"},
		{field(`"int"`), "", ""},
		{"", field(`"int"`), "READER_FIELD_MISSING_DEFAULT_VALUE at n.R.a"},
		{"", field(`"int","default":1`), ""},
		{`{"name":"b","type":"bytes"}`, field(`"string","aliases":["b"]`), ""},
		{field(`["null","R"]`), field(`["R","int","null"]`), ""},
		{field(`["null","R"]`), field(`["R","int"]`), "MISSING_UNION_BRANCH at n.R.a"},
		{enum(`["A","B"]`), enum(`["A"]`), "MISSING_ENUM_SYMBOLS at n.R.a: the reader's enum n.E has no default, and lacks B"},
		{enum(`["A","B"]`), enum(`["A"],"default":"A"`), ""},
		{fixed(`"name":"F","size":1`), fixed(`"name":"F","size":2`), "FIXED_SIZE_MISMATCH at n.R.a"},
		{fixed(`"name":"F","size":1`), fixed(`"name":"G","size":1`), "NAME_MISMATCH at n.R.a"},
		{fixed(`"name":"F","size":1`), fixed(`"name":"G","size":1,"aliases":["F"]`), ""},
	})
	if got := Incompatibilities(parse(t, JSON, "{}"), parse(t, Avro, `"int"`)); len(got) != 1 {
		t.Errorf("two formats give %v", got)
	}
}

func TestProtobufCompatibility(t *testing.T) {
	inM := func(syntax string) func(string) string {
		return func(body string) string { return `syntax = "` + syntax + `"; message M {` + body + "}" }
	}
	checkChanges(t, Protobuf, inM("proto3"), []change{
		{"int32 a = 1; string b = 2;", "uint64 renamed = 1; bool c = 3;", ""},
		{"int32 a = 1;", "enum E { Z = 0; } E a = 1;", ""},
		{"string a = 1;", "repeated bytes a = 1;", ""},
		{"int32 a = 1;", "sint32 a = 1;", "FIELD_SCALAR_KIND_CHANGED at M.a: the field is sint32 for the reader and int32 for the writer"},
		{"bytes a = 1;", "M a = 1;", "FIELD_KIND_CHANGED at M.a"},
		{"repeated int32 a = 1;", "int32 a = 1;", "FIELD_NUMERIC_LABEL_CHANGED at M.a"},
		{"map<string, int32> a = 1;", "map<string, int64> b = 1;", ""},
		{"map<string, int32> a = 1;", "map<string, string> a = 1;", "FIELD_SCALAR_KIND_CHANGED at M.a"},
		{"message N {} N a = 1;", "message N {} M a = 1;", "FIELD_NAMED_TYPE_CHANGED at M.a"},
		{"message N {}", "", "MESSAGE_REMOVED at M.N"},
		{"int32 a = 1;", "oneof o { int32 a = 1; int32 b = 2; }", ""},
		{"int32 a = 1; int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "MULTIPLE_FIELDS_MOVED_TO_ONEOF at M.o"},
		{"oneof o { int32 a = 1; } int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "FIELD_MOVED_TO_EXISTING_ONEOF at M.o"},
		{"oneof o { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; }", "ONEOF_FIELD_REMOVED at M.b"},
		{"oneof o { int32 a = 1; int32 b = 2; } optional int32 c = 3;", "", ""},
	})
	checkChanges(t, Protobuf, inM("proto2"), []change{
		{"", "required int32 a = 1;", "REQUIRED_FIELD_ADDED at M.a"},
		{"optional string a = 1;", "required string a = 1;", "REQUIRED_FIELD_ADDED at M.a"},
		{"required int32 a = 1;", "", "REQUIRED_FIELD_REMOVED at M.a"},
	})
	checkChanges(t, Protobuf, func(text string) string { return proto3 + text }, []change{{"package a;", "package b;", "PACKAGE_CHANGED"}})

	importing := func(field string) *Schema {
		return parse(t, Protobuf, proto3+`import "n.proto"; message M { N n = 1; }`,
			Source{Name: "n.proto", Format: Protobuf, Text: proto3 + "message N {" + field + " a = 1; }"})
	}
	if got := fmt.Sprint(Incompatibilities(importing("string"), importing("int32"))); !strings.Contains(got, "at N.a") {
		t.Errorf("a change in a reference gives %s", got)
	}
}

func TestJSONCompatibility(t *testing.T) {
	const a, ab = `"properties":{"a":{"type":"string"}}`, `"properties":{"a":{"type":"string"},"b":{"type":"integer"}}`
	const closed, draft2020 = `,"additionalProperties":false`, `"$schema":"https://json-schema.org/draft/2020-12/schema",`
	list := func(item string) string { return `"properties":{"next":{"$ref":"#"},"v":{"type":"` + item + `"}}` }
	checkChanges(t, JSON, func(keywords string) string { return "{" + keywords + "}" }, []change{
		{a, ab, "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL at #/properties/b"},
		{ab, a, ""},
		{a + closed, ab + closed, ""},
		{ab + closed, a + closed, "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL at #/properties/b"},
		{a + `,"additionalProperties":{"type":"integer"}`, ab, ""},
		{a + `,"patternProperties":{"^b":{"type":"null"}}`, ab, "PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL"},
		{a, a + closed, "ADDITIONAL_PROPERTIES_REMOVED"},
		{a, a + `,"required":["a"]`, "REQUIRED_ATTRIBUTE_ADDED at #/properties/a"},
		{a, `"properties":{"a":{"type":"string","default":""}},"required":["a"]`, ""},
		{`"type":"integer"`, `"type":["number","null"]`, ""},
		{`"type":"number"`, `"type":"integer"`, "TYPE_NARROWED"},
		{`"type":["string","null"]`, `"oneOf":[{"type":"null"},{"type":"string"}]`, ""},
		{`"oneOf":[{"type":"null"},{"type":"string"}]`, `"anyOf":[{"type":"string"},{"type":"array"}]`, "SUM_TYPE_NARROWED"},
		{`"maxLength":5`, `"maxLength":4`, "MAX_LENGTH_DECREASED"},
		{`"minimum":1`, `"exclusiveMinimum":1`, "EXCLUSIVE_MINIMUM_INCREASED"},
		{`"multipleOf":0.5`, `"multipleOf":0.1`, ""},
		{`"enum":["a","b"]`, `"enum":["b","c"]`, `ENUM_ARRAY_NARROWED at #: the reader refuses the writer's value "a"`},
		{`"const":1.0`, `"type":"integer"`, ""},
		{`"pattern":"^(?!a)"`, `"pattern":"^(?!b)"`, "PATTERN_CHANGED"},
		{`"items":[{"type":"null"}]`, `"items":[{},{"type":"null"}]`, "ITEM_ADDED_TO_OPEN_CONTENT_MODEL at #/items/1"},
		{list("integer"), list("number"), ""},
		{list("number"), list("string"), "TYPE_CHANGED at #/properties/v"},
		{`"not":{"type":"integer"}`, `"not":{"type":"number"}`, "NOT_TYPE_EXTENDED"},
		{`"if":{"required":["a"]},"then":{"required":["b"]}`, `"if":{"required":["a"]},"then":{"required":["c"]}`, "REQUIRED"},
		{draft2020 + `"allOf":[{` + a + `}],"unevaluatedProperties":false`,
			draft2020 + `"allOf":[{` + a + `}],"properties":{"b":{"type":"null"}},"unevaluatedProperties":false`, ""},
	})
}

// protoField is a field of a generated message, whose number is its position.
type protoField struct{ label, typ string }

func randomProtoField(r *rand.Rand) protoField {
	labels := []string{"absent", "optional", "optional", "required", "repeated", "packed", "oneof a", "oneof b"}
	types := strings.Fields("int32 int64 uint64 sint32 sint64 fixed32 sfixed32 fixed64 float double string N")
	return protoField{labels[r.IntN(len(labels))], types[r.IntN(len(types))]}
}

func protoText(fields []protoField) string {
	parts := map[string]string{}
	for i, f := range fields {
		switch declaration := fmt.Sprintf("%s f%d = %d", f.typ, i, i+1); {
		case f.label == "absent":
		case strings.HasPrefix(f.label, "oneof"):
			parts[f.label] += declaration + ";"
		case f.label == "packed":
			parts[""] += fmt.Sprintf("repeated %s [packed = %t];", declaration, f.typ != "string" && f.typ != "N")
		default:
			parts[""] += f.label + " " + declaration + ";"
		}
	}
	text := `syntax = "proto2"; message M {` + parts[""]
	for _, oneof := range []string{"oneof a", "oneof b"} {
		if parts[oneof] != "" {
			text += oneof + "{" + parts[oneof] + "}"
		}
	}
	return text + "} message N { optional int32 n = 1; }"
}

// protoValue returns a message in JSON, and the names of the fields that it sets.
func protoValue(r *rand.Rand, fields []protoField) (value string, set []int) {
	var members []string
	taken := map[string]bool{"absent": true}
	for i, f := range fields {
		if taken[f.label] || f.label != "required" && r.IntN(3) == 0 {
			continue
		}
		taken[f.label] = strings.HasPrefix(f.label, "oneof")
		text := map[string]string{"string": `"77"`, "N": `{"n":77}`}[f.typ]
		if text == "" {
			text = "77"
		}
		if f.label == "repeated" || f.label == "packed" {
			text = "[" + text + "]"
		}
		members, set = append(members, fmt.Sprintf(`"f%d":%s`, i, text)), append(set, i)
	}
	return "{" + strings.Join(members, ",") + "}", set
}

func TestACompatibleProtobufSchemaReadsEveryFieldThatItKeeps(t *testing.T) {
	r, compatible := rand.New(rand.NewPCG(1, 1)), 0
	for range 600 {
		before := []protoField{randomProtoField(r), randomProtoField(r), randomProtoField(r)}
		after := []protoField{before[0], before[1], before[2]}
		after[0].label, after[r.IntN(2)].typ = randomProtoField(r).label, []string{after[0].typ, randomProtoField(r).typ}[r.IntN(2)]
		writer, reader := parse(t, Protobuf, protoText(before)), parse(t, Protobuf, protoText(after))
		if Incompatibilities(reader, writer) != nil {
			continue
		}
		compatible++
		for range 5 {
			value, set := protoValue(r, before)
			payload, err := writer.Encode(nil, []byte(value), "")
			if err != nil {
				t.Fatal(err)
			}
			got, err := reader.Decode(payload, new(NewBudget(len(payload))))
			kept := 0
			for _, i := range set {
				if after[i].label != "absent" {
					kept++
				}
			}
			if err != nil || strings.Count(string(got), "77") != kept {
				t.Fatalf("%s\nreads %s of\n%s\nas %s, %v", reader.Text(), value, writer.Text(), got, err)
			}
		}
	}
	if compatible < 50 {
		t.Errorf("only %d pairs were compatible", compatible)
	}
}
