//go:build clients

package clients

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/schema"
)

// avroType returns a type, a valid default for it, and its kind. Kinds that differ may share a union.
func avroType(d *dice, depth int, inUnion bool) (text, value, kind string) {
	// A named type's name follows from its place, so that none is defined twice.
	name := fmt.Sprintf(`"name":"%s%s%d"`, d.pick(0, "", "", "", "a.", "b."), d.pick(1, "T", "T", "T", "U"), d.path) +
		d.pick(2, "", "", `,"doc":"d\n"`, fmt.Sprintf(`,"aliases":["T%d","a.U%[1]d"]`, d.path), `,"x":{"b":1,"a":[]}`)
	kinds := []string{"plain", "plain", "enum", "fixed", "array", "map", "record", "record", "union", "union"}
	if depth == 0 {
		kinds = kinds[:4]
	} else if inUnion {
		kinds = kinds[:8]
	}

	switch kind := d.pick(3, kinds...); kind {
	case "enum":
		symbols := d.pick(4, `"A"`, `"A","B"`, `"B","A","C"`)
		return `{"symbols":[` + symbols + `],"type":"enum",` + name + d.pick(5, "", `,"default":"A"`) + "}", `"A"`, name
	case "fixed":
		size := 1 + d.roll(4, 2)
		return fmt.Sprintf(`{"size":%d,"type":"fixed",%s}`, size, name), `"` + strings.Repeat("x", size) + `"`, name
	case "array", "map":
		element, _, _ := avroType(d.at(6), depth-1, false)
		if kind == "array" {
			return `{"items":` + element + `,"type":"array"}`, "[]", kind
		}
		return `{"type":"map","values":` + element + "}", "{}", kind
	case "record":
		text, value = avroRecord(d, depth, name, "")
		return text, value, name
	case "union":
		var branches []string
		seen := map[string]bool{}
		for i := range 1 + d.roll(4, 3) {
			if text, own, kind := avroType(d.at(10+i), depth-1, true); !seen[kind] {
				seen[kind], branches = true, append(branches, text)
				if i == 0 {
					value = own
				}
			}
		}
		return "[" + strings.Join(branches, ",") + "]", value, "union"
	}
	kind = d.pick(4, "null", "boolean", "int", "long", "float", "double", "string", "bytes")
	value = map[string]string{"null": "null", "boolean": "true", "int": "1", "long": "1", "float": "1.5", "double": "1.5"}[kind]
	if value == "" {
		value = `"x"`
	}
	return fmt.Sprintf(d.pick(5, `"%s"`, `{"type":"%s"}`, `{"p":"q","type":"%s"}`), kind), value, kind
}

func avroRecord(d *dice, depth int, name, lastField string) (text, value string) {
	var fields, values []string
	for i := range 3 {
		d := d.at(20 + i)
		if d.roll(30, 3) == 0 {
			continue
		}
		typ, value, _ := avroType(d, depth-1, false)
		field := fmt.Sprint(d.pick(31, "f", "f", "g"), i)
		alias := fmt.Sprintf(`,"aliases":["%c%d"]`, 'f'+'g'-field[0], i) // It is the name that the field does not have.
		withDefault := `,"default":` + value
		if strings.HasPrefix(value, `{"`) {
			withDefault = "" // Avro's reader renames the writer's fields by their aliases, and then trips over such a default.
		}
		fields = append(fields, `{"type":`+typ+`,"name":"`+field+`"`+d.pick(32, "", withDefault)+
			d.pick(33, "", alias, `,"p":1,"order":"ignore","doc":""`)+"}")
		values = append(values, `"`+field+`":`+value)
	}
	if lastField != "" {
		fields = append(fields, lastField)
	}
	return `{"type":"record",` + name + `,"fields":[` + strings.Join(fields, ",") + "]}", "{" + strings.Join(values, ",") + "}"
}

func avroSchema(d *dice) string {
	text, _ := avroRecord(d, 3, `"name":"Root","namespace":"n"`, d.pick(40, "", "", `{"name":"next","type":["null","int","Root"]}`))
	return text
}

// Apache Avro must agree on each verdict and on the stored text, and must read the data of each compatible pair in which no type
// changes its namespace. Klamm must turn that library's data into JSON and back.
func TestJudgeAvro(t *testing.T) {
	var pairs [][2]string
	var input strings.Builder
	for seed := range *judgedPairs / 2 {
		first, second := pairOfDice(seed)
		a, b := avroSchema(first), avroSchema(second)
		if seed%2 == 0 {
			oneNamespace := strings.NewReplacer(`"a.`, `"`, `"b.`, `"`)
			a, b = oneNamespace.Replace(a), oneNamespace.Replace(b)
		}
		pairs = append(pairs, [2]string{a, b}, [2]string{b, a})
		fmt.Fprintf(&input, "%s\t%s\n%[2]s\t%[1]s\n", a, b)
	}
	path := filepath.Join(t.TempDir(), "pairs")
	must(t, os.WriteFile(path, []byte(input.String()), 0o600))
	lines := run(t, "avro", java(t, "avro", "AvroJudge", path))
	if len(lines) != len(pairs) {
		t.Fatalf("%d of %d pairs were judged", len(lines), len(pairs))
	}

	counts := map[string]int{}
	for i, line := range lines {
		columns := strings.Split(line, "\t")
		reader, writer := parseSchema(t, schema.Avro, pairs[i][0]), parseSchema(t, schema.Avro, pairs[i][1])
		must(t, writer.CheckNew())
		reasons := schema.Incompatibilities(reader, writer)
		// The specification and Avro's checker ignore a type's namespace, and Avro's own reader does not always.
		mustRead := reasons == nil && i/2%2 == 0
		if (reasons == nil) != (columns[0] == "COMPATIBLE") || mustRead && columns[2] != "read" {
			t.Errorf("reader %s\nwriter %s\nKlamm says %v, and Avro %s, %s", reader.Text(), writer.Text(), reasons, columns[0], columns[2])
		}
		if writer.Text() != columns[1] {
			t.Errorf("Klamm stores\n%s, and Avro prints\n%s", writer.Text(), columns[1])
		}
		for _, data := range columns[3:] {
			checkRoundTrip(t, writer, data)
		}
		if t.Failed() {
			return
		}
		if reader.Text() != writer.Text() {
			counts[columns[0]]++
		}
	}
	t.Log("pairs that differ:", counts)
	if min(counts["COMPATIBLE"], counts["INCOMPATIBLE"]) < len(pairs)/10 {
		t.Error("the pairs are too one-sided to show anything")
	}
}

func parseSchema(t *testing.T, format schema.Format, text string) *schema.Schema {
	t.Helper()
	s, err := schema.Parse(schema.Source{Format: format, Text: text})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return s
}

func checkRoundTrip(t *testing.T, s *schema.Schema, inHex string) {
	t.Helper()
	data, err := hex.DecodeString(inHex)
	must(t, err)
	budget := schema.NewBudget(len(data))
	must(t, s.Check(data, &budget))
	text, err := s.Decode(data, &budget)
	must(t, err)
	if again, err := s.Encode(nil, text, ""); err != nil || !bytes.Equal(again, data) {
		t.Fatalf("with %s\n%x becomes %s and then\n%x, %v", s.Text(), data, text, again, err)
	}
}
