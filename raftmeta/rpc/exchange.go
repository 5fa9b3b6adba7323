package rpc

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
)

const (
	// MaxMessageSize bounds the JSON of one request or response, in bytes.
	MaxMessageSize = 64 << 20
	// AttemptTimeout is how long one node is given to answer one request.
	AttemptTimeout = 10 * time.Second
)

// Handler answers a request from another node, or from this one.
type Handler func(ctx context.Context, req *Request, from peer.Identity) *Response

// Exchange sends one request to one node, once, and returns its response. A control connection carries one request at a
// time, so concurrent calls each take their own.
func (p *Peers) Exchange(ctx context.Context, to Route, req *Request) (*Response, error) {
	conn := p.idle.take(to.Server)
	if conn == nil {
		dialed, err := p.DialTracked(ctx, to, peer.Control)
		if err != nil {
			return nil, err
		}
		conn = dialed
	}

	unwatch := context.AfterFunc(ctx, func() { conn.Close() })
	var resp Response
	err := writeMessage(conn, req)
	if err == nil {
		err = readMessage(conn, &resp)
	}

	reusable := unwatch() && err == nil
	if !reusable || !p.idle.put(to.Server, conn) {
		conn.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("node %d at %s: %w", to.Server.NodeID, to.Addr, err)
	}
	return &resp, nil
}

// serveRequests answers the requests on one control connection until it fails or is closed.
func serveRequests(ctx context.Context, conn net.Conn, from peer.Identity, handle Handler) {
	for {
		var req Request
		if err := readMessage(conn, &req); err != nil {
			return
		}
		if err := writeMessage(conn, handle(ctx, &req, from)); err != nil {
			return
		}
	}
}

// writeMessage sends a four-byte length and a JSON object, in one write.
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
	if size > MaxMessageSize {
		return fmt.Errorf("a control message of %d bytes is over the limit of %d", size, MaxMessageSize)
	}

	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}
