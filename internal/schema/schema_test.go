package schema

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
)

func parse(t testing.TB, format Format, text string, references ...Source) *Schema {
	t.Helper()
	s, err := Parse(Source{Format: format, Text: text, References: references})
	if err != nil {
		t.Fatalf("parse %.300s: %v", text, err)
	}
	return s
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %.300v, want one with %q", err, part)
	}
}

const proto3 = `syntax = "proto3"; `

// everyProto2 uses most of what a .proto file can hold.
const everyProto2 = `// A comment.
syntax = "proto2"; package shop;
import "google/protobuf/descriptor.proto"; import public "google/type/money.proto";
option java_package = "com.shop"; option (weight) = -1.5;
extend google.protobuf.FileOptions { optional double weight = 50001; }
enum Size { option allow_alias = true; reserved 7 to max; LARGE = 3; SMALL = 1; TINY = 1 [deprecated = true]; }
message Order {
  message Line { required string sku = 1 [default = "a\"\n\001é"]; optional bytes raw = 2 [default = "\000\377"]; }
  map<string, Line> lines = 2; reserved 9, 11 to 12; reserved "old"; extensions 100 to max;
  optional Size size = 1 [default = SMALL, json_name = "SIZE", (confluent.field_meta) = {tags: ["PII"], params: {key: "a" value: "b"}}];
  oneof payment { google.type.Money cash = 5; string card = 4; }
  repeated group Note = 6 { optional double at = 1 [default = -inf]; }
  message Empty {}
}
extend Order { optional int32 rank = 100; }
service Shop { rpc Place (stream Order) returns (Order.Line); rpc Old (Order) returns (Order) { option deprecated = true; } }`

func TestStoredText(t *testing.T) {
	for _, c := range []struct {
		format      Format
		given, want string
	}{
		{Avro, "\uFEFF { \"type\" : \"string\" }\r\n", `"string"`},
		{Avro, `{"logicalType":"date","type":"int"} // days`, `{"type":"int","logicalType":"date"}`},
		{Avro, `{"name":"a.b.C","type":"fixed","size":2}`, `{"type":"fixed","name":"C","namespace":"a.b","size":2}`},
		{Avro, `{"namespace":"a.b","name":"C","size":2,"type":"fixed"}`, `{"type":"fixed","name":"C","namespace":"a.b","size":2}`},
		{
			Avro, `{"x":1,"fields":[{"default":null,"type":["null","n.R"],"doc":"<é>\n","name":"next"}],"name":"n.R","type":"record"}`,
			`{"type":"record","name":"R","namespace":"n",` +
				`"fields":[{"name":"next","type":["null","R"],"doc":"<é>\n","default":null}],"x":1}`,
		},
		{JSON, `{ "type": "object", "minProperties": 1.0, "a": "\u0041" }`, `{"type":"object","minProperties":1.0,"a":"A"}`},
		{
			Protobuf, proto3 + `package p; import "google/protobuf/any.proto"; enum E { Z = 0; }
			message M { message N {} /* gone */ oneof o { N n = 3; } optional string b = 2; map<string,N> a = 1; }`,
			"syntax = \"proto3\";\npackage p;\n\nimport \"google/protobuf/any.proto\";\n\nmessage M {\n  optional string b = 2;\n" +
				"  map<string, N> a = 1;\n\n  oneof o {\n    N n = 3;\n  }\n\n  message N {}\n}\nenum E {\n  Z = 0;\n}\n",
		},
	} {
		if got := parse(t, c.format, c.given).Text(); got != c.want {
			t.Errorf("%s is stored as\n%s, want\n%s", c.given, got, c.want)
		}
	}
}

// checkForms checks that each text that a schema gives out stands for that schema.
func checkForms(t testing.TB, s *Schema, references ...Source) {
	t.Helper()
	if again := parse(t, s.Format(), s.Text(), references...); again.Text() != s.Text() {
		t.Errorf("the text\n%s\nbecomes\n%s", s.Text(), again.Text())
	}
	for _, form := range []string{s.Text(), s.Normalized(), s.Serialized()} {
		if again := parse(t, s.Format(), form, references...); again.Normalized() != s.Normalized() {
			t.Errorf("the form\n%s\nis normalized to\n%s\nand not to\n%s", form, again.Normalized(), s.Normalized())
		}
	}
}

