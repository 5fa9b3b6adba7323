package rpc

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The types in this file travel as JSON, so their field names are part of the protocol between releases. A release may add
// a field, which the earlier ones ignore, but may never rename one.

// Request is one message on the control channel. It has exactly one operation set.
type Request struct {
	// Broker is the sender and its epoch, once it is registered.
	Broker controller.Member
	// Replaces is the epoch of the registration that Register is to replace, which the controller has just told the sender.
	// So a late request from a process that has died cannot displace that process's successor.
	Replaces int64 `json:",omitempty"`
	// IfSafe has the controller refuse a HandOver while the cluster needs the sender. An earlier release ignores it.
	IfSafe bool `json:",omitempty"`

	// Status asks any node who it is, and whether it has joined a cluster.
	Status bool `json:",omitempty"`

	// Only the controller answers these.
	Quorum      bool                      `json:",omitempty"`
	Register    *controller.Registration  `json:",omitempty"`
	Heartbeat   *Heartbeat                `json:",omitempty"`
	Unfence     bool                      `json:",omitempty"`
	HandOver    bool                      `json:",omitempty"`
	ProducerIDs bool                      `json:",omitempty"`
	AlterISR    []controller.ISRChange    `json:",omitempty"`
	LogEnds     []controller.LogEnd       `json:",omitempty"`
	Damage      []controller.PartitionRef `json:",omitempty"`
	Remote      *controller.RemoteChange  `json:",omitempty"`
	Admin       *AdminRequest             `json:",omitempty"`

	// Announce is the index of a change that the sender is about to acknowledge to a client. Any node answers it.
	Announce uint64 `json:",omitempty"`
	// Inquiry is the controller's question to a voter. An earlier release answers it with no Silences.
	Inquiry *Inquiry `json:",omitempty"`
	// Progress comes with Status, and is the sender's term and the last index that it has applied.
	Progress *Position `json:",omitempty"`
	// Usage is the controller's question for the sizes of a broker's logs. Any node answers it.
	Usage *UsageRequest `json:",omitempty"`
}

// Heartbeat renews a broker's lease, and tells the controller how the broker is.
type Heartbeat struct {
	Seed     bool           // It says that the sender's own --peers lists the sender.
	NowMs    int64          `json:",omitempty"` // It is the sender's system clock, and is 0 from the first release.
	Sickness image.Sickness `json:",omitempty"`
	// Witnesses is nil if the sender may be fenced for silence only when its session has run out.
	Witnesses *Witnesses `json:",omitempty"`
}

// Witnesses is a broker's promise to give its lease up once neither the controller nor any of these nodes has answered it
// for the limit.
type Witnesses struct {
	IDs   []int32
	Limit time.Duration
}

// Inquiry asks a witness how long it has heard nothing from some brokers.
type Inquiry struct {
	Term    uint64 // It is the controller's.
	Brokers []int32
}

// AdminRequest is a client's Kafka request that only the controller can decide.
type AdminRequest struct {
	ID           [16]byte // It is the same in every retry, so that the request takes effect once.
	Key, Version int16
	Body         []byte
	Sender       controller.Sender `json:",omitzero"` // It is whose quota the request counts against.
}

// UsageRequest names the partitions to report on. With none, it asks about all of them and the disk.
type UsageRequest struct {
	Partitions []controller.PartitionRef `json:",omitempty"`
}

// Position is an index of the metadata log, and a term.
type Position struct{ Index, Term uint64 }

// Response answers a Request. It is a request to try again, a refusal or a result.
type Response struct {
	// Retry says why there is no decision yet. Leader may then say whom to ask, or Epoch what to send as Replaces.
	Retry  string `json:",omitempty"`
	Leader *Route `json:",omitempty"`

	// Code and Message are a refusal, as a Kafka error.
	Code    int16  `json:",omitempty"`
	Message string `json:",omitempty"`

	Index        uint64        `json:",omitempty"` // Images from this index on hold the result.
	Epoch        int64         `json:",omitempty"` // It is the broker epoch that Register has given.
	Lease        time.Duration `json:",omitempty"` // It counts from SentAt.
	First, Count int64         `json:",omitempty"` // They are a block of producer IDs.
	Body         []byte        `json:",omitempty"` // It is the Kafka response to an AdminRequest.
	Usage        []byte        `json:",omitempty"` // It is an encoded balancer.Usage.
	Status       *Status       `json:",omitempty"`
	Quorum       *Quorum       `json:",omitempty"`

	// Silences answers an Inquiry, by broker ID.
	Silences map[int32]time.Duration `json:",omitempty"`

	// These answer a Heartbeat.
	Clock      *ClockVerdict `json:",omitempty"`
	StayFenced bool          `json:",omitempty"` // The broker is too sick to ask to be unfenced.

	// SentAt is when Forwarder.Call sent the attempt that was answered. It never leaves the process.
	SentAt time.Time `json:"-"`

	// ThrottleMillis repeats that of an Admin request's Body, whose oldest versions have no room for it.
	ThrottleMillis int32 `json:",omitempty"`
}

// refusal returns the Kafka error that the response carries, or nil.
func (r *Response) refusal() error {
	if r.Code == 0 {
		return nil
	}
	return protocol.Errorf(kerr.TypedErrorForCode(r.Code), "%s", r.Message)
}

// Route is a server and where to find it.
type Route struct {
	Server Server
	Addr   string
}

// Status is what the founder of a cluster needs to know of each seed.
type Status struct {
	Self   Server
	Joined bool    // The node belongs to a cluster already.
	Seeds  []int32 // These are the IDs in the node's --peers, sorted.

	Adoption [16]byte `json:",omitzero"` // It is the digest of the metadata that the node took from Kafka, if it did.
}

// ClockVerdict is how a heartbeat's clock compares with the other brokers'. With no majority it is neither right nor wrong.
type ClockVerdict struct {
	Right, Wrong bool
	Ahead        time.Duration // It is measured from the median of the other clocks that were heard.
}

// Quorum is the state of the metadata log, as its leader sees it.
type Quorum struct {
	LeaderID    int32
	Term        uint64
	CommitIndex uint64
	Members     []QuorumMember // They are sorted by ID.
}

// QuorumMember is a node that receives the metadata log.
type QuorumMember struct {
	ID          int32
	DirectoryID [16]byte
	Voter       bool
	Addr        string // It is that of the peer port, and is empty on a lone broker.

	// These are zero if the member has not answered this leader.
	LogEnd                    uint64 // It is the last index that the member is known to hold.
	LastContact, LastCaughtUp time.Time
}
