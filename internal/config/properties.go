package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// propertyBlanks are the characters that java.util.Properties takes for white space.
const propertyBlanks = " \t\f"

var (
	lineBreak = lazyRegexp(`\r\n|\r|\n`)
	// propertyLine splits a logical line into its key and its value.
	propertyLine = lazyRegexp(`(?s)^((?:[^\\=: \t\f]|\\.)*)[ \t\f]*[=:]?[ \t\f]*(.*)$`)
	// propertyEscape matches a run of UTF-16 units, a continued line, any other escape, or a final backslash.
	propertyEscape = lazyRegexp(`(?s)(?:\\u[0-9a-fA-F]{4})+|\\(?:\r\n|\r|\n)[ \t\f]*|\\.?`)
)

// parseProperties reads text as java.util.Properties does, which no Go library matches. The one difference is that a line
// which is valid UTF-8 is read as that, and not as Latin-1. Errors quote nothing, since any line may hold a password.
func parseProperties(content []byte) (map[string]string, error) {
	if strings.ContainsRune(string(content), 0) {
		return nil, errors.New("not text: save it as UTF-8")
	}
	values := map[string]string{}
	lines := lineBreak().Split(string(content), -1)

	// A logical line is one setting, which may be continued over several lines.
	var logical string
	for i, line := range lines {
		line = strings.TrimLeft(line, propertyBlanks)
		isComment := strings.HasPrefix(line, "#") || strings.HasPrefix(line, "!")
		if logical == "" && isComment {
			continue
		}
		if !utf8.ValidString(line) {
			// This cannot fail, since every byte is a character of Latin-1.
			line, _ = charmap.ISO8859_1.NewDecoder().String(line)
		}

		// A final backslash continues the line, unless it is itself escaped.
		backslashes := len(line) - len(strings.TrimRight(line, `\`))
		continued := backslashes%2 == 1
		if continued {
			line = line[:len(line)-1]
		}
		logical += line
		if logical == "" || continued && i < len(lines)-1 {
			continue
		}

		parts := propertyLine().FindStringSubmatch(logical)
		key, keyErr := unescapeProperty(parts[1])
		value, valueErr := unescapeProperty(parts[2])
		if err := errors.Join(keyErr, valueErr); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		values[key] = value
		logical = ""
	}
	return values, nil
}

// unescapeProperty resolves the backslashes of a key or a value.
func unescapeProperty(text string) (string, error) {
	var err error
	plain := propertyEscape().ReplaceAllStringFunc(text, func(escape string) string {
		switch {
		case escape == `\`, escape[1] == '\r', escape[1] == '\n':
			return ""
		case escape == `\u`:
			err = errors.New(`\u must be followed by four hexadecimal digits; write a backslash as \\`)
			return ""
		case escape[1] == 'u':
			decoded, whole := decodeUnits(escape)
			if !whole {
				err = errors.New(`a \u escape is half of a surrogate pair`)
			}
			return decoded
		}
		if i := strings.IndexByte("tnrf", escape[1]); i >= 0 {
			return "\t\n\r\f"[i : i+1]
		}
		return escape[1:]
	})
	return plain, err
}

// decodeUnits decodes a run of \uXXXX escapes, and reports whether every surrogate had its partner.
func decodeUnits(escapes string) (string, bool) {
	var units []uint16
	for _, digits := range strings.Split(escapes, `\u`)[1:] {
		unit, _ := strconv.ParseUint(digits, 16, 16) // The pattern has matched four hexadecimal digits.
		units = append(units, uint16(unit))
	}

	// A lone surrogate decodes to U+FFFD, so there must be no more of those than the text spelled out.
	decoded := string(utf16.Decode(units))
	return decoded, strings.Count(decoded, "\uFFFD") == strings.Count(strings.ToLower(escapes), `\ufffd`)
}
