package raftmeta

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The control channel carries one request at a time. Each message is a length
// and a JSON object, so that releases can add fields and still talk to each other.
const (
	maxMessageSize = 64 << 20
	maxIdleConns   = 4
)

// request has one of its operations set.
type request struct {
	Broker controller.Member // the sender, once it is registered
	// Replaces is the epoch of the registration that Register is to replace, as
	// the controller has just told it. So a late request from a process that
	// has died cannot displace that process's successor.
	Replaces int64 `json:",omitempty"`

	Status      bool                      `json:",omitempty"` // any node answers it
	Quorum      bool                      `json:",omitempty"`
	Register    *controller.Registration  `json:",omitempty"`
	Heartbeat   *heartbeat                `json:",omitempty"`
	Unfence     bool                      `json:",omitempty"`
	HandOver    bool                      `json:",omitempty"`
	ProducerIDs bool                      `json:",omitempty"`
	AlterISR    []controller.ISRChange    `json:",omitempty"`
	LogEnds     []controller.LogEnd       `json:",omitempty"`
	Damage      []controller.PartitionRef `json:",omitempty"`
	Admin       *adminRequest             `json:",omitempty"`

	// Announce is the index of a change that the sender is about to acknowledge. Any node answers it.
	Announce uint64 `json:",omitempty"`
	// Progress comes with Status, and is the sender's term and the last index that it has applied.
	Progress *position `json:",omitempty"`
}

type heartbeat struct {
	Seed     bool           // the sender's own --peers lists it
	NowMs    int64          `json:",omitempty"` // by the sender's system clock
	Sickness image.Sickness `json:",omitempty"`
}

type adminRequest struct {
	ID           [16]byte // the same in every retry
	Key, Version int16
	Body         []byte
}

type response struct {
	// Retry says why there is no decision yet. Leader may then say whom to
	// ask, or Epoch what to send as Replaces.
	Retry  string `json:",omitempty"`
	Leader *route `json:",omitempty"`
	// Code and Message are a refusal.
	Code    int16  `json:",omitempty"`
	Message string `json:",omitempty"`

	Index        uint64        `json:",omitempty"` // of an image that holds the result
	Epoch        int64         `json:",omitempty"`
	Lease        time.Duration `json:",omitempty"` // counted from when the request was sent
	First, Count int64         `json:",omitempty"`
	Body         []byte        `json:",omitempty"`
	Status       *status       `json:",omitempty"`
	Quorum       *Quorum       `json:",omitempty"`

	Clock      *clockVerdict `json:",omitempty"`
	StayFenced bool          `json:",omitempty"` // the broker is not to ask to be unfenced
}

type status struct {
	Self   server
	Joined bool
	Seeds  []int32
}

// route is a server and where to find it.
type route struct {
	Server server
	Addr   string
}

func (r *response) refusal() error {
	if r.Code == 0 {
		return nil
	}
	return protocol.Errorf(kerr.TypedErrorForCode(r.Code), "%s", r.Message)
}

func writeMessage(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

func readMessage(r io.Reader, message any) error {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > maxMessageSize {
		return fmt.Errorf("a control message of %d bytes is over the limit of %d", size, maxMessageSize)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}

func (n *Node) serveRequests(conn net.Conn, from peer.Identity) {
	for {
		var req request
		if readMessage(conn, &req) != nil || writeMessage(conn, n.handle(n.ctx, &req, from)) != nil {
			return
		}
	}
}

// exchange sends one request to one node.
func (n *Node) exchange(ctx context.Context, to route, req *request) (*response, error) {
	conn := n.idle.take(to.Server)
	if conn == nil {
		dialed, answered, err := n.peers.dial(ctx, to.Server, to.Addr, peer.Control)
		if err != nil {
			return nil, err
		}
		conn = n.peers.track(answered, dialed)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	var resp response
	err := writeMessage(conn, req)
	if err == nil {
		err = readMessage(conn, &resp)
	}
	if !stop() || err != nil || !n.idle.put(to.Server, conn) {
		conn.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("node %d at %s: %w", to.Server.NodeID, to.Addr, err)
	}
	return &resp, nil
}

// connPool keeps control connections between requests.
type connPool struct {
	mu    sync.Mutex
	conns map[server][]net.Conn
}

func (p *connPool) take(s server) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.conns[s]
	if len(conns) == 0 {
		return nil
	}
	p.conns[s] = conns[:len(conns)-1]
	return conns[len(conns)-1]
}

func (p *connPool) put(s server, conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns[s]) == maxIdleConns {
		return false
	}
	if p.conns == nil {
		p.conns = map[server][]net.Conn{}
	}
	p.conns[s] = append(p.conns[s], conn)
	return true
}
