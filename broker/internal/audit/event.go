package audit

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/klamm-mq/klamm/internal/ocsf"
)

// Type is a word of audit.event.types.
type Type string

// The types of event.
const (
	Management   Type = "management"
	Authenticate Type = "authenticate"
	Denied       Type = "denied"
	Produce      Type = "produce"
	Consume      Type = "consume"
	Describe     Type = "describe"

	// lifecycle is that of the broker's own start and stop, and of gaps in the log. It cannot be turned off.
	lifecycle Type = "lifecycle"
)

// The operations of the types Authenticate and lifecycle.
const (
	Logon  = "Logon"
	Logoff = "Logoff"

	start = "Start"
	stop  = "Stop"
	gap   = "Gap"
)

// maxNameBytes bounds each text that a client has chosen. A topic's name always fits.
const maxNameBytes = 512

// Resource is something that an event concerns.
type Resource = ocsf.Resource

// Actor is who has caused an event.
type Actor struct {
	// Principal has the form "User:alice". In a failed login it is only a claim, and may be empty.
	Principal string
	Address   netip.Addr
	ClientID  string
	// Listener is the name of a Kafka listener, or a word such as "console" or "http".
	Listener string
}

// HTTPActor returns the actor of a request to the named HTTP service.
func HTTPActor(r *http.Request, principal, service string) Actor {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // An address that cannot be parsed is left out.
	return Actor{Principal: principal, Address: from.Addr(), Listener: service}
}

// Event is one thing that has happened. Events that are equal fold into one.
type Event struct {
	Type Type
	Actor
	// Operation is the name of an API or an HTTP route, or else Logon or Logoff.
	Operation string
	// Resources has zero values where the event concerns fewer.
	Resources [2]Resource
	// Mechanism is how a login was tried.
	Mechanism string

	Status ocsf.Status
	// Code names the error, and Reason explains it. Both are the broker's own words.
	Code, Reason string
	// Message says what was changed, and Details is empty or a JSON list with more of that.
	Message, Details string
	// Routine marks a change that applications make all day, and that was therefore served without asking Admit.
	Routine bool
	// isSummary marks an event that stands for several different ones.
	isSummary bool
}

// isChange reports whether the event may have changed something. Such events never fold, since their order matters.
func (e *Event) isChange() bool {
	return e.Type == lifecycle || e.Type == Management && e.Status != ocsf.StatusFailure && !e.isSummary
}

func (e *Event) isRefusal() bool { return e.Type == Denied || e.isFailedLogin() }

func (e *Event) isFailedLogin() bool { return e.Type == Authenticate && e.Status != ocsf.StatusSuccess }

// size is about the memory that the event takes in the queue.
func (e *Event) size() int64 {
	const fixed = 700
	return int64(fixed + len(e.Principal) + len(e.ClientID) + len(e.Operation) + len(e.Resources[0].Name) + len(e.Resources[1].Name) +
		len(e.Reason) + len(e.Details))
}

// normalize bounds the texts that come from clients.
func (e *Event) normalize() {
	e.Address = e.Address.Unmap().WithZone("")
	e.Principal, e.ClientID = Shorten(e.Principal, maxNameBytes), Shorten(e.ClientID, maxNameBytes)
	e.Operation, e.Reason = Shorten(e.Operation, maxNameBytes), Shorten(e.Reason, maxNameBytes)
	for i := range e.Resources {
		e.Resources[i].Name = Shorten(e.Resources[i].Name, maxNameBytes)
	}
}

// Shorten cuts a text that has more than limit bytes, and marks the cut.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
