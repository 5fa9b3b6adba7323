package private

import (
	"fmt"
	"strings"
)

// Others stands in place of a topic, a user, a client ID or an address for all those that were too many to count apart. No topic
// can have this name.
const Others = "(others)"

// Flow counts the records that have gone through something. Bytes are those of whole batches, as they are stored.
type Flow struct {
	RecordsIn  int64 `json:"records_in,omitzero"`
	BytesIn    int64 `json:"bytes_in,omitzero"`
	RecordsOut int64 `json:"records_out,omitzero"`
	BytesOut   int64 `json:"bytes_out,omitzero"`
	// Refusals counts the partitions of Produce and Fetch requests that were answered with an error.
	Refusals int64 `json:"refusals,omitzero"`
}

// Add adds other to f.
func (f *Flow) Add(other Flow) {
	f.RecordsIn += other.RecordsIn
	f.BytesIn += other.BytesIn
	f.RecordsOut += other.RecordsOut
	f.BytesOut += other.BytesOut
	f.Refusals += other.Refusals
}

// Usage is what a client has done in some time.
type Usage struct {
	Flow
	Requests int64 `json:"requests,omitzero"`
	// Connections counts those that were opened.
	Connections int64 `json:"connections,omitzero"`
	// ThrottledMs is how long quotas have held the client back, summed over its connections.
	ThrottledMs int64 `json:"throttled_ms,omitzero"`
}

// Add adds other to u.
func (u *Usage) Add(other Usage) {
	u.Flow.Add(other.Flow)
	u.Requests += other.Requests
	u.Connections += other.Connections
	u.ThrottledMs += other.ThrottledMs
}

// Client is who is at the other end of a connection. Its texts are valid UTF-8, and cut short if they are very long.
type Client struct {
	// User is a principal such as "User:alice". It is empty until the client has logged in.
	User     string `json:"user,omitzero"`
	ClientID string `json:"client_id,omitzero"`
	// Address is an IP address, without a port.
	Address string `json:"address,omitzero"`
	// Library is the name and version that the client gave in ApiVersions (KIP-511), if it gave any.
	Library string `json:"library,omitzero"`
}

// MissingBroker is a broker whose part of an answer is lacking.
type MissingBroker struct {
	Broker int32 `json:"broker,omitzero"`
	// Down is set if the broker was not asked, because it is fenced.
	Down   bool   `json:"down,omitzero"`
	Reason string `json:"reason,omitzero"`
}

// MaxTopRows is the longest that a list of Top can be.
const MaxTopRows = 1000

// TopArgs asks for the busiest topics, users and client IDs. The broker that is asked gathers them from the whole cluster.
type TopArgs struct {
	// Seconds is how far to look back, up to an hour. 0 means a minute.
	Seconds int32 `json:"seconds,omitzero"`
	// Topic, if set, leaves only that topic and those who used it.
	Topic string `json:"topic,omitzero"`
	// Limit is the length of each list, up to MaxTopRows. 0 means that many.
	Limit int32 `json:"limit,omitzero"`
}

func (TopArgs) key() int16 { return 10003 }

// Top holds sums over the last Seconds. Each list has the busiest first.
type Top struct {
	Seconds float64     `json:"seconds,omitzero"`
	Topics  []TopTopic  `json:"topics,omitzero"`
	Users   []TopClient `json:"users,omitzero"`
	Clients []TopClient `json:"clients,omitzero"`

	Missing []MissingBroker `json:"missing,omitzero"`
	// Parts stands in place of Users and Clients in the answer to another broker, which adds up those of all brokers.
	Parts []TopPart `json:"parts,omitzero"`
}

// PerSecond turns one of the sums into a rate.
func (t Top) PerSecond(sum int64) float64 { return float64(sum) / max(t.Seconds, 1) }

// TopTopic is the traffic of one topic.
type TopTopic struct {
	Topic string `json:"topic,omitzero"`
	Flow
}

// TopClient is the traffic of one user, or of one client ID of one user.
type TopClient struct {
	User     string `json:"user,omitzero"`
	ClientID string `json:"client_id,omitzero"`
	Usage
	Addresses Busiest `json:"addresses,omitzero"`
	Libraries Busiest `json:"libraries,omitzero"`
	Topics    Busiest `json:"topics,omitzero"`
}

// Busiest is the first few names of a list that has the busiest first.
type Busiest struct {
	Names []string `json:"names,omitzero"`
	More  int      `json:"more,omitzero"`
}

// String gives "a, b" or "a, b, 3 more".
func (b Busiest) String() string {
	if b.More > 0 {
		return fmt.Sprintf("%s, %d more", strings.Join(b.Names, ", "), b.More)
	}
	return strings.Join(b.Names, ", ")
}

// TopPart is what one client did with one topic. The part with no topic has the client's requests, connections and throttling.
type TopPart struct {
	Client
	Topic string `json:"topic,omitzero"`
	Usage
}

// TopRequest is the request of the API Top.
type TopRequest = Request[TopArgs, Top]
