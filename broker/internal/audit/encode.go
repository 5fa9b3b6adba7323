package audit

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/internal/release"
)

// encode returns the value of an entry's record.
func (l *Log) encode(e *entry) []byte {
	product := ocsf.Product{Name: "Klamm", Vendor: "Klamm", Version: release.Name()}
	out := ocsf.Event{
		SeverityID: ocsf.SeverityInformational, Time: e.firstMs, Count: e.count,
		StatusID: e.Status, Status: e.Status.String(), StatusCode: e.Code, StatusDetail: e.Reason, Message: e.Message,
		Source:      ocsf.Endpoint{Name: e.ClientID},
		Destination: ocsf.Endpoint{UID: strconv.Itoa(int(l.options.NodeID)), Service: e.Listener},
		Metadata:    ocsf.Metadata{Version: ocsf.Version, Product: product},
		Unmapped:    ocsf.Unmapped{EventType: string(e.Type)},
	}
	if e.count > 1 {
		out.StartTime, out.EndTime = e.firstMs, e.lastMs
	}
	if e.Address.IsValid() {
		out.Source.IP = e.Address.String()
	}
	if e.Principal != "" {
		out.Actor.User = ocsf.User{Name: strings.TrimPrefix(e.Principal, "User:"), UID: e.Principal, TypeID: ocsf.UserRegular}
	}
	if json.Valid([]byte(e.Details)) {
		out.Unmapped.Details = json.RawMessage(e.Details)
	}
	for _, resource := range e.Resources {
		if resource.Type != "" {
			out.Resources = append(out.Resources, resource)
		}
	}
	classify(&e.Event, &out)

	value, err := json.Marshal(out)
	if err != nil {
		panic(fmt.Sprintf("audit: an event cannot be encoded: %v", err))
	}
	return value
}

// classify fills in the class of an event, and the attributes that depend on it.
func classify(e *Event, out *ocsf.Event) {
	switch e.Type {
	case Authenticate:
		out.ClassUID, out.ActivityID, out.AuthProtocol = ocsf.ClassAuthentication, ocsf.ActivityLogon, e.Mechanism
		out.AuthProtocolID = ocsf.AuthProtocolID(e.Mechanism)
		if e.Operation == Logoff {
			out.ActivityID = ocsf.ActivityLogoff
		}
		// The class requires a user, also where the client has named none.
		out.User = out.Actor.User
		if e.Principal == "" {
			out.User.Name = "unknown"
		}
	case lifecycle:
		out.ClassUID, out.App = ocsf.ClassApplicationLifecycle, out.Metadata.Product
		// The class has no endpoints.
		out.Unmapped.Broker, out.Destination = out.Destination.UID, ocsf.Endpoint{}
		out.ActivityID = map[string]int{start: ocsf.ActivityStart, stop: ocsf.ActivityStop, gap: ocsf.ActivityOther}[e.Operation]
	default:
		out.ClassUID, out.ActivityID, out.API.Operation = ocsf.ClassAPIActivity, apiActivity(e), e.Operation
	}
	out.CategoryUID, out.TypeUID = out.ClassUID/1000, 100*out.ClassUID+out.ActivityID

	switch {
	case e.Operation == gap:
		out.SeverityID = ocsf.SeverityHigh
	case e.isRefusal():
		out.SeverityID = ocsf.SeverityMedium
	}
}

// apiActivity goes by the verb in the operation's name, and else by the event's type.
func apiActivity(e *Event) int {
	has := func(verb string) bool { return strings.Contains(e.Operation, verb) }
	switch {
	case has("Create"), has("Register"), has("Produce") && !has("Producer"):
		return ocsf.ActivityCreate
	case has("Delete"), has("Unregister"):
		return ocsf.ActivityDelete
	case e.Type == Describe, has("Describe"), has("List"), has("Fetch"), has("GET "):
		return ocsf.ActivityRead
	case e.Type == Management, has("Alter"):
		return ocsf.ActivityUpdate
	}
	return ocsf.ActivityOther
}
