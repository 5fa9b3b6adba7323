package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const (
	everyAvro = `{"type":"record","name":"shop.Order","fields":[
		{"name":"id","type":"long"},{"name":"count","type":"int"},{"name":"paid","type":"boolean"},
		{"name":"weight","type":"float"},{"name":"rate","type":"double"},{"name":"note","type":["null","string"],"default":null},
		{"name":"raw","type":"bytes"},{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}},
		{"name":"tax","type":{"type":"fixed","name":"Tax","size":3,"logicalType":"decimal","precision":6,"scale":1}},
		{"name":"size","type":{"type":"enum","name":"Size","symbols":["S","L"]}},{"name":"ref","type":["int","long","Size"]},
		{"name":"tags","type":{"type":"map","values":{"type":"array","items":"null"}}},{"name":"next","type":["null","Order"]}]}`
	everyAvroValue = `{"id":-9007199254740993,"count":3,"paid":true,"weight":0.1,"rate":"NaN","note":"é\n\"","raw":"\u0000ÿ",` +
		`"price":-1.28,"tax":-0.1,"size":"L","ref":{"long":1},"tags":{"a":[null,null],"b":[]},"next":null}`
	everyProto2Value = `{"lines":{"k":{"sku":"x"}},"size":"LARGE","card":"c","Note":[{"at":1.5}],"[shop.rank]":2}`

	everyJSON = `{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object","required":["id"],
		"properties":{"id":{"type":"integer","minimum":1},"price":{"multipleOf":0.01},"sku":{"pattern":"^[A-Z\\u00c9]+$","maxLength":3},
			"tags":{"items":{"enum":["a",1]},"uniqueItems":true},"next":{"$ref":"#"},"at":{"oneOf":[{"type":"string"},{"const":"now"}]}},
		"if":{"required":["price"]},"then":{"properties":{"unit":true}},"unevaluatedProperties":false}`
	everyJSONValue = `{"id":1.0,"price":19.99,"unit":"EUR","sku":"AÉ","tags":["a",1],"next":{"id":2}}`
)

func check(s *Schema, payload []byte) error { return s.Check(payload, new(NewBudget(len(payload)))) }

func TestAPayloadIsCheckedToItsLastByte(t *testing.T) {
	for _, c := range []struct {
		format      Format
		text, value string
	}{{Avro, everyAvro, everyAvroValue}, {Protobuf, everyProto2, everyProto2Value}, {JSON, everyJSON, everyJSONValue}} {
		s := parse(t, c.format, c.text)
		payload := roundTrip(t, s, c.value)
		if check(s, append(bytes.Clone(payload), 0)) == nil || check(s, payload[:len(payload)-1]) == nil {
			t.Errorf("%s passes with a byte more or less", c.format)
		}
	}
}

