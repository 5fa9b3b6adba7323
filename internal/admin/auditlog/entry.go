package auditlog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/ocsf"
)

// Entry is an event with its place in the log. Its methods give the cells of a table.
type Entry struct {
	ocsf.Event
	Offset int64
}

// When returns the time of the event's first occurrence, in UTC.
func (e Entry) When() string { return time.UnixMilli(e.Time).UTC().Format("2006-01-02T15:04:05.000Z") }

// Broker returns the ID of the broker that has recorded the event.
func (e Entry) Broker() string { return cmp.Or(e.Destination.UID, e.Unmapped.Broker) }

// Action says what was done or tried.
func (e Entry) Action() string {
	switch {
	case e.ClassUID == ocsf.ClassAuthentication && e.ActivityID == ocsf.ActivityLogoff:
		return "Sign-out"
	case e.ClassUID == ocsf.ClassAuthentication:
		return strings.TrimSpace("Login " + e.AuthProtocol)
	case e.ClassUID == ocsf.ClassApplicationLifecycle:
		return "Broker " + e.Broker()
	}
	return e.API.Operation
}

// Concerns names the resources, as in "group billing, topic orders".
func (e Entry) Concerns() string {
	var names []string
	for _, resource := range e.Resources {
		if resource.Type == "cluster" {
			resource.Name = ""
		}
		names = append(names, strings.TrimSpace(resource.Type+" "+resource.Name))
	}
	return strings.Join(names, ", ")
}

// Outcome returns "success", "denied", "failure" or "unknown".
func (e Entry) Outcome() string {
	if e.Unmapped.EventType == "denied" {
		return "denied"
	}
	return strings.ToLower(e.StatusID.String())
}

// Remarks has all else that is known of the event.
func (e Entry) Remarks() string {
	details := strings.TrimSuffix(strings.TrimPrefix(string(e.Unmapped.Details), "["), "]")
	remarks := []string{e.Message, cmp.Or(e.StatusDetail, e.StatusCode), details}
	return strings.Join(slices.DeleteFunc(remarks, func(remark string) bool { return remark == "" }), " ")
}
