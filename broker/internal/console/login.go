package console

import (
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// The pages in this file are for visitors who have not logged in, so they show nothing of the cluster.

const (
	// maxLoginFormBytes leaves room for the longest name and password, each byte of which a browser may send as three.
	maxLoginFormBytes = 32 << 10
	// maxNextBytes keeps the page to return to within what a cookie holds.
	maxNextBytes = 1000
)

// Logins is the broker's side of the login page. Its errors are shown to the visitor.
type Logins interface {
	// Offer says how a visitor can log in.
	Offer(*http.Request) LoginOffer
	// WithPassword gives the visitor a session.
	WithPassword(w http.ResponseWriter, r *http.Request, user, password string) *LoginError
	// BeginSSO returns the issuer's page. FinishSSO gives the visitor a session, and returns next again, also with an error.
	BeginSSO(w http.ResponseWriter, r *http.Request, next string) (location string, err *LoginError)
	FinishSSO(w http.ResponseWriter, r *http.Request) (next string, err *LoginError)
	// SignOut ends the visitor's session, if there is one. It reports whether every running broker has heard of that.
	SignOut(w http.ResponseWriter, r *http.Request) (everywhere bool)
}

// LoginOffer is the ways to log in that are open to one visitor.
type LoginOffer struct {
	// Needed is false if the brokers serve anyone. Without TLS there is no way to a session.
	Needed, TLS   bool
	Password, SSO bool
	// Certificate is the user whose certificate the browser has shown, if any. TakesCertificates is set if one could do.
	Certificate       string
	TakesCertificates bool
}

// LoginError is a refusal with its HTTP status.
type LoginError struct {
	Status  int
	Message string
}

type loginPages struct {
	logins    Logins
	templates *template.Template
}

// loginPage is the data of the template "login".
type loginPage struct {
	LoginOffer
	// Root leads from the page's address to the console's. Next is the page to go to afterwards, relative to that.
	Root, Next    string
	User          string
	Notice, Error string
	// AsksToSignOut is set for the page that has nothing but that button.
	AsksToSignOut bool
}

// AddLoginRoutes adds what a visitor can get without logging in.
func AddLoginRoutes(mux *http.ServeMux, logins Logins) {
	p := &loginPages{logins: logins, templates: template.Must(template.ParseFS(files, "templates/login.html"))}
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.Handle("GET /login", p.guarded(p.showLogin))
	mux.Handle("POST /login", p.guarded(p.logIn))
	mux.Handle("GET /oauth/callback", p.guarded(p.finishSSO))
	mux.Handle("GET /logout", p.guarded(p.askToSignOut))
	mux.Handle("POST /logout", p.guarded(p.signOut))
}

// guarded refuses the forms of other sites, which could otherwise log a visitor in as someone else, or out.
func (p *loginPages) guarded(serve func(http.ResponseWriter, *http.Request, loginPage)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		setPageHeaders(w)
		// The address of the callback holds the issuer's code.
		w.Header().Set("Referrer-Policy", "same-origin")
		page := loginPage{LoginOffer: p.logins.Offer(r), Root: "./" + strings.Repeat("../", strings.Count(r.URL.Path, "/")-1)}
		if err := checkOrigin(r); err != nil {
			p.fail(w, page, &LoginError{http.StatusForbidden, err.Error()})
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxLoginFormBytes)
		if err := r.ParseForm(); err != nil {
			p.fail(w, page, &LoginError{http.StatusBadRequest, "The form is damaged, or larger than 32 KiB."})
			return
		}
		page.Next = ownPage(r.FormValue("next"))
		serve(w, r, page)
	}
}

func (p *loginPages) showLogin(w http.ResponseWriter, r *http.Request, page loginPage) {
	if r.FormValue("with") == "sso" {
		location, err := p.logins.BeginSSO(w, r, page.Next)
		if err != nil {
			p.fail(w, page, err)
			return
		}
		redirect(w, location)
		return
	}

	switch r.FormValue("signed-out") {
	case "everywhere":
		page.Notice = "You have signed out."
	case "partly":
		page.Error = "You have signed out, but a broker did not answer. It takes a copy of your cookie until it hears from the others."
	}
	p.render(w, http.StatusOK, page)
}

func (p *loginPages) logIn(w http.ResponseWriter, r *http.Request, page loginPage) {
	page.User = strings.TrimSpace(r.PostFormValue("user"))
	if err := p.logins.WithPassword(w, r, page.User, r.PostFormValue("password")); err != nil {
		p.fail(w, page, err)
		return
	}
	redirect(w, page.Root+page.Next)
}

func (p *loginPages) finishSSO(w http.ResponseWriter, r *http.Request, page loginPage) {
	next, err := p.logins.FinishSSO(w, r)
	page.Next = ownPage(next)
	if err != nil {
		p.fail(w, page, err)
		return
	}
	redirect(w, page.Root+page.Next)
}

// askToSignOut answers a GET, which any site can cause, and which therefore ends nothing.
func (p *loginPages) askToSignOut(w http.ResponseWriter, _ *http.Request, page loginPage) {
	page.AsksToSignOut = true
	p.render(w, http.StatusOK, page)
}

func (p *loginPages) signOut(w http.ResponseWriter, r *http.Request, _ loginPage) {
	if p.logins.SignOut(w, r) {
		redirect(w, "login?signed-out=everywhere")
	} else {
		redirect(w, "login?signed-out=partly")
	}
}

func (p *loginPages) fail(w http.ResponseWriter, page loginPage, err *LoginError) {
	page.Error = err.Message
	p.render(w, err.Status, page)
}

func (p *loginPages) render(w http.ResponseWriter, status int, page loginPage) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = p.templates.ExecuteTemplate(w, "login.html", page) // It fails only if the browser has gone.
}

// ownPage returns a relative address if it is that of one of the console's pages, and otherwise "", which is the first page. So no
// link to the login page can lead on to another site.
func ownPage(next string) string {
	path, rawQuery, _ := strings.Cut(next, "?")
	if !slices.ContainsFunc(routes(), func(r route) bool { return r.path == path && r.path != homePath }) {
		return ""
	}
	query, err := url.ParseQuery(rawQuery)
	encoded := query.Encode()
	if err != nil || encoded == "" || len(encoded) > maxNextBytes {
		return path
	}
	return path + "?" + encoded
}

// SendToLogin redirects a browser that is opening one of the console's pages, and reports whether it did so.
func SendToLogin(w http.ResponseWriter, r *http.Request) bool {
	next := ownPage(strings.TrimPrefix(r.URL.RequestURI(), "/"))
	if !strings.Contains(r.Header.Get("Accept"), "text/html") || next == "" && r.URL.Path != "/" {
		return false
	}
	w.Header().Set("Cache-Control", "no-store")
	if next == "" {
		redirect(w, "login")
	} else {
		redirect(w, linkTo("login", "next", next))
	}
	return true
}

// redirect writes the header itself, since http.Redirect would make the address absolute and lose a proxy's prefix.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}
