package console

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// pageRows is the length of a table before it goes on to another page.
const pageRows = 200

// column is one column of a table of rows of type T. The template writes the cells, in the order of the columns.
type column[T any] struct {
	name    string
	numeric bool
	// compare is nil for a column of links, by which nothing can be sorted.
	compare func(a, b T) int
	// plain is set for a column that shows its heading, although nothing can be sorted by it.
	plain bool
	// needsFill is set if compare reads what tableSpec.fill writes.
	needsFill bool
}

// sortedColumn is aligned to the left, and sorts in rising order first.
func sortedColumn[T any, V cmp.Ordered](name string, value func(T) V) column[T] {
	return column[T]{name: name, compare: func(a, b T) int { return cmp.Compare(value(a), value(b)) }}
}

// numberColumn is aligned to the right, as its cells must be by the class "n", and sorts the largest first.
func numberColumn[T any, V cmp.Ordered](name string, value func(T) V) column[T] {
	c := sortedColumn(name, value)
	c.numeric = true
	return c
}

// plainColumn is for values that are known only for the rows on the page.
func plainColumn[T any](name string) column[T] { return column[T]{name: name, plain: true} }

// linkColumn has no heading but for screen readers.
func linkColumn[T any](name string) column[T] { return column[T]{name: name} }

// filled marks a column whose values come from tableSpec.fill.
func (c column[T]) filled() column[T] {
	c.needsFill = true
	return c
}

// key is the column's name in the parameter "sort", where a minus before it asks for falling order.
func (c column[T]) key() string { return strings.ReplaceAll(strings.ToLower(c.name), " ", "_") }

// tableSpec says how a list is sorted and filtered. It reads the parameters q, unhealthy, sort and from.
type tableSpec[T any] struct {
	// noun is what the rows are, in the plural.
	noun string
	// prefix goes before the parameters' names, to keep a page's further tables apart from its first.
	prefix  string
	columns []column[T]
	// order is the value of "sort" by which the rows come unless the user asks otherwise. If it is empty, they stay as they are given.
	order string
	// search, if set, returns the text in which the filter looks.
	search func(T) string
	// unhealthy, if set, says which rows need attention. A row whose state is not known does.
	unhealthy func(T) bool
	// fill, if set, adds what is costly to learn. It gets only the rows that are shown, unless their choice depends on it.
	fill               func([]T)
	unhealthyNeedsFill bool
}

// table is the part of a list that is shown. A template writes its Rows between the templates "table" and "end-table", and may put
// "filters" before them.
type table[T any] struct {
	Rows     []T
	Noun     string
	Prefix   string
	Headings []heading
	Pager    pager

	CanSearch, CanFilter bool
	Search               string
	OnlyUnhealthy        bool
	// Kept has the page's other parameters, which the filters must send along.
	Kept url.Values
}

type heading struct {
	Plain      bool
	Name, Link string
	Numeric    bool
	Order      string // It is the value of aria-sort, or empty.
}

// newTable filters, sorts and cuts the rows as the request asks. It reorders the slice that it is given.
func newTable[T any](r *pageRequest, rows []T, spec tableSpec[T]) (*table[T], error) {
	t := &table[T]{Noun: spec.noun, Prefix: spec.prefix, CanSearch: spec.search != nil, CanFilter: spec.unhealthy != nil}
	t.Search, t.OnlyUnhealthy = r.text(spec.prefix+"q"), t.CanFilter && r.text(spec.prefix+"unhealthy") != ""
	t.Kept = r.paramsWithout(spec.prefix+"q", spec.prefix+"unhealthy", spec.prefix+"from")

	key, falling := strings.CutPrefix(strings.ToLower(cmp.Or(r.text(spec.prefix+"sort"), spec.order)), "-")
	i := slices.IndexFunc(spec.columns, func(c column[T]) bool { return c.compare != nil && c.key() == key })
	if key != "" && i < 0 {
		return nil, badField("sort", "The %s have no column %q to sort by.", spec.noun, key)
	}
	t.Headings = spec.headings(r, key, falling)

	if t.CanSearch && t.Search != "" {
		wanted := strings.ToLower(t.Search)
		rows = slices.DeleteFunc(rows, func(row T) bool { return !strings.Contains(strings.ToLower(spec.search(row)), wanted) })
	}
	fillsAll := i >= 0 && spec.columns[i].needsFill || t.OnlyUnhealthy && spec.unhealthyNeedsFill
	if fillsAll {
		spec.fill(rows)
	}
	if t.OnlyUnhealthy {
		rows = slices.DeleteFunc(rows, func(row T) bool { return !spec.unhealthy(row) })
	}
	switch {
	case i >= 0 && falling:
		slices.SortStableFunc(rows, func(a, b T) int { return spec.columns[i].compare(b, a) })
	case i >= 0:
		slices.SortStableFunc(rows, spec.columns[i].compare)
	}

	var err error
	t.Rows, t.Pager, err = paginate(r, rows, spec.prefix+"from")
	if err == nil && spec.fill != nil && !fillsAll {
		spec.fill(t.Rows)
	}
	return t, err
}

// headings link each column to its own order, or to the reverse if the table is sorted by it already.
func (spec tableSpec[T]) headings(r *pageRequest, sortedBy string, falling bool) (headings []heading) {
	for _, c := range spec.columns {
		h, nextFalls := heading{Name: c.name, Numeric: c.numeric, Plain: c.plain}, c.numeric
		if c.key() == sortedBy {
			h.Order, nextFalls = "ascending", !falling
			if falling {
				h.Order = "descending"
			}
		}
		if c.compare != nil {
			query := r.paramsWithout(spec.prefix + "from")
			query.Set(spec.prefix+"sort", c.key())
			if nextFalls {
				query.Set(spec.prefix+"sort", "-"+c.key())
			}
			h.Link = "?" + query.Encode()
		}
		headings = append(headings, h)
	}
	return headings
}

func (r *pageRequest) paramsWithout(names ...string) url.Values {
	query := r.URL.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool { return slices.Contains(names, name) })
	return query
}

// pager describes the part of a table that is shown.
type pager struct {
	First, Last, Total int    // Rows are counted from 1.
	Previous, Next     string // They are links, and empty at the table's ends.
}

// paginate returns the rows from the one that a parameter names. If the list has shrunk below that, it returns the last ones.
func paginate[T any](r *pageRequest, rows []T, param string) ([]T, pager, error) {
	asked, err := r.numberParam(param, 0)
	if err != nil {
		return nil, pager{}, err
	}
	from := max(0, len(rows)-pageRows)
	if asked < int64(len(rows)) {
		from = int(asked)
	}
	to := min(from+pageRows, len(rows))

	linkToRow := func(row int) string {
		query := r.URL.Query()
		query.Set(param, strconv.Itoa(row))
		return "?" + query.Encode()
	}
	shown := pager{First: from + 1, Last: to, Total: len(rows)}
	if from > 0 {
		shown.Previous = linkToRow(max(0, from-pageRows))
	}
	if to < len(rows) {
		shown.Next = linkToRow(to)
	}
	return rows[from:to], shown, nil
}
