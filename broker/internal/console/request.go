package console

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
)

// pageRows is the length of a table before it goes on to another page.
const pageRows = 200

// pageRequest is one request for a page, with its view of the cluster and its user's rights.
type pageRequest struct {
	*http.Request
	options *Options
	view    *inspect.View
	may     Rights
}

func (r *pageRequest) mayDescribeTopic(name string) bool {
	return r.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, name)
}

// searchText returns what the user has typed into the page's filter.
func (r *pageRequest) searchText() string { return r.FormValue("q") }

// matchesSearch reports whether a name contains the search text, in any case.
func (r *pageRequest) matchesSearch(name string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(strings.TrimSpace(r.searchText())))
}

// numberParam reads a query parameter that may be absent.
func (r *pageRequest) numberParam(name string, ifAbsent int64) (int64, error) {
	text := r.FormValue(name)
	if text == "" {
		return ifAbsent, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < 0 {
		return 0, statusError{http.StatusBadRequest, name + " must be a whole number, 0 or more"}
	}
	return number, nil
}

// pager describes the part of a table that is shown.
type pager struct {
	First, Last, Total int    // Rows are counted from 1.
	Previous, Next     string // They are links, and empty at the table's ends.
}

// paginate returns the rows that the parameter "from" asks for.
func paginate[T any](r *pageRequest, rows []T) ([]T, pager, error) {
	asked, err := r.numberParam("from", 0)
	if err != nil {
		return nil, pager{}, err
	}
	from := int(min(asked, int64(len(rows))))
	to := min(from+pageRows, len(rows))

	shown := pager{First: from + 1, Last: to, Total: len(rows)}
	if from > 0 {
		shown.Previous = r.linkToRow(max(0, from-pageRows))
	}
	if to < len(rows) {
		shown.Next = r.linkToRow(to)
	}
	return rows[from:to], shown, nil
}

// linkToRow keeps the other parameters. It is relative, like all the console's links, so that a proxy may add a path prefix.
func (r *pageRequest) linkToRow(row int) string {
	query := r.URL.Query()
	query.Set("from", strconv.Itoa(row))
	return "?" + query.Encode()
}
