package console

import (
	"net/http/httptest"
	"slices"
	"testing"
)

func TestTableFillsOnlyTheRowsThatItMust(t *testing.T) {
	type row struct{ id, lag int }
	for _, test := range []struct {
		query                string
		first, total, filled int
	}{
		{"", 0, 1000, pageRows},
		{"sort=-id", 999, 1000, pageRows},
		{"sort=id&from=900", 900, 1000, 100},
		{"from=5000", 800, 1000, pageRows},
		{"q=+ODD", 1, 500, pageRows},
		{"sort=-lag", 9, 1000, 1000},
		{"sort=-lag&q=even", 8, 500, 500},
		{"unhealthy=1", 7, 300, 1000},
	} {
		rows, filled := make([]row, 1000), 0
		for i := range rows {
			rows[i].id = i
		}
		shown, err := newTable(&pageRequest{Request: httptest.NewRequest("GET", "/?"+test.query, nil)}, rows, tableSpec[row]{
			columns: []column[row]{
				sortedColumn("ID", func(r row) int { return r.id }), numberColumn("Lag", func(r row) int { return r.lag }).filled(),
			},
			search:    func(r row) string { return []string{"even", "odd"}[r.id%2] },
			unhealthy: func(r row) bool { return r.lag > 6 }, unhealthyNeedsFill: true,
			fill: func(rows []row) {
				filled += len(rows)
				for i := range rows {
					rows[i].lag = rows[i].id % 10
				}
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		unfilled := slices.ContainsFunc(shown.Rows, func(r row) bool { return r.lag != r.id%10 })
		if shown.Rows[0].id != test.first || shown.Pager.Total != test.total || filled != test.filled || unfilled {
			t.Errorf("%+v: the first is %d of %d, and %d were filled", test, shown.Rows[0].id, shown.Pager.Total, filled)
		}
	}
}
