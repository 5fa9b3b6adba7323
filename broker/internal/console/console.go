package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"net/http"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxConcurrentPages is how many pages are put together at once. Further requests get status 503.
const maxConcurrentPages = 8

//go:embed templates static
var files embed.FS

// Rights says whether a request's user may do something to a resource.
type Rights func(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool

// Options connects the console to its broker.
type Options struct {
	NodeID int32
	Images *image.Feed
	// Dial connects to any broker, this one included.
	Dial link.Dialer
	// Controller returns the node that this one takes for the controller, or -1.
	Controller    func() int32
	ReadableAfter inspect.ReadableAfter
	// Rights gives those of a request's user. The caller has checked the login already.
	Rights func(*http.Request) Rights
}

type console struct {
	options   Options
	templates *template.Template
	// slots has an element for each page that is being put together.
	slots chan struct{}
}

// Handler serves the console.
func Handler(options Options) http.Handler {
	c := &console{
		options:   options,
		templates: template.Must(template.New("").Funcs(templateFuncs()).ParseFS(files, "templates/*.html")),
		slots:     make(chan struct{}, maxConcurrentPages),
	}

	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /{$}", c.pageHandler("cluster", (*pageRequest).clusterPage))
	mux.Handle("GET /topics", c.pageHandler("topics", (*pageRequest).topicsPage))
	mux.Handle("GET /topic", c.pageHandler("topic", (*pageRequest).topicPage))
	mux.Handle("GET /records", c.pageHandler("records", (*pageRequest).recordsPage))
	mux.Handle("GET /groups", c.pageHandler("groups", (*pageRequest).groupsPage))
	mux.Handle("GET /group", c.pageHandler("group", (*pageRequest).groupPage))
	return mux
}

// statusError is a page that cannot be shown. Any other error counts as status 503.
type statusError struct {
	status  int
	message string
}

func (e statusError) Error() string { return e.message }

// layoutData is what every template gets.
type layoutData struct {
	Page string // It is the name of the page that was asked for, even if that failed.
	Node int32
	// Missing has the brokers that did not answer.
	Missing map[int32]error
	Content any
}

// pageHandler serves the template of that name, with the content that build returns.
func (c *console) pageHandler(name string, build func(*pageRequest) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, httpRequest *http.Request) {
		select {
		case c.slots <- struct{}{}:
			defer func() { <-c.slots }()
		default:
			http.Error(w, "the console is busy: try again in a moment", http.StatusServiceUnavailable)
			return
		}

		view := inspect.Open(c.options.Images.Current(), c.options.Dial)
		defer view.Close()
		content, err := build(&pageRequest{Request: httpRequest, options: &c.options, view: view, may: c.options.Rights(httpRequest)})
		data := layoutData{Page: name, Node: c.options.NodeID, Missing: view.Failures(), Content: content}
		if err == nil {
			c.render(w, name, http.StatusOK, data)
			return
		}

		failure, hasStatus := errors.AsType[statusError](err)
		if !hasStatus {
			failure = statusError{http.StatusServiceUnavailable, err.Error()}
		}
		data.Content = failure.message
		c.render(w, "failure", failure.status, data)
	}
}

// render buffers the page, so that a template that fails halfway can still change the status.
func (c *console) render(w http.ResponseWriter, name string, status int, data layoutData) {
	var page bytes.Buffer
	if err := c.templates.ExecuteTemplate(&page, name+".html", data); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}

	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // It fails only if the browser has gone.
}
