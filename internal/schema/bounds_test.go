package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

func TestASchemaReadsNoFileAndCallsNoAddress(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the address was called") }))
	defer server.Close()
	// The files are valid, so a parser that read one would succeed.
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{"other.json": "{}", "other.proto": proto3, "Other.avsc": `"int"`} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	for _, place := range []string{"", "./", dir + "/", "file://" + filepath.ToSlash(dir) + "/", server.URL + "/"} {
		for _, c := range []struct {
			format     Format
			text, want string
		}{
			{JSON, `{"$ref":"%sother.json"}`, "not among the schema's references"},
			{JSON, `{"$id":"%smain.json","items":{"$ref":"other.json"}}`, "not among the schema's references"},
			{Protobuf, `import "%sother.proto";`, "neither a reference nor built in"},
			{Avro, `"%sOther.avsc"`, "not defined"},
		} {
			_, err := Parse(Source{Format: c.format, Text: fmt.Sprintf(c.text, place)})
			wantError(t, err, c.want)
		}
		wantError(t, check(parse(t, JSON, `{"$schema":"`+place+`other.json","type":"null"}`), []byte("1")), "must be null")
	}
}

// times joins what format gives for the numbers from 0 to n-1. In it, %[1]d is the number and %[2]d the next.
func times(n int, format, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i], _, _ = strings.Cut(fmt.Sprintf(format+"\x00%[1]d%[2]d", i, i+1), "\x00")
	}
	return strings.Join(parts, separator)
}

func wantTooLarge(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, ErrTooLarge) || len(err.Error()) > 1000 {
		t.Errorf("%s: got %.1100v, want a short error for a limit", what, err)
	}
}

func TestSchemasPastALimitAreRefused(t *testing.T) {
	nested := func(open, inner, closing string, n int) string {
		return strings.Repeat(open, n) + inner + strings.Repeat(closing, n)
	}
	many := make([]Source, MaxReferences+1)
	for i := range many {
		many[i] = Source{Name: fmt.Sprint(i), Text: `"int"`}
	}
	large := `"int"` + strings.Repeat(" ", MaxBytes-5)
	for what, source := range map[string]Source{
		"bytes":      {Text: large + " "},
		"references": {Text: `"int"`, References: many},
		"all bytes": {Text: large, References: []Source{
			{"a", Avro, large, nil}, {"b", Avro, large, nil}, {"c", Avro, large, nil}, many[0],
		}},
		"Avro depth": {Text: nested(`{"type":"array","items":`, `"int"`, "}", 300)},
		"Avro chain": {Text: "[" + times(300, `{"type":"record","name":"R%[1]d","fields":[{"name":"a","type":"R%[2]d"}]}`, ",") +
			`,{"type":"fixed","name":"R300","size":1}]`},
		"Avro name":       {Text: `{"type":"fixed","size":1,"name":"` + strings.Repeat("a.", 600) + `a"}`},
		"JSON depth":      {Format: JSON, Text: nested(`{"not":`, "{}", "}", 300)},
		"JSON chain":      {Format: JSON, Text: `{"$ref":"#/0",` + times(300, `"%[1]d":{"$ref":"#/%[2]d"}`, ",") + `,"300":{}}`},
		"subschemas":      {Format: JSON, Text: `{"allOf":[` + strings.Repeat("{},", 100_000) + "{}]}"},
		"exponent":        {Format: JSON, Text: `{"multipleOf":1e-999999999}`},
		"pattern bytes":   {Format: JSON, Text: `{"pattern":"` + strings.Repeat("a", 5000) + `"}`},
		"pattern repeats": {Format: JSON, Text: `{"pattern":"(` + strings.Repeat("a", 300) + `){1000}"}`},
		"Protobuf depth":  {Format: Protobuf, Text: "option (a) = " + nested("{a:", "1", "}", 100_000) + ";"},
		"Protobuf name":   {Format: Protobuf, Text: nested("message "+strings.Repeat("M", 200)+"{", "", "}", 6)},
		"folded ranges":   {Format: JSON, Text: `{"pattern":"(?i)` + strings.Repeat(`[B-\\uFFFF]`, 100) + `"}`},
		"maps":            {Format: Protobuf, Text: proto3 + "message M {" + times(300, "map<int32, M> f%[1]d = %[2]d;", "") + "}"},
		"options":         {Format: Protobuf, Text: strings.Repeat("option (a) = 1;", 300)},
	} {
		_, err := Parse(source)
		wantTooLarge(t, what, err)
	}
}

// doublingAvro returns records of which each holds the one before twice, so that the last stands for 2^levels leaves.
func doublingAvro(leaf string, levels int) string {
	text := `{"type":"record","name":"R0","fields":[{"name":"a","type":"` + leaf + `"}]}`
	for i := range levels {
		text = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":"R%d"}]}`, i+1, text, i)
	}
	return text
}

