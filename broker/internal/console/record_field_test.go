package console

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol/private"
)

func TestFieldsAreReadable(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for _, c := range []struct {
		data, way string
		want      field
	}{
		{"\x00\x00\x00\x2a", "", field{"00000010  00 00 00 2a" + strings.Repeat(" ", 38) + "...*\n", "as hex"}},
		{"\x00\x00\x00\x2a", asText, field{`\x00\x00\x00*`, "as text"}},
		{"\x1b[31mthe disk is nearly full\u202e\n", "", field{`\x1b[31mthe disk is nearly full\u202e` + "\n", "as text"}},
		{`{"n":9007199254740993}`, "", field{"{\n  \"n\": 9007199254740993\n}", "as JSON"}},
		{`{"n":`, asJSON, field{`{"n":`, "as text, since it is not JSON"}},
		{deep, asJSON, field{deep, "as text, since it is nested too deeply"}},
	} {
		if got := showField(wholePart([]byte(c.data)), 16, c.way); got != c.want {
			t.Errorf("%.30q as %q: got %.80q, want %.80q", c.data, c.way, got, c.want)
		}
	}

	for data, note := range map[string]string{"\x08\x01\x12\x02hi": "hex ", "x" + strings.Repeat("ä", 3000): "first 4 KiB of 6,001 bytes"} {
		if got := newField(wholePart([]byte(data))); got.Note != note {
			t.Errorf("%.30q has the note %q, want %q", data, got.Note, note)
		}
	}
}

func FuzzIndentBytes(f *testing.F) {
	f.Add([]byte(`{"a":["]]\"",{"b":[1,2]},[]]}`))
	f.Fuzz(func(t *testing.T, document []byte) {
		var indented bytes.Buffer
		if json.Indent(&indented, bytes.TrimSpace(document), "", "  ") != nil {
			return
		}
		spaces := 0
		for line := range bytes.Lines(indented.Bytes()) {
			spaces += len(line) - len(bytes.TrimLeft(line, " "))
		}
		if bound := indentBytes(document); spaces > bound {
			t.Errorf("%q gets %d spaces, and not at most %d", document, spaces, bound)
		}
	})
}

func FuzzResumeToken(f *testing.F) {
	f.Add("0_-2_-1_-1.2_17_9223372036854775807_3")
	f.Fuzz(func(t *testing.T, cursors string) {
		var first, second find.Search
		if resume(&first, strings.Repeat("0", 2*len(private.SearchArgs{}.TopicID))+"."+cursors, 3) != nil || resumeToken(&first) == "" {
			return
		}
		if err := resume(&second, resumeToken(&first), 3); err != nil || !reflect.DeepEqual(first.Args, second.Args) {
			t.Errorf("%+v became %+v: %v", first.Args, second.Args, err)
		}
	})
}
