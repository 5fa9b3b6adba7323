package console

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// An action is a GET that shows a form, a POST that plans a change, and for a change that asks first a second POST that confirms it.
// Each POST carries the whole input and is planned afresh, so the console keeps nothing in between and any broker can take the next.

const (
	// doneCookie carries the report of a change to the next page. In the address, anyone could have it say what they like.
	doneCookie   = "klamm-done"
	maxDoneRunes = 250
	// maxPreviewRows is how many rows of a preview are shown.
	maxPreviewRows = 1000
)

// form is what an action asks for.
type form struct {
	Title, Intro string
	Fields       []formField
	Submit       string // It is the button's text.
	Back         string // It is where Cancel leads.
}

// formField is one input of a form. After a POST, its Value is what the user has sent, unless it is a password.
type formField struct {
	Name, Label, Help, Value, Placeholder string
	// Kind is "textarea", "select", "checkboxes", or the type of an input, such as "number", "password", "checkbox" or "hidden".
	// Empty means text.
	Kind     string
	Choices  []string // They are those of a select or of checkboxes.
	Chosen   []string // They are the checkboxes that are ticked.
	Required bool
	Error    string
}

// IsChosen is for the template.
func (f formField) IsChosen(choice string) bool { return slices.Contains(f.Chosen, choice) }

// change is what an action is about to do.
type change struct {
	// Question, if set, must be confirmed first. Every change that destroys something has one. It is the heading, and Confirm the button.
	Question, Confirm string
	Notes             []string
	// Columns and Rows are a preview.
	Columns []string
	Rows    [][]string
	// Retype, if set, is a name that the user must type to confirm.
	Retype string
	// Pinned is sent along with the confirmation, for a plan that would otherwise come out differently the second time.
	Pinned url.Values

	// apply makes the change, through pageRequest.client. It may still set done and Next.
	apply func() error
	// done is reported on the page Next. Cancel leads there too, unless Back is set.
	done, Next, Back string
}

// actionPage is the content of the template "action", which shows Change if that is set, and otherwise Form.
type actionPage struct {
	Form   *form
	Change *change
	// Input is what the confirmation sends again, and MoreRows counts the rows of the preview that are not shown.
	Input    url.Values
	MoreRows int
	Error    string
}

// checkOrigin refuses what a page of another site has made the browser send, other than by a link.
func checkOrigin(r *http.Request) error {
	// Over plain HTTP a browser sends only Origin, which a proxy's Host does not match. No other site can make it send this header.
	asSent := *r
	forwardedHost, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Host"), ",")
	asSent.Host = cmp.Or(strings.TrimSpace(forwardedHost), r.Host)
	if new(http.CrossOriginProtection).Check(&asSent) != nil {
		return statusError{http.StatusForbidden, "Nothing was changed, because the request came from another site. " +
			"A proxy in front of the console must pass on the header Host, or set X-Forwarded-Host."}
	}

	// That page cannot read the answer to an image or a frame. But it can time it, and so learn whether a search has found anything.
	site := r.Header.Get("Sec-Fetch-Site")
	if (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document" {
		return statusError{http.StatusForbidden, "Another site may link to the console, but not load its pages."}
	}
	return nil
}

func (c *console) serveAction(w http.ResponseWriter, r *pageRequest) {
	isPost := r.Method == http.MethodPost
	if isPost && r.user.ReadOnly != nil {
		c.renderFailure(w, r, statusError{http.StatusForbidden, "This console is read-only. " + r.user.ReadOnly.Error()})
		return
	}

	page, err := new(actionPage), error(nil)
	if r.route.form != nil {
		page.Form, err = r.route.form(r)
		if err != nil {
			c.renderFailure(w, r, err)
			return
		}
		r.title = page.Form.Title
	}
	if isPost || page.Form == nil {
		var done *change
		done, err = r.planAndApply(page)
		if done != nil {
			redirectAfter(w, done)
			return
		}
	}

	switch {
	case err == nil:
		c.render(w, r, "action", http.StatusOK, page)
	case page.Form == nil && page.Change == nil:
		c.renderFailure(w, r, err)
	default:
		page.showError(r, err)
		c.render(w, r, "action", statusOf(err, http.StatusBadRequest), page)
	}
}

// planAndApply returns the change if it has made it. If the user has yet to confirm, it puts the change into the page instead.
func (r *pageRequest) planAndApply(page *actionPage) (*change, error) {
	planned, err := r.route.plan(r)
	if err != nil {
		return nil, err
	}
	if r.Method != http.MethodPost || planned.Question != "" && !r.confirmed() {
		page.ask(r, planned)
		return nil, nil
	}
	if planned.Retype != "" && r.text("retyped") != planned.Retype {
		page.ask(r, planned)
		return nil, badField("retyped", "To confirm, type %s.", planned.Retype)
	}

	err = planned.apply()
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, kerr.RequestTimedOut) {
		err = statusError{http.StatusServiceUnavailable, "The cluster did not answer in time. The change may or may not have been made."}
	}
	if err != nil {
		if page.Form == nil {
			page.ask(r, planned)
		}
		return nil, err
	}
	return planned, nil
}

// confirmed reports whether the request answers a change's Question, and so has what the change has pinned.
func (r *pageRequest) confirmed() bool { return r.PostFormValue("confirmed") != "" }

func (p *actionPage) ask(r *pageRequest, planned *change) {
	p.Change, p.Input, r.title = planned, url.Values{}, planned.Question
	maps.Copy(p.Input, r.PostForm)
	maps.Copy(p.Input, planned.Pinned)
	p.Input.Del("retyped")
	p.Input.Set("confirmed", "yes")

	p.MoreRows = max(0, len(planned.Rows)-maxPreviewRows)
	planned.Rows = planned.Rows[:len(planned.Rows)-p.MoreRows]
}

// showError keeps what the user has typed, and puts the error beside its field if it has one.
func (p *actionPage) showError(r *pageRequest, err error) {
	p.Error = explain(err)
	if p.Change != nil {
		return
	}
	wrong, _ := errors.AsType[fieldError](err)
	for i := range p.Form.Fields {
		field := &p.Form.Fields[i]
		if field.Kind != "password" {
			field.Value, field.Chosen = r.PostFormValue(field.Name), r.PostForm[field.Name]
		}
		if field.Name == wrong.field && field.Kind != "hidden" {
			field.Error, p.Error = wrong.message, ""
		}
	}
}

// redirectAfter sets a cookie that names no path, so that it works under a proxy's prefix.
func redirectAfter(w http.ResponseWriter, done *change) {
	report := []rune(done.done)
	if len(report) > maxDoneRunes {
		report = append(report[:maxDoneRunes], '…')
	}
	http.SetCookie(w, &http.Cookie{
		Name: doneCookie, Value: url.QueryEscape(string(report)), MaxAge: 30, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
	redirect(w, done.Next)
}

// takeDone returns the report of the last change, once. The refresh of a page in another tab leaves it alone.
func takeDone(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(doneCookie)
	if err != nil || r.Header.Get("Klamm-Refresh") != "" {
		return ""
	}
	http.SetCookie(w, &http.Cookie{Name: doneCookie, MaxAge: -1})
	report, _ := url.QueryUnescape(cookie.Value) // A cookie that is not ours reports nothing.
	return report
}