func TestBadPayloadsAreRefusedWithFieldAndCause(t *testing.T) {
	inRecord := func(typ string) string {
		return `{"type":"record","name":"R","fields":[{"name":"a","type":` + typ + `}]}`
	}
	const message = proto3 + "message M { string s = 1; repeated fixed32 p = 2; M m = 3; message N { int32 i = 1; } }"
	for _, c := range []struct {
		format              Format
		text, payload, want string
	}{
		{Avro, inRecord(`"string"`), "\x02\xff", "field a: a string is not UTF-8"},
		{Avro, inRecord(`"string"`), "\x01", "a length is -1"},
		{Avro, inRecord(`"boolean"`), "\x02", "a boolean is 2"},
		{Avro, inRecord(`"int"`), "\xff\xff\xff\xff\x7f", "more than 32 bits"},
		{Avro, inRecord(`["null","R"]`), "\x02\x04", "field a.a: there is no branch number 2"},
		{Avro, inRecord(`{"type":"array","items":"int"}`), "\x01\x04\x02\x00\x00", "the size that it states"},
		{Protobuf, message, "\x00\x1a\x03\x0a\x01\xff", "field m.s: a string is not UTF-8"},
		{Protobuf, message, "\x00\x08\x01", "field s: wire type 0"},
		{Protobuf, message, "\x00\x12\x03abc", "field p: the data is cut off"},
		{Protobuf, message, "\x02\x02", "no message at index 1"},
		{Protobuf, message, "\x04\x00\x00\x0a\x00", "field i: wire type 2"},
		{Protobuf, message, "", "message indexes"},
		{Protobuf, `syntax = "proto2"; message M { required int32 a = 1; }`, "\x00", "required field a is missing"},
		{JSON, everyJSON, `{}`, "required property id"},
		{JSON, everyJSON, `{"id":1,"next":{"id":0.5e1,"next":{"id":0}}}`, "field next.next.id: 0 is under the minimum"},
		{JSON, everyJSON, `{"id":1,"price":0.001}`, "no multiple of 0.01"},
		{JSON, everyJSON, `{"id":1,"sku":"a"}`, "does not match the pattern"},
		{JSON, everyJSON, `{"id":1,"tags":[1,1.0]}`, "item 1 repeats"},
		{JSON, everyJSON, `{"id":1,"at":"now"}`, "matches 2 schemas of oneOf"},
		{JSON, everyJSON, `{"id":1,"unit":"EUR"}`, "field unit: the schema allows no value"},
		{JSON, `{"not":{"pattern":"(?=a)"}}`, `"a"`, "needs backtracking"},
	} {
		wantError(t, check(parse(t, c.format, c.text), []byte(c.payload)), c.want)
	}
}

func TestAvroIsEncodedFromTaggedOrBareUnionsAndDefaults(t *testing.T) {
	s := parse(t, Avro, `{"type":"record","name":"R","fields":[{"name":"a","type":["null","string"],"default":null},
		{"name":"b","type":["int","string"],"default":1},
		{"name":"c","type":{"type":"bytes","logicalType":"decimal","precision":3,"scale":1},"default":"\u0001"}]}`)
	for value, want := range map[string]string{
		`{}`: "\x00\x00\x02\x02\x01", `{"a":"x","b":"y","c":12.8}`: "\x02\x02x\x02\x02y\x04\x00\x80",
		`{"a":{"string":"x"},"b":{"int":2}}`: "\x02\x02x\x00\x04\x02\x01",
	} {
		if got, err := s.Encode(nil, []byte(value), ""); err != nil || string(got) != want {
			t.Errorf("%s gives %q, %v, want %q", value, got, err, want)
		}
	}
	for value, want := range map[string]string{
		`{"typo":1}`: `no field "typo"`, `{"a":1}`: "field a: 1 is not a valid string",
		`{"b":3000000000}`: "no branch", `{"c":0.25}`: "field c",
	} {
		_, err := s.Encode(nil, []byte(value), "")
		wantError(t, err, want)
	}
}

func TestAProtobufPayloadNamesItsMessage(t *testing.T) {
	s := parse(t, Protobuf, proto3+"package p; message A {} message B { map<string, int32> m = 1; message C { int32 i = 1; } }")
	payload, err := s.Encode(nil, []byte(`{"i":1}`), "B.C")
	if err != nil || string(payload) != "\x04\x02\x00\x08\x01" || s.RecordName(payload) != "p.B.C" || s.RecordName([]byte{0}) != "p.A" {
		t.Errorf("got %q of %s, %v", payload, s.RecordName(payload), err)
	}
	_, err = s.Encode(nil, []byte("{}"), "D")
	wantError(t, err, "no message D")
}

// kibibyteOrder returns an Avro schema and a record of it with about 1 KiB in some fifty values.
func kibibyteOrder(t testing.TB) (*Schema, []byte) {
	s := parse(t, Avro, `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},
		{"name":"lines","type":{"type":"array","items":{"type":"record","name":"Line","fields":[{"name":"sku","type":"string"},
		{"name":"count","type":"int"},{"name":"price","type":"double"},{"name":"note","type":["null","string"]}]}}}]}`)
	line := fmt.Sprintf(`{"sku":"%020d","count":300,"price":9.5,"note":"%050d"}`, 1, 2)
	return s, roundTrip(t, s, `{"id":1234567890123,"lines":[`+strings.Repeat(line+",", 11)+line+"]}")
}

