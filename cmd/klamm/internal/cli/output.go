package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// layout is the control characters that only lay text out.
const layout = "\n\t"

// unsafeRune reports whether a terminal would act on r rather than show it.
func unsafeRune(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape spells out control characters, other than those in keep, and bytes that are not UTF-8.
func escape(s, keep string) string {
	var b strings.Builder
	b.Grow(len(s))
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case size == 1 && (r == utf8.RuneError || unsafeRune(r) && !strings.ContainsRune(keep, r)):
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case size > 1 && unsafeRune(r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// shown is s as standard output gets it: text on a terminal, and untouched anywhere else.
func (a *app) shown(s, keep string) string {
	if a.OutTerminal {
		return escape(s, keep)
	}
	return s
}

// remark prints a line that is not part of the result.
func (a *app) remark(format string, args ...any) {
	fmt.Fprintln(a.Err, escape(fmt.Sprintf(format, args...), layout))
}

// writeJSON also escapes the characters that JSON allows but a terminal acts on.
func writeJSON(w io.Writer, value any, indent string) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	safe := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		if r != '\n' && unsafeRune(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	_, err := w.Write(safe)
	return err
}

// count is n with its noun.
func count[N int | int16 | int32 | int64](n N, noun string) string {
	if n != 1 {
		if noun += "s"; strings.HasSuffix(noun, "chs") {
			noun = noun[:len(noun)-1] + "es"
		}
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func byteSize(n int64) string {
	size, unit := float64(n), -1
	for ; size >= 1024; size /= 1024 {
		unit++
	}
	if unit < 0 {
		return fmt.Sprintf("%d B", n)
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}