func TestAProtoFileMatchesItsDescriptor(t *testing.T) {
	for _, text := range []string{
		everyProto2,
		proto3 + `import "google/protobuf/struct.proto";
		message M { map<int32, M> a_b = 1; google.protobuf.Struct s = 2; optional bool o = 3; }`,
		`edition = "2023"; message M { reserved old; int32 a = 1 [features.field_presence = IMPLICIT]; repeated M b = 2; }`,
	} {
		s := parse(t, Protobuf, text)
		fromDescriptor := parse(t, Protobuf, s.Serialized())
		if !s.Equivalent(fromDescriptor) || Incompatibilities(s, fromDescriptor) != nil {
			t.Errorf("%s\ndiffers from its descriptor\n%s", s.Text(), fromDescriptor.Text())
		}
		checkForms(t, s)
		checkForms(t, fromDescriptor)
	}
	for _, file := range []protoreflect.FileDescriptor{
		structpb.File_google_protobuf_struct_proto, descriptorpb.File_google_protobuf_descriptor_proto,
	} {
		raw, err := proto.Marshal(protodesc.ToFileDescriptorProto(file))
		if err != nil {
			t.Fatal(err)
		}
		checkForms(t, parse(t, Protobuf, base64.StdEncoding.EncodeToString(raw)))
	}
}

func TestNormalizingEvensOutOrderAndNames(t *testing.T) {
	for _, c := range []struct {
		format Format
		a, b   string
	}{
		{Protobuf, proto3 + `package p; message M { M b = 2; int32 a = 1; }`, proto3 + `package p; message M { int32 a = 1; .p.M b = 2; }`},
		{Avro, `{"type":"int","b":{"y":1,"x":2},"a":1}`, `{"type":"int","a":1,"b":{"x":2,"y":1}}`},
		{JSON, `{"type":"object","properties":{"b":{},"a":{}}}`, `{"properties":{"a":{},"b":{}},"type":"object"}`},
	} {
		a, b := parse(t, c.format, c.a), parse(t, c.format, c.b)
		if a.Equivalent(b) || a.Normalized() != b.Normalized() {
			t.Errorf("only normalizing should make these the same:\n%s\n%s", a.Normalized(), b.Normalized())
		}
	}
}

func TestEveryBuiltInImport(t *testing.T) {
	text := proto3
	for folder, names := range map[string]string{
		"confluent":       "meta type/decimal type/variant",
		"google/protobuf": "any api descriptor duration empty field_mask source_context struct timestamp type wrappers",
		"google/type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money month phone_number " +
			"postal_address quaternion timeofday",
	} {
		for name := range strings.FieldsSeq(names) {
			text += `import "` + folder + "/" + name + `.proto";`
		}
	}
	s := parse(t, Protobuf, text+"message M { google.type.Money price = 1; google.protobuf.Timestamp at = 2; google.type.Month in = 3; }")
	roundTrip(t, s, `{"price":{"currency_code":"EUR","units":"3","nanos":0},"at":"2026-01-02T03:04:05Z","in":"MAY"}`)
}

func roundTrip(t testing.TB, s *Schema, value string) []byte {
	t.Helper()
	payload, err := s.Encode(nil, []byte(value), "")
	if err != nil {
		t.Fatalf("encode %s: %v", value, err)
	}
	if err := s.Check(payload, new(NewBudget(len(payload)))); err != nil {
		t.Fatalf("check %s: %v", value, err)
	}
	if got, err := s.Decode(payload, new(NewBudget(len(payload)))); err != nil || string(got) != value {
		t.Fatalf("%s comes back as %s, %v", value, got, err)
	}
	return payload
}

func TestReferences(t *testing.T) {
	chain := func(format Format, innerName, inner, outerName, outer string) []Source {
		shared := Source{Name: innerName, Format: format, Text: inner}
		return []Source{{Name: outerName, Format: format, Text: outer, References: []Source{shared}}, shared}
	}
	for _, c := range []struct {
		text       string
		references []Source
	}{
		{
			`{"type":"record","name":"Order","fields":[{"name":"to","type":"a.Address"}]}`,
			chain(Avro, "a.Land", `{"type":"enum","name":"a.Land","symbols":["NL"]}`,
				"a.Address", `{"type":"record","name":"a.Address","fields":[{"name":"land","type":"Land"}]}`),
		},
		{
			proto3 + `import "a/address.proto"; message Order { a.Address to = 1; }`,
			chain(Protobuf, "land.proto", proto3+`enum Land { NL = 0; }`,
				"a/address.proto", proto3+`package a; import "land.proto"; message Address { Land land = 1; }`),
		},
		{
			`{"properties":{"to":{"$ref":"a/address.json"}}}`,
			chain(JSON, "land.json", `{"$defs":{"land":{"enum":["NL"]}}}`,
				"a/address.json", `{"properties":{"land":{"$ref":"land.json#/$defs/land"}}}`),
		},
	} {
		format := c.references[0].Format
		s := parse(t, format, c.text, c.references...)
		checkForms(t, s, c.references...)
		roundTrip(t, s, `{"to":{"land":"NL"}}`)
		_, err := s.Encode(nil, []byte(`{"to":{"land":"XX"}}`), "")
		wantError(t, err, "land")
		_, err = Parse(Source{Format: format, Text: c.text})
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), "address") {
			t.Errorf("%s without its references gives %v", format, err)
		}
		if strings.Contains(s.Text(), "NL") || format == Avro && !strings.Contains(s.Resolved(), "NL") {
			t.Errorf("only the resolved text should hold what is referenced: %s and %s", s.Text(), s.Resolved())
		}
	}
}

