package console

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"net/http"
	"path"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxConcurrentPages is how many pages are put together at once. Further requests get status 503.
	maxConcurrentPages = 8
	// Only maxLargeForms bodies of more than smallFormBytes are held at once, so that not every connection can hold maxFormBytes.
	maxLargeForms  = 2
	smallFormBytes = 64 << 10
)

//go:embed templates static
var files embed.FS

// Rights says whether a request's user may do something to a resource.
type Rights func(op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool

// User is who has sent a request.
type User struct {
	Name string // It is empty without a login.
	May  Rights
	// HasSignedOut is nil unless the user has come through the login page. It reports whether the session has ended since.
	HasSignedOut func() bool
	// MaySwitch is set if the login page could make the user another.
	MaySwitch bool
	// Dial connects to any broker, which then serves the connection as it would the user's own.
	Dial link.Dialer
	// Registry calls the schema registry with the user's rights.
	Registry *subjects.Client
	// Schemas is nil unless the cluster has a registry. It knows no rights, which its readers are given.
	Schemas *schema.Cache
	// ReadOnly, if set, says why the user may change nothing through the console, whatever the ACLs allow.
	ReadOnly error
}

// HasSession is for the template.
func (u User) HasSession() bool { return u.HasSignedOut != nil }

// Options connects the console to its broker.
type Options struct {
	NodeID int32
	Images *image.Feed
	// Dial connects to any broker, this one included, with a peer's rights.
	Dial link.Dialer
	// Controller returns the node that this one takes for the controller, or -1.
	Controller    func() int32
	ReadableAfter inspect.ReadableAfter
	// Audited is audit.enable.
	Audited bool
	// User returns a request's user. The caller has checked the login already.
	User func(*http.Request) User
}

type console struct {
	options   Options
	routes    []route
	templates *template.Template
	// slots has an element for each page that is being put together, and largeForms for each large body.
	slots, largeForms chan struct{}
}

// Handler serves the console.
func Handler(options Options) http.Handler {
	c := &console{
		options:    options,
		routes:     routes(),
		templates:  template.Must(template.New("").Funcs(templateFuncs()).ParseFS(files, "templates/*.html")),
		slots:      make(chan struct{}, maxConcurrentPages),
		largeForms: make(chan struct{}, maxLargeForms),
	}

	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	for _, route := range c.routes {
		pattern := route.describe().Path
		if route.path == homePath {
			pattern += "{$}"
		}
		mux.Handle("GET "+pattern, c.routeHandler(route))
		if route.plan != nil {
			mux.Handle("POST "+pattern, c.routeHandler(route))
		}
	}
	return mux
}

func (c *console) routeHandler(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, httpRequest *http.Request) {
		setPageHeaders(w)
		r := c.newRequest(route, httpRequest)
		defer r.close()

		// The body is read before a page's slot is taken, so that a slow sender holds none. A negative length is not known.
		if r.ContentLength < 0 || r.ContentLength > smallFormBytes {
			if !takeSlot(w, c.largeForms) {
				return
			}
			defer func() { <-c.largeForms }()
		}
		if err := r.readInput(w); err != nil {
			c.renderFailure(w, r, err)
			return
		}
		if route.stream != nil {
			if err := route.stream(r, w); err != nil {
				http.Error(w, explain(err), statusOf(err, http.StatusServiceUnavailable))
			}
			return
		}

		if !takeSlot(w, c.slots) {
			return
		}
		defer func() { <-c.slots }()
		if route.plan != nil {
			c.serveAction(w, r)
			return
		}
		content, err := route.page(r)
		if err != nil {
			c.renderFailure(w, r, err)
			return
		}
		c.render(w, r, route.path, http.StatusOK, content)
	}
}

func setPageHeaders(w http.ResponseWriter) {
	w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'")
	w.Header().Set("Cache-Control", "no-store")
}

// takeSlot answers the request if none is free.
func takeSlot(w http.ResponseWriter, slots chan struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	default:
		http.Error(w, "the console is busy: try again in a moment", http.StatusServiceUnavailable)
		return false
	}
}

// layoutData is what every template gets.
type layoutData struct {
	Title           string
	Menu            []menuEntry
	Scripts, Styles []string
	Node            int32
	User            User
	// Done reports the change that has led to this page.
	Done string
	// Missing has the brokers that did not answer.
	Missing map[int32]error
	Content any
}

type menuEntry struct {
	Link, Title, Icon string
	Current           bool
}

func (c *console) renderFailure(w http.ResponseWriter, r *pageRequest, err error) {
	status := statusOf(err, http.StatusServiceUnavailable)
	r.title, r.route.assets = http.StatusText(status), nil
	c.render(w, r, "failure", status, explain(err))
}

// render buffers the page, so that a template that fails halfway can still change the status.
func (c *console) render(w http.ResponseWriter, r *pageRequest, name string, status int, content any) {
	data := layoutData{
		Title: r.title, Node: c.options.NodeID, User: r.user, Done: takeDone(w, r.Request), Missing: r.view.Failures(), Content: content,
	}
	for _, entry := range c.routes {
		if entry.icon != "" {
			isCurrent := entry.path == cmp.Or(r.route.under, r.route.path)
			data.Menu = append(data.Menu, menuEntry{entry.link(), entry.title, entry.icon, isCurrent})
		}
	}
	for _, asset := range r.route.assets {
		if path.Ext(asset) == ".css" {
			data.Styles = append(data.Styles, asset)
		} else {
			data.Scripts = append(data.Scripts, asset)
		}
	}

	var page bytes.Buffer
	if err := c.templates.ExecuteTemplate(&page, name+".html", data); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // It fails only if the browser has gone.
}
