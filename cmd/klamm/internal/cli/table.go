package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// table is rows of cells, whose columns line up. The first row is usually the headings.
type table [][]string

func newTable(headings ...any) *table { return new(table).add(headings...) }

// sentenceTable is a table that is one sentence.
func sentenceTable(format string, args ...any) *table { return newTable(fmt.Sprintf(format, args...)) }

// add appends a row. An empty cell becomes "-", so that tools that split at spaces still find every column.
func (t *table) add(cells ...any) *table {
	row := make([]string, len(cells))
	for i, value := range cells {
		row[i] = cmp.Or(formatCell(value), "-")
	}
	*t = append(*t, row)
	return t
}

// dropIfEmpty drops a table that has only its headings.
func (t *table) dropIfEmpty() *table {
	if len(*t) == 1 {
		return new(table)
	}
	return t
}

// truncate cuts a table with headings down to n rows and a count of the rest. One row too many stays, as the count would be no shorter.
func (t *table) truncate(n int) *table {
	if more := len(*t) - 1 - n; more > 1 {
		*t = append((*t)[:n+1], []string{fmt.Sprintf("and %d more, which --json lists", more)})
	}
	return t
}

// formatCell gives a list of IDs as "1,2,3", and a number that is not known as "".
func formatCell(value any) string {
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

// render pads every cell but the last of its row. It escapes the cells first, since that changes their width.
func (a *app) render(t table) string {
	widths := map[int]int{}
	for _, row := range t {
		for i := range row {
			row[i] = a.forStdout(row[i], "")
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
