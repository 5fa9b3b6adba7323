//go:build parity

package parity

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience bounds every wait. Nothing takes this long unless it is broken.
const patience = time.Minute

var errClosed = errors.New("the broker closed the connection")

// conn is one connection, dialled when first needed and again after the broker hangs up. Unlike a client library
// it sends whatever it is given.
type conn struct {
	addr     string
	clientID string
	login    func(*conn) error // runs after each dial
	socket   net.Conn
	sent     int32
}

func (c *conn) close() {
	if c.socket != nil {
		_ = c.socket.Close()
		c.socket = nil
	}
}

func (c *conn) write(frame []byte) (err error) {
	if c.socket == nil {
		c.socket, err = net.DialTimeout("tcp", c.addr, patience)
		if err != nil {
			return err
		}
		if c.login != nil {
			if err := c.login(c); err != nil {
				return err
			}
		}
	}
	_ = c.socket.SetDeadline(time.Now().Add(patience))
	_, _ = c.socket.Write(frame) // if the broker has hung up, the next read says so
	return nil
}

func (c *conn) frame(req kmsg.Request) []byte {
	c.sent++
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.clientID)).AppendRequest(nil, req, c.sent)
}

func (c *conn) readFrame() ([]byte, error) {
	_ = c.socket.SetDeadline(time.Now().Add(patience))
	var size int32
	var body []byte
	err := binary.Read(c.socket, binary.BigEndian, &size)
	if err == nil {
		body = make([]byte, size)
		_, err = io.ReadFull(c.socket, body)
	}
	if err != nil {
		c.close()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			err = errClosed
		}
	}
	return body, err
}

// read decodes the reply to the request in frame.
func (c *conn) read(frame []byte, resp kmsg.Response) error {
	body, err := c.readFrame()
	if err != nil {
		return err
	}
	r := kbin.Reader{Src: body}
	if got, want := r.Span(4), frame[8:12]; !bytes.Equal(got, want) {
		return fmt.Errorf("the reply has correlation ID %x, not %x", got, want)
	}
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&r)
	}
	if err := resp.ReadFrom(r.Src); err != nil {
		return fmt.Errorf("decode the reply: %w", err)
	}
	// kmsg forgives trailing bytes and illegal nulls, which other clients do not.
	if again := resp.AppendTo(nil); !bytes.Equal(again, r.Src) {
		return fmt.Errorf("the reply is not in canonical form:\n%x\n%x", r.Src, again)
	}
	return nil
}

func (c *conn) exchange(req kmsg.Request) (kmsg.Response, error) {
	frame, resp := c.frame(req), req.ResponseKind()
	if err := c.write(frame); err != nil {
		return resp, err
	}
	return resp, c.read(frame, resp)
}
