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

// layoutControls are the control characters that only lay text out, and so are safe on a terminal.
const layoutControls = "\n\t"

// unsafeRune reports whether a terminal would act on r rather than show it. Beside the control characters, these are the marks that
// reverse the direction of text and the Unicode line and paragraph separators.
func unsafeRune(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape spells out control characters, other than those in keep, and bytes that are not UTF-8.
func escape(s, keep string) string {
	var b strings.Builder
	b.Grow(len(s))
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		notUTF8 := size == 1 && r == utf8.RuneError
		unsafeByte := size == 1 && unsafeRune(r) && !strings.ContainsRune(keep, r)
		switch {
		case notUTF8, unsafeByte:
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

// forStdout escapes s for a terminal. A pipe or a file gets it untouched.
func (a *app) forStdout(s, keep string) string {
	if a.OutTerminal {
		return escape(s, keep)
	}
	return s
}

// remark prints a line that is not part of the result, on standard error.
func (a *app) remark(format string, args ...any) {
	fmt.Fprintln(a.Err, escape(fmt.Sprintf(format, args...), layoutControls))
}

// writeJSON writes one value and a newline. It also escapes the characters that JSON allows but a terminal acts on. Those can occur
// only inside strings, so the value stays the same.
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

// plural gives "1 batch" or "2 batches".
func plural[N int | int16 | int32 | int64](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ch"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// byteSize gives "512 B" or "1.5 MiB".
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
