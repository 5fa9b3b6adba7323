package registry

import (
	"bytes"
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// decodeSchemaValue is json.Unmarshal, made faster, since it decides how long a new leader takes to load the topic.
//
// Most of a value is the schema's text, which package json would go over three times. So the text is read here, and package json gets
// the rest with a mark in its place. Unless the mark comes back as the text, the wrong string was taken, and package json does it all.
func decodeSchemaValue(value []byte) (decoded schemaValue, err error) {
	const member, mark, markInJSON = `"schema":"`, "\x00", `\u0000`
	before, rest, _ := bytes.Cut(value, []byte(member))
	text, length := readPlainString(rest)
	if length >= 0 {
		marked := slices.Concat(before, []byte(member+markInJSON), rest[length:])
		isOnlyMark := bytes.Count(marked, []byte(markInJSON)) == 1
		if isOnlyMark && json.Unmarshal(marked, &decoded) == nil && decoded.Text == mark {
			decoded.Text = string(text)
			return decoded, nil
		}
	}

	decoded = schemaValue{}
	err = json.Unmarshal(value, &decoded)
	return decoded, err
}

// readPlainString reads a JSON string from after its opening quote, and returns how many bytes lie before the closing one. That is -1
// for a string that is malformed or has one of the rarer escapes.
func readPlainString(data []byte) (text []byte, length int) {
	text = make([]byte, 0, len(data))
	for i := 0; i < len(data) && data[i] >= ' '; i++ {
		c := data[i]
		if c == '"' && utf8.Valid(text) {
			return text, i
		}
		if c == '"' {
			break
		}
		if c == '\\' && i+1 < len(data) {
			i++
			c = data[i]
			switch c {
			case 'n':
				c = '\n'
			case 't':
				c = '\t'
			case '"', '\\':
			default:
				return nil, -1
			}
		}
		text = append(text, c)
	}
	return nil, -1
}