func TestInvalidSchemasAreRefusedWithTheCause(t *testing.T) {
	for _, c := range []struct {
		format     Format
		text, want string
	}{
		{"XML", "<a/>", "none of AVRO"},
		{Avro, " ", "empty"},
		{Avro, `{"type":`, "not JSON"},
		{Avro, `{"type":"record","name":"R","fields":[{"name":"a","type":"Nope"}]}`, `field a: the type "Nope" is not defined`},
		{Avro, `{"type":"record","name":"R","fields":[{"name":"a-b","type":"int"}]}`, "a-b"},
		{Avro, `["int","int"]`, "int twice"},
		{Avro, `[{"type":"fixed","name":"F","size":1},{"type":"array","items":{"type":"fixed","name":"F","size":1}}]`, "defined twice"},
		{Avro, `{"type":"enum","name":"E","symbols":["A"],"default":"B"}`, "not one of its symbols"},
		{Protobuf, proto3 + "\nmessage M { int32 a = 1 }", ":2:"},
		{Protobuf, proto3 + "message M { int32 a = 1; int32 b = 1; }", "same tag"},
		{Protobuf, proto3 + "message M { Nope a = 1; }", "Nope"},
		{Protobuf, "abcd", "neither a .proto file nor a base64 descriptor"},
		{JSON, `{"properties":{"a":{"type":"text"}}}`, "#/properties/a: type: must be"},
		{JSON, `{"required":true}`, "list of strings"},
		{JSON, `{"pattern":"("}`, "pattern is not valid"},
		{JSON, `{"anyOf":[{"$ref":"#"}]}`, "endless loop"},
		{JSON, `{"$ref":"#/nothing"}`, "points at nothing"},
	} {
		_, err := Parse(Source{Format: c.format, Text: c.text})
		wantError(t, err, c.want)
	}
}

func TestOnlyANewSchemaNeedsValidDefaults(t *testing.T) {
	record := func(name, field string) *Schema {
		return parse(t, Avro, `{"type":"record","name":"`+name+`","fields":[{"name":"a",`+field+`}]}`)
	}
	wantError(t, record("R", `"type":"string","default":null`).CheckNew(), "R.a")
	wantError(t, record("my-shop.R", `"type":"string"`).CheckNew(), "my-shop")
	if err := record("R", `"type":["string","null"],"default":null`).CheckNew(); err != nil {
		t.Error(err)
	}
}

func TestSplit(t *testing.T) {
	guid := []byte("0123456789abcdef")
	for _, c := range []struct {
		data, header []byte
		id, payload  string
	}{
		{append(AppendID(nil, 258), "x"...), nil, "258", "x"},
		{[]byte("x"), slices.Concat([]byte{1}, guid), "30313233-3435-3637-3839-616263646566", "x"},
		{[]byte("x"), slices.Concat([]byte{1}, guid, []byte{2, 4}), "30313233-3435-3637-3839-616263646566", "\x02\x04x"},
		{[]byte{}, AppendID(nil, 7), "7", ""},
	} {
		if id, payload, err := Split(c.data, c.header); err != nil || id.String() != c.id || string(payload) != c.payload {
			t.Errorf("%q with the header %q: got %s, %q, %v", c.data, c.header, id, payload, err)
		}
	}
	_, _, err := Split([]byte{0, 0, 0, 1}, nil)
	wantError(t, err, "does not start with a schema ID")
	_, _, err = Split(AppendID(nil, 1), []byte{})
	wantError(t, err, "header holds no ID")
}
