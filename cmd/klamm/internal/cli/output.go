package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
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

// table is rows of cells, whose columns line up.
type table [][]string

func newTable(headings ...any) *table { return new(table).add(headings...) }

// line is a table that is one sentence.
func line(format string, args ...any) *table { return newTable(fmt.Sprintf(format, args...)) }

func (t *table) add(cells ...any) *table {
	row := make([]string, len(cells))
	for i, value := range cells {
		row[i] = cmp.Or(cell(value), "-")
	}
	*t = append(*t, row)
	return t
}

// orNothing drops a table that has only its headings.
func (t *table) orNothing() *table {
	if len(*t) == 1 {
		return new(table)
	}
	return t
}

func cell(value any) string {
	switch v := value.(type) {
	case []int32:
		return strings.ReplaceAll(strings.Trim(fmt.Sprint(v), "[]"), " ", ",")
	case *int64:
		if v == nil {
			return ""
		}
		return fmt.Sprint(*v)
	}
	return fmt.Sprint(value)
}

// print writes a command's result: value with --json, and otherwise the tables.
func (a *app) print(value any, tables ...*table) error {
	if a.json {
		return writeJSON(a.Out, value, "  ")
	}
	var blocks []string
	for _, t := range tables {
		if len(*t) > 0 {
			blocks = append(blocks, a.render(*t))
		}
	}
	_, err := io.WriteString(a.Out, strings.Join(blocks, "\n"))
	return err
}

// widestColumn keeps one very long name from padding every row.
const widestColumn = 80

func (a *app) render(t table) string {
	widths := map[int]int{}
	for _, row := range t {
		for i := range row {
			row[i] = a.shown(row[i], "")
			if i < len(row)-1 {
				widths[i] = max(widths[i], min(utf8.RuneCountInString(row[i]), widestColumn))
			}
		}
	}
	var b strings.Builder
	for _, row := range t {
		for i, cell := range row[:len(row)-1] {
			fmt.Fprintf(&b, "%-*s  ", widths[i], cell)
		}
		b.WriteString(row[len(row)-1] + "\n")
	}
	return b.String()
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

// progress reports on long work: in place on a terminal, and now and then to a log.
type progress struct {
	*app
	last  time.Time
	width int // of the line that is on the terminal
}

func (a *app) newProgress() *progress { return &progress{app: a, last: time.Now()} }

// due reports whether update would show anything.
func (p *progress) due() bool {
	if p.ErrTerminal {
		return time.Since(p.last) >= 200*time.Millisecond
	}
	return time.Since(p.last) >= 5*time.Second
}

func (p *progress) update(format string, args ...any) {
	if !p.due() {
		return
	}
	p.last = time.Now()
	status := escape(fmt.Sprintf(format, args...), "")
	if !p.ErrTerminal {
		fmt.Fprintln(p.Err, status)
		return
	}
	fmt.Fprintf(p.Err, "\r%-*s", p.width, status)
	p.width = max(p.width, len(status))
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprintf(p.Err, "\r%*s\r", p.width, "")
		p.width = 0
	}
}

// atMost cuts a table with headings down to n rows.
func (t *table) atMost(n int) *table {
	if more := len(*t) - 1 - n; more > 1 {
		*t = append((*t)[:n+1], []string{fmt.Sprintf("and %d more, which --json lists", more)})
	}
	return t
}
