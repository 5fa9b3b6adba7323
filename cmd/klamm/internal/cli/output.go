package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/printable"
)

// layoutControls are the control characters that only lay text out, and so are safe on a terminal.
const layoutControls = "\n\t"

// escape spells out control characters, other than those in keep, and bytes that are not UTF-8.
func escape(s, keep string) string { return printable.Escape(s, keep) }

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
		if r != '\n' && printable.Unsafe(r) {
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