func TestCheckingAvroAllocatesNothing(t *testing.T) {
	s, payload := kibibyteOrder(t)
	budget := NewBudget(1 << 20)
	if allocations := testing.AllocsPerRun(100, func() { _ = s.Check(payload, &budget) }); allocations != 0 {
		t.Errorf("a check allocates %v times", allocations)
	}
}

func BenchmarkCheckAvro(b *testing.B) {
	s, payload := kibibyteOrder(b)
	b.SetBytes(int64(len(payload)))
	budget := Budget(1 << 60)
	for b.Loop() {
		if err := s.Check(payload, &budget); err != nil {
			b.Fatal(err)
		}
	}
}

func fuzzSeeds() [][3]string {
	return [][3]string{
		{"AVRO", everyAvro, everyAvroValue}, {"PROTOBUF", everyProto2, everyProto2Value}, {"JSON", everyJSON, everyJSONValue},
	}
}

// FuzzParse checks that every form of a schema parses to that schema, and that no text makes the code panic.
func FuzzParse(f *testing.F) {
	for i, seed := range fuzzSeeds() {
		f.Add(uint8(i), seed[1])
		f.Add(uint8(i), parse(f, Format(seed[0]), seed[1]).Serialized())
	}
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		seed := fuzzSeeds()[kind%3]
		s, err := Parse(Source{Format: Format(seed[0]), Text: text})
		if err != nil {
			if seed[0] != "PROTOBUF" && strings.Contains(err.Error(), errPanicked.Error()) {
				t.Fatal(err)
			}
			return
		}
		checkForms(t, s)
		_ = s.CheckNew()
		_ = check(s, []byte(seed[2]))
		Incompatibilities(s, parse(t, s.Format(), s.Text()))
		Incompatibilities(parse(t, s.Format(), seed[1]), s)
	})
}

// FuzzPayload checks that what passes the check decodes to JSON, and that what is encoded passes the check.
func FuzzPayload(f *testing.F) {
	var schemas []*Schema
	for i, seed := range fuzzSeeds() {
		schemas = append(schemas, parse(f, Format(seed[0]), seed[1]))
		f.Add(uint8(i), roundTrip(f, schemas[i], seed[2]))
		f.Add(uint8(i), []byte(seed[2]))
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		s := schemas[kind%3]
		s.RecordName(data)
		_, _, _ = Split(data, nil)
		if encoded, err := s.Encode(nil, data, ""); err == nil && check(s, encoded) != nil {
			t.Errorf("%q is encoded as %q: %v", data, encoded, check(s, encoded))
		}
		text, err := s.Decode(data, new(NewBudget(len(data))))
		if err == nil && !json.Valid(text) {
			t.Errorf("%q is decoded as %q", data, text)
		}
		if s.Format() == Avro && err == nil && check(s, data) != nil {
			t.Errorf("%q is decoded, and fails the check", data)
		}
	})
}

func TestAHeaderHoldsNoPartOfThePayload(t *testing.T) {
	avro, proto := parse(t, Avro, `"string"`), parse(t, Protobuf, proto3+"message M { message N {} }")
	for _, c := range []struct {
		schema  *Schema
		afterID string
		passes  bool
	}{
		{avro, "", true}, {avro, "\x02", false},
		{proto, "\x00", true}, {proto, "\x04\x00\x00", true}, {proto, "", false}, {proto, "\x00\x0a\x01", false},
	} {
		if err := c.schema.CheckHeader(append(AppendID(nil, 1), c.afterID...)); (err == nil) != c.passes {
			t.Errorf("%s with %q after the ID: %v", c.schema.Format(), c.afterID, err)
		}
	}
}
