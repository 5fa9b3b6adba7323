// Package console serves the read-only web pages. They are rendered here, through
// html/template, so that whatever clients have written stays text; one script
// refreshes them and draws the chart.
package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxPages is how many pages are put together at once; more get status 503.
	maxPages = 8
	// pageRows is the length of a table before it goes on to another page.
	pageRows = 200
)

//go:embed templates static
var files embed.FS

// Rights says whether a request's user may do something to a resource.
type Rights func(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool

// Options is what the console shows.
type Options struct {
	NodeID     int32
	Images     *image.Feed
	Dial       inspect.Dialer
	Controller func() int32
	// Rights gives those of a request that has been let in.
	Rights func(*http.Request) Rights
}

// visit is one request for a page.
type visit struct {
	*http.Request
	*Options
	view *inspect.View
	may  Rights
}

// failure is a page that cannot be shown.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

type console struct {
	options Options
	pages   *template.Template
	slots   chan struct{}
}

// Handler serves the console.
func Handler(options Options) http.Handler {
	c := &console{options: options, slots: make(chan struct{}, maxPages)}
	c.pages = template.Must(template.New("").Funcs(formats).ParseFS(files, "templates/*.html"))
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /{$}", c.page("cluster", (*visit).cluster))
	mux.Handle("GET /topics", c.page("topics", (*visit).topics))
	mux.Handle("GET /topic", c.page("topic", (*visit).topic))
	mux.Handle("GET /records", c.page("records", (*visit).records))
	mux.Handle("GET /groups", c.page("groups", (*visit).groups))
	mux.Handle("GET /group", c.page("group", (*visit).group))
	return mux
}

func (c *console) page(name string, build func(*visit) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case c.slots <- struct{}{}:
			defer func() { <-c.slots }()
		default:
			http.Error(w, "the console is busy: try again in a moment", http.StatusServiceUnavailable)
			return
		}
		v := &visit{Request: r, Options: &c.options, view: inspect.Open(c.options.Images.Current(), c.options.Dial), may: c.options.Rights(r)}
		defer v.view.Close()
		shown, status := name, http.StatusOK
		content, err := build(v)
		if err != nil {
			f := failure{http.StatusServiceUnavailable, err.Error()}
			errors.As(err, &f)
			shown, status, content = "failure", f.status, f.message
		}
		var page bytes.Buffer
		err = c.pages.ExecuteTemplate(&page, shown+".html", map[string]any{
			"Page": name, "Node": v.NodeID, "Missing": v.view.Failures(), "C": content,
		})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(status)
		_, _ = page.WriteTo(w)
	}
}

// number reads a query parameter that may be absent.
func (v *visit) number(name string, otherwise int64) (int64, error) {
	text := v.FormValue(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, failure{http.StatusBadRequest, name + " must be a whole number, 0 or more"}
	}
	return n, nil
}

// pager describes the part of a table that is shown.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

func paginate[T any](v *visit, rows []T) ([]T, pager, error) {
	asked, err := v.number("from", 0)
	from := int(min(asked, int64(len(rows))))
	to := min(from+pageRows, len(rows))
	p := pager{First: from + 1, Last: to, Total: len(rows)}
	if from > 0 {
		p.Previous = v.linkWith("from", int64(max(0, from-pageRows)))
	}
	if to < len(rows) {
		p.Next = v.linkWith("from", int64(to))
	}
	return rows[from:to], p, err
}

func (v *visit) linkWith(name string, value int64) string {
	query := v.URL.Query()
	query.Set(name, strconv.FormatInt(value, 10))
	return "?" + query.Encode()
}
