package traffic

import (
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxTextBytes is where a user, a client ID or a library's name is cut.
	maxTextBytes = 255
	// maxMeterTopics bounds the topics that one connection counts apart in one step.
	maxMeterTopics = 256
)

// Meter counts what one client's connection does. It is safe for concurrent use. A nil Meter counts nothing, which is what a
// connection between brokers has.
//
// All that has been counted in a step goes to the user and the client ID that the connection has at the step's end.
type Meter struct {
	// mu guards all fields.
	mu     sync.Mutex
	client private.Client
	totals Totals

	// taken is the part of the connection's own usage that the Recorder has had.
	taken private.Usage
	// topics has what has been counted since the last take. It is nil while that is nothing.
	topics map[string]*private.Flow
	// lastFlow is the entry of lastTopic, or nil. Most connections use one topic, and this saves them the lookup.
	lastTopic string
	lastFlow  *private.Flow
}

// Totals is what a connection has done since it was opened.
type Totals struct {
	Requests, ReceivedBytes, SentBytes int64
	Throttled                          time.Duration
}

// NewMeter returns the Meter of a connection from an IP address.
func NewMeter(address string) *Meter { return &Meter{client: private.Client{Address: address}} }

// CleanText returns a name as a Meter keeps it. The result does not keep a longer name's memory alive.
func CleanText(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) > maxTextBytes {
		return strings.Clone(strings.ToValidUTF8(text[:maxTextBytes], ""))
	}
	return text
}

// SetUser records who has logged in.
func (m *Meter) SetUser(principal string) {
	m.setText(func(c *private.Client) *string { return &c.User }, principal)
}

// SetClientID records the client ID of the connection's requests.
func (m *Meter) SetClientID(id string) {
	m.setText(func(c *private.Client) *string { return &c.ClientID }, id)
}

// SetLibrary records the client's software.
func (m *Meter) SetLibrary(name, version string) {
	m.setText(func(c *private.Client) *string { return &c.Library }, name+" "+version)
}

func (m *Meter) setText(field func(*private.Client) *string, text string) {
	if m == nil {
		return
	}
	text = CleanText(text)
	m.mu.Lock()
	defer m.mu.Unlock()
	*field(&m.client) = text
}

// CountRequest counts a request that has been answered.
func (m *Meter) CountRequest(receivedBytes, sentBytes int) {
	if m == nil {
		return
	}
	m.mu.Lock()
	m.totals.Requests++
	m.totals.ReceivedBytes += int64(receivedBytes)
	m.totals.SentBytes += int64(sentBytes)
	m.mu.Unlock()
}

// CountThrottle counts time for which a quota holds the connection back.
func (m *Meter) CountThrottle(wait time.Duration) {
	if m == nil {
		return
	}
	m.mu.Lock()
	m.totals.Throttled += wait
	m.mu.Unlock()
}

// CountFlow counts records of a topic. The name must come from the metadata and not from a request, or else be empty.
func (m *Meter) CountFlow(topic string, flow private.Flow) {
	if m == nil {
		return
	}
	m.mu.Lock()
	if m.lastFlow == nil || m.lastTopic != topic {
		m.lastTopic, m.lastFlow = topic, m.flowOfLocked(topic)
	}
	m.lastFlow.Add(flow)
	m.mu.Unlock()
}

func (m *Meter) flowOfLocked(topic string) *private.Flow {
	if m.topics[topic] == nil && len(m.topics) >= maxMeterTopics {
		topic = private.Others
	}
	if m.topics == nil {
		m.topics = map[string]*private.Flow{}
	}
	if m.topics[topic] == nil {
		m.topics[topic] = new(private.Flow)
	}
	return m.topics[topic]
}

// Describe returns who the client is, and what it has done.
func (m *Meter) Describe() (private.Client, Totals) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.client, m.totals
}

// take appends what has been counted since the last take.
func (m *Meter) take(parts []private.TopPart) []private.TopPart {
	m.mu.Lock()
	defer m.mu.Unlock()

	own := private.Usage{Requests: m.totals.Requests, Connections: 1, ThrottledMs: m.totals.Throttled.Milliseconds()}
	if own != m.taken {
		parts = append(parts, private.TopPart{Client: m.client, Usage: private.Usage{
			Requests:    own.Requests - m.taken.Requests,
			Connections: own.Connections - m.taken.Connections,
			ThrottledMs: own.ThrottledMs - m.taken.ThrottledMs,
		}})
	}
	for topic, flow := range m.topics {
		parts = append(parts, private.TopPart{Client: m.client, Topic: topic, Usage: private.Usage{Flow: *flow}})
	}
	m.taken, m.topics, m.lastFlow = own, nil, nil
	return parts
}
