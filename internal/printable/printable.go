// Package printable makes what clients have written safe to show. It is not a supported API, and has no state and no locks.
package printable

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Unsafe reports whether a terminal or a browser would act on r rather than show it. Beside the control characters, these are the
// marks that reverse the direction of text and the Unicode line and paragraph separators.
func Unsafe(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape spells out control characters, other than those in keep, and bytes that are not UTF-8.
func Escape(s, keep string) string {
	var b strings.Builder
	b.Grow(len(s))
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		notUTF8 := size == 1 && r == utf8.RuneError
		unsafeByte := size == 1 && Unsafe(r) && !strings.ContainsRune(keep, r)
		switch {
		case notUTF8, unsafeByte:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case size > 1 && Unsafe(r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}
