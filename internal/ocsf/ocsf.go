// Package ocsf has the JSON of the audit log's records, which follows version 1.0 of the Open Cybersecurity Schema Framework. It is
// not a supported API, but the JSON is.
//
// Only the attributes that Klamm writes are here. The package has no state and no locks.
package ocsf

import "encoding/json"

// Version is that of the schema.
const Version = "1.0.0"

// The classes of event. A class's category is its thousands.
const (
	ClassAuthentication       = 3002
	ClassApplicationLifecycle = 6002
	ClassAPIActivity          = 6003
)

// The activities of each class.
const (
	ActivityLogon  = 1
	ActivityLogoff = 2

	ActivityStart = 3
	ActivityStop  = 4

	ActivityCreate = 1
	ActivityRead   = 2
	ActivityUpdate = 3
	ActivityDelete = 4

	ActivityOther = 99
)

// The severities that Klamm uses.
const (
	SeverityInformational = 1
	SeverityMedium        = 3
	SeverityHigh          = 4
)

// UserRegular is the type of every user who has a name.
const UserRegular = 1

// AuthProtocolID returns the number that goes with a value of auth_protocol. The schema has numbers only for its own captions.
func AuthProtocolID(name string) int {
	const unknown, openID, other = 0, 4, 99
	switch name {
	case "":
		return unknown
	case "OpenID":
		return openID
	}
	return other
}

// Status is the outcome of an event.
type Status int

// The outcomes. StatusUnknown is that of a change that may or may not have taken effect.
const (
	StatusUnknown Status = 0
	StatusSuccess Status = 1
	StatusFailure Status = 2
)

// String returns the schema's caption.
func (s Status) String() string {
	switch s {
	case StatusSuccess:
		return "Success"
	case StatusFailure:
		return "Failure"
	}
	return "Unknown"
}

// Event is one record of the audit log. Its times are Unix milliseconds.
type Event struct {
	CategoryUID int   `json:"category_uid"`
	ClassUID    int   `json:"class_uid"`
	ActivityID  int   `json:"activity_id"`
	TypeUID     int   `json:"type_uid"`
	SeverityID  int   `json:"severity_id"`
	Time        int64 `json:"time"`
	// Count is how often the event happened. StartTime and EndTime are set if that was more than once.
	Count     int   `json:"count"`
	StartTime int64 `json:"start_time,omitzero"`
	EndTime   int64 `json:"end_time,omitzero"`

	StatusID     Status `json:"status_id"`
	Status       string `json:"status"`
	StatusCode   string `json:"status_code,omitzero"`
	StatusDetail string `json:"status_detail,omitzero"`
	Message      string `json:"message,omitzero"`

	Actor       Actor      `json:"actor,omitzero"`
	Source      Endpoint   `json:"src_endpoint,omitzero"`
	Destination Endpoint   `json:"dst_endpoint,omitzero"`
	API         API        `json:"api,omitzero"`
	Resources   []Resource `json:"resources,omitzero"`

	// These belong to the class Authentication.
	User           User   `json:"user,omitzero"`
	AuthProtocol   string `json:"auth_protocol,omitzero"`
	AuthProtocolID int    `json:"auth_protocol_id,omitzero"`
	// App belongs to the class Application Lifecycle.
	App Product `json:"app,omitzero"`

	Metadata Metadata `json:"metadata"`
	Unmapped Unmapped `json:"unmapped,omitzero"`
}

// Actor is who has caused an event.
type Actor struct {
	User User `json:"user"`
}

// User has a name such as "alice", and the principal as its UID.
type User struct {
	Name string `json:"name"`
	UID  string `json:"uid,omitzero"`
	// TypeID is required, and 0 for a user who is unknown.
	TypeID int `json:"type_id"`
}

// Endpoint is a client with its client ID as the name, or a broker with its ID and the listener as the service.
type Endpoint struct {
	IP      string `json:"ip,omitzero"`
	Name    string `json:"name,omitzero"`
	UID     string `json:"uid,omitzero"`
	Service string `json:"svc_name,omitzero"`
}

// API names a Kafka API or an HTTP route.
type API struct {
	Operation string `json:"operation"`
}

// Resource is something that an event concerns. Its type is in lower case, such as "topic".
type Resource struct {
	Type string `json:"type"`
	Name string `json:"name"`
}

// Product names the software.
type Product struct {
	Name    string `json:"name"`
	Vendor  string `json:"vendor_name"`
	Version string `json:"version"`
}

// Metadata describes the event itself.
type Metadata struct {
	Version string  `json:"version"`
	Product Product `json:"product"`
}

// Unmapped holds what the schema has no attribute for.
type Unmapped struct {
	// EventType is the word of audit.event.types that covers the event.
	EventType string `json:"event_type,omitzero"`
	// Broker is the broker's ID, in the class Application Lifecycle.
	Broker string `json:"broker,omitzero"`
	// Details is a list of objects, such as one for each partition.
	Details json.RawMessage `json:"details,omitzero"`
}
