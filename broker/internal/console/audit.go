package console

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/auditlog"
	"github.com/klamm-mq/klamm/internal/printable"
)

// auditSearchTime is how long a page looks for events before it shows what it has, with a link that goes on from there.
const auditSearchTime = 5 * time.Second

func auditRoutes() []route {
	const clipboard = "M9 3h6v4H9zM9 5H5v16h14V5h-4M8.5 12h7M8.5 16h5"
	return []route{{path: "audit", title: "Audit", icon: clipboard, page: (*pageRequest).auditPage, assets: []string{"audit.css"}}}
}

type auditPage struct {
	// These are the filter as it was typed.
	User, Resource, Type, Since, Until string
	Types                              []string

	Entries []auditlog.Entry
	// Problem is set if nothing was searched. Off is set if this broker records nothing.
	Problem string
	Off     bool
	// Newest and Older are links, and empty at the ends of the log.
	Newest, Older string
}

// Text spells out the control characters in what clients have chosen, since those could make an event read as another.
func (auditPage) Text(text string) string { return printable.Escape(text, "") }

// auditPage lists the events that match, newest first. The parameter "before" is the offset below which it starts.
func (r *pageRequest) auditPage() (any, error) {
	page := auditPage{
		User: r.text("user"), Resource: r.text("resource"), Type: r.text("type"), Since: r.text("since"), Until: r.text("until"),
		Types: auditlog.Types(), Off: !r.options.Audited,
	}
	before, err := r.numberParam("before", math.MaxInt64)
	if err != nil {
		return nil, err
	}
	filter := auditlog.Filter{User: page.User, Resource: page.Resource, Type: page.Type}
	if err := errors.Join(filter.SetTimes(page.Since, page.Until, time.Now().UTC()), filter.Validate()); err != nil {
		return nil, statusError{http.StatusBadRequest, err.Error()}
	}

	reader, err := auditlog.Open(r.Context(), r.client(), filter)
	if errors.Is(err, auditlog.ErrNoLog) {
		page.Problem = "There is no audit log. To keep one, start the brokers with audit.enable=true."
		return page, nil
	} else if err != nil {
		return nil, err
	}

	reader.Before = min(reader.Before, before)
	for began := time.Now(); !reader.Done() && len(page.Entries) < pageRows && time.Since(began) < auditSearchTime; {
		more, err := reader.Next(r.Context(), pageRows-len(page.Entries))
		if err != nil {
			return nil, err
		}
		page.Entries = append(page.Entries, more...)
	}

	query := r.paramsWithout("before")
	if r.text("before") != "" {
		page.Newest = "?" + query.Encode()
	}
	if !reader.Done() {
		query.Set("before", strconv.FormatInt(reader.Before, 10))
		page.Older = "?" + query.Encode()
	}
	return page, nil
}