func TestSharedTypesAndReferencesAreVisitedOnce(t *testing.T) {
	doubling := `{"$ref":"#/0",` + times(60, `"%[1]d":{"anyOf":[{"$ref":"#/%[2]d"},{"items":{"$ref":"#/%[2]d"}}]}`, ",") + `,"60":`
	for _, pair := range [][2]*Schema{
		{parse(t, Avro, doublingAvro("long", 60)), parse(t, Avro, doublingAvro("int", 60))},
		{parse(t, JSON, doubling+`{"maximum":2}}`), parse(t, JSON, doubling+`{"maximum":1}}`)},
	} {
		if got := Incompatibilities(pair[0], pair[1]); got != nil {
			t.Errorf("%s: %v", pair[0].Format(), got)
		}
	}

	var diamond []Source
	for i := range 100 {
		diamond = []Source{{fmt.Sprint("a", i), Avro, `"int"`, diamond}, {fmt.Sprint("b", i), Avro, `"int"`, diamond}}
	}
	parse(t, Avro, `"int"`, diamond...)
}

func TestAComparisonThatTakesTooLongIsRefused(t *testing.T) {
	branches := func(keyword string) *Schema { return parse(t, JSON, `{"anyOf":[`+times(1000, keyword, ",")+"]}") }
	got := Incompatibilities(branches(`{"pattern":"a%[1]d"}`), branches(`{"pattern":"b%[1]d"}`))
	if len(got) != 1 || !strings.HasPrefix(got[0], "TOO_COMPLEX") {
		t.Errorf("got %.300v", got)
	}
}

func TestPayloadsThatStandForTooMuchAreRefused(t *testing.T) {
	deepMessage := []byte{}
	for range 300 {
		deepMessage = protowire.AppendBytes([]byte{0x0a}, deepMessage)
	}
	exponential := `{"$ref":"#/0",` + times(60, `"%[1]d":{"allOf":[{"$ref":"#/%[2]d"},{"$ref":"#/%[2]d"}]}`, ",") + `,"60":{}}`
	for _, c := range []struct {
		what         string
		format       Format
		text         string
		payload      string
		checkPasses  bool
		decodePasses bool
	}{
		{"billions of nulls", Avro, `{"type":"array","items":"null"}`, string(binary.AppendVarint(nil, 2e9)) + "\x00", true, false},
		{"doubling empty records", Avro, doublingAvro("null", 60), "", true, false},
		{"a record within itself", Avro, `{"type":"record","name":"R","fields":[{"name":"a","type":"R"}]}`, "", false, false},
		{"deep messages", Protobuf, proto3 + "message M { M m = 1; }", "\x00" + string(deepMessage), false, false},
		{"deep unknown groups", Protobuf, proto3 + "message M {}", "\x00" + strings.Repeat("\x0b", 1000), false, false},
		{
			"wide empty messages", Protobuf, proto3 + "message M { repeated M m = 1000;" + times(500, "int32 f%[1]d = %[2]d;", "") + "}",
			"\x00" + strings.Repeat("\xc2\x3e\x00", 1000), true, false,
		},
		{"doubling allOf", JSON, exponential, "1", false, true},
		{"a slow pattern", JSON, `{"pattern":"(a?){1000}b"}`, `"` + strings.Repeat("a", 100_000) + `"`, false, true},
		{"deep JSON", JSON, "{}", strings.Repeat("[", 9000) + strings.Repeat("]", 9000), false, false},
		{"a large exponent", JSON, `{"multipleOf":3}`, "1e999999999", false, true},
	} {
		s := parse(t, c.format, c.text)
		_, decodeErr := s.Decode([]byte(c.payload), new(NewBudget(len(c.payload))))
		for passes, err := range map[*bool]error{&c.checkPasses: check(s, []byte(c.payload)), &c.decodePasses: decodeErr} {
			if !*passes {
				wantTooLarge(t, c.what, err)
			} else if err != nil {
				t.Errorf("%s: %v", c.what, err)
			}
		}
	}
}

func TestAForgedWellKnownTypeIsAnError(t *testing.T) {
	s := parse(t, Protobuf, proto3+"package google.protobuf; message Timestamp { string seconds = 1; }")
	if text, err := s.Decode([]byte("\x00\x0a\x01x"), new(NewBudget(4))); err == nil {
		t.Errorf("got %s", text)
	}
}

func TestNothingInAnAnyEscapesTheBudget(t *testing.T) {
	decode := func(s *Schema, payload string) error {
		_, err := s.Decode([]byte("\x00"+payload), new(NewBudget(len(payload))))
		return err
	}
	s := parse(t, Protobuf, proto3+`import "google/protobuf/any.proto"; message M { google.protobuf.Any a = 1; M m = 2; }`)
	const typeURL, content = "\x0a\x02/M", "\x12\x02\x12\x00"
	for _, harmless := range []string{"\x0a\x08" + typeURL + content, "\x12\x00\x12\x00"} {
		if err := decode(s, harmless); err != nil {
			t.Errorf("%q: %v", harmless, err)
		}
	}
	wantError(t, decode(s, "\x0a\x04"+typeURL+"\x0a\x04"+content), "several pieces")
	wantError(t, decode(s, "\x12\x06\x0a\x04"+typeURL+"\x12\x06\x0a\x04"+content), "several pieces")

	// This Any holds itself by default.
	s = parse(t, Protobuf, `syntax = "proto2"; package google.protobuf;
		message Any { optional string type_url = 1; optional bytes value = 2 [default = "\n\024/google.protobuf.Any"]; }`)
	wantError(t, decode(s, "\x0a\x14/google.protobuf.Any"), "has a default")
}
