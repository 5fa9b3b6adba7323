package subjects

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// maxIndentBytes bounds the spaces that Pretty adds, which would otherwise grow with a text's size times its depth.
const maxIndentBytes = 8 << 20

// Pretty lays out a schema that is JSON with one member to a line. The result ends in a newline.
func Pretty(text string) string {
	var indented bytes.Buffer
	if indentBytes(text) <= maxIndentBytes && json.Indent(&indented, []byte(text), "", "  ") == nil {
		text = indented.String()
	}
	return strings.TrimRight(text, "\n") + "\n"
}

// indentBytes is about how many spaces Pretty would add to a JSON text.
func indentBytes(text string) (spaces int) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
			spaces += 4 * depth
		case c == '}' || c == ']':
			depth--
		case c == ',':
			spaces += 2 * depth
		}
	}
	return spaces
}

// Diff returns the differences between two schemas as a unified diff, or "" if there are none.
func Diff(oldName string, old Schema, newName string, next Schema) string {
	unified := string(diff.Diff(oldName, []byte(old.describe()), newName, []byte(next.describe())))
	_, unified, _ = strings.Cut(unified, "\n") // The first line is a command.
	return unified
}

// describe is the text, and then all else that makes one schema differ from another.
func (s Schema) describe() string {
	var text strings.Builder
	text.WriteString(Pretty(s.Text))
	for _, ref := range s.References {
		fmt.Fprintf(&text, "reference %s: %s, version %d\n", ref.Name, ref.Subject, ref.Version)
	}
	if len(s.Metadata) > 0 {
		text.WriteString("metadata: " + Pretty(string(s.Metadata)))
	}
	if len(s.RuleSet) > 0 {
		text.WriteString("rules: " + Pretty(string(s.RuleSet)))
	}
	return text.String()
}
