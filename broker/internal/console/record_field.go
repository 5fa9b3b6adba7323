package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/printable"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxFieldBytes is how much of a key, a value or a header a list shows.
	maxFieldBytes = 4 << 10
	// maxIndentBytes bounds the white space that JSON is given. It grows with the square of the depth of nesting.
	maxIndentBytes = 8 << 20
	// layoutControls are the control characters that a page shows as what they do.
	layoutControls = "\n\r\t"
	hexLineBytes   = 16
)

// The ways in which a field can be shown. Without one, its bytes decide.
const (
	asText = "text"
	asJSON = "json"
	asHex  = "hex"
)

// field is a key, a value or a half of a header, as it is shown. Note says how Text differs from the bytes, if it does.
type field struct {
	Text, Note string
}

func wholePart(data []byte) private.Part { return private.Part{Bytes: data, Size: len(data)} }

// newField shows the start of a field in a list: as text, or in hex if it is binary.
func newField(part private.Part) field {
	if part.Bytes == nil {
		return field{Note: "null"}
	}
	part.Bytes = part.Bytes[:min(len(part.Bytes), maxFieldBytes)]

	var shown field
	if isText(part) {
		shown.Text = printable.Escape(string(part.Bytes), layoutControls)
	} else {
		shown = field{Text: fmt.Sprintf("% x", part.Bytes), Note: "hex "}
	}
	if !part.Whole() {
		shown.Note += "first 4 KiB of " + formatCount(part.Size) + " bytes"
	}
	return shown
}

// isText tells text from binary data, which may well be valid UTF-8: a small integer is, and so is much Avro and Protobuf. Text has
// no NUL, and few other control characters. A part may begin or end within a character.
func isText(part private.Part) bool {
	unusual := 0
	for at := 0; at < len(part.Bytes); {
		r, size := utf8.DecodeRune(part.Bytes[at:])
		atCut := !part.Whole() && (at < utf8.UTFMax || at >= len(part.Bytes)-utf8.UTFMax)
		switch {
		case r == 0, r == utf8.RuneError && size == 1 && !atCut:
			return false
		case printable.Unsafe(r) && !strings.ContainsRune(layoutControls, r):
			unusual++
		}
		at += size
	}
	return unusual*10 <= len(part.Bytes)
}

// showField shows all of a part, which begins at the byte start of its field, in the way that was asked for.
func showField(part private.Part, start int, way string) field {
	switch {
	case part.Bytes == nil:
		return field{Note: "null"}
	case len(part.Bytes) == 0:
		return field{}
	case way == asHex, way != asText && !isText(part):
		return field{Text: string(appendHexDump(nil, part.Bytes, start)), Note: "as hex"}
	}

	note := "as text"
	if way != asText {
		indented, whyNot := indentJSON(part)
		switch {
		case whyNot == "":
			part.Bytes, note = indented, "as JSON"
		case way == asJSON:
			note = "as text, since " + whyNot
		}
	}
	return field{Text: printable.Escape(string(part.Bytes), layoutControls), Note: note}
}

// indentJSON changes nothing but white space, so numbers keep their digits and objects their order.
func indentJSON(part private.Part) (indented []byte, whyNot string) {
	switch {
	case !part.Whole():
		return nil, "it takes more than one page"
	case !json.Valid(part.Bytes):
		return nil, "it is not JSON"
	case indentBytes(part.Bytes) > maxIndentBytes:
		return nil, "it is nested too deeply"
	}
	var out bytes.Buffer
	_ = json.Indent(&out, part.Bytes, "", "  ") // It fails only on what is not valid.
	return out.Bytes(), ""
}

// indentBytes returns at least the number of spaces that the lines of a valid document begin with, once it is indented.
func indentBytes(document []byte) (total int) {
	depth, inString := 0, false
	for at := 0; at < len(document); at++ {
		switch c := document[at]; {
		case c == '\\':
			at++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{', c == '[':
			depth++
			total += 2 * depth
		case c == '}', c == ']':
			depth--
			total += 2 * depth
		case c == ',':
			total += 2 * depth
		}
	}
	return total
}

// appendHexDump writes lines of a position, sixteen bytes and their ASCII. Unlike hex.Dump, it can count from any position.
func appendHexDump(dst, data []byte, position int) []byte {
	for ; len(data) > 0; position += hexLineBytes {
		line := data[:min(len(data), hexLineBytes)]
		data = data[len(line):]
		dst = fmt.Appendf(dst, "%08x  % -47x  ", position, line)
		for _, c := range line {
			if c < ' ' || c > '~' {
				c = '.'
			}
			dst = append(dst, c)
		}
		dst = append(dst, '\n')
	}
	return dst
}

// showInLine shows all of a header's name or value, without the lines of a dump or of JSON.
func showInLine(data []byte, way string) field {
	switch {
	case data == nil:
		return field{Note: "null"}
	case way == asHex, way != asText && !isText(wholePart(data)):
		return field{Text: fmt.Sprintf("% x", data), Note: "hex "}
	}
	return field{Text: printable.Escape(string(data), layoutControls)}
}
