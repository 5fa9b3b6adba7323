package image

import (
	"cmp"
	"slices"
)

// Endpoint is where clients of one listener find a broker. An empty Host means the address that the client reached.
type Endpoint struct {
	Listener, Host string
	Port           int32
}

// Broker is a broker's registration.
type Broker struct {
	ID          int32
	Epoch       int64    // It rises with each registration, and so names one run of the broker.
	Incarnation [16]byte // The broker draws it at each start.
	DirectoryID [16]byte // It changes when the broker's disk is replaced.
	Rack        string
	Endpoints   []Endpoint
	PeerAddr    string // where other brokers reach it

	Fenced   bool // It has not caught up since it registered, or its lease has run out.
	Stopping bool // It has begun a controlled shutdown, which lasts for the rest of its epoch.

	Features     []FeatureRange // the levels that its build understands
	EmptiedEpoch int64          // the epoch in which it last came back with another disk or an old copy, or 0
	Sickness     Sickness       // It is what the broker last reported. A lone broker reports none.

	StartedCordoned bool // Its static settings have cordoned.log.dirs.
}

// Active reports whether the broker may lead or join an ISR. A nil broker may not.
func (b *Broker) Active() bool { return b != nil && !b.Fenced && !b.Stopping }

// Endpoint returns the broker's endpoint for a listener. A nil broker has none.
func (b *Broker) Endpoint(listener string) (Endpoint, bool) {
	if b == nil {
		return Endpoint{}, false
	}
	for _, endpoint := range b.Endpoints {
		if endpoint.Listener == listener {
			return endpoint, true
		}
	}
	return Endpoint{}, false
}

// Voters returns the node IDs of the Raft voters, sorted.
func (m *Image) Voters() []int32 { return m.voters }

// Brokers returns every registered broker, fenced or not, sorted by ID.
func (m *Image) Brokers() []*Broker { return m.brokers }

// Broker returns nil if the broker is not registered.
func (m *Image) Broker(id int32) *Broker {
	if i, ok := m.findBroker(id); ok {
		return m.brokers[i]
	}
	return nil
}

// findBroker returns the position in m.brokers at which the broker is, or would be inserted.
func (m *Image) findBroker(id int32) (int, bool) {
	return slices.BinarySearchFunc(m.brokers, id, func(b *Broker, id int32) int { return cmp.Compare(b.ID, id) })
}

// Members returns the IDs of all registered brokers and all voters, sorted. Their number is the cluster's size. A node that
// is down counts, and so does a voter that has yet to register, so a topic created during an outage still gets all its replicas.
func (m *Image) Members() []int32 {
	ids := slices.Clone(m.voters)
	for _, b := range m.brokers {
		ids = append(ids, b.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
