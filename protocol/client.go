package protocol

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/bufpool"
)

// MaxResponseSize is the largest reply that a Client takes from a peer.
const MaxResponseSize = 1 << 30

// ErrClientClosed is the error of a request that Close cut short or came before.
var ErrClientClosed = errors.New("peer client is closed")

// Client speaks the Kafka protocol to one peer over one connection, which it
// dials when needed and drops after any error. Requests take turns.
type Client struct {
	dial      func(context.Context) (net.Conn, error)
	formatter *kmsg.RequestFormatter
	open      context.Context
	close     context.CancelFunc

	turn          chan struct{} // One slot, held across I/O; guards the fields below.
	conn          net.Conn
	reader        *bufio.Reader
	correlationID int32
	response      *bufpool.Buffer
}

// NewClient returns a Client that has not dialled yet.
func NewClient(dial func(context.Context) (net.Conn, error), clientID string) *Client {
	c := &Client{
		dial:      dial,
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)),
		turn:      make(chan struct{}, 1),
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c
}

// Do sends req at the version set in it, and waits for the reply or the end of
// ctx. It never retries. Byte slices in the response, unknown tags included,
// stay valid until the next Do by any goroutine.
func (c *Client) Do(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := c.cutShort(ctx); err != nil {
		return nil, err
	}
	resp, err := c.exchange(ctx, req)
	if err != nil {
		c.hangUp()
		if cause := c.cutShort(ctx); cause != nil {
			err = cause
		}
		return nil, fmt.Errorf("%s request: %w", kmsg.NameForKey(req.Key()), err)
	}
	return resp, nil
}

// Close ends any request in progress and closes the connection.
func (c *Client) Close() {
	c.close()
	c.turn <- struct{}{}
	c.hangUp()
	<-c.turn
}

func (c *Client) cutShort(ctx context.Context) error {
	if c.open.Err() != nil {
		return ErrClientClosed
	}
	return ctx.Err()
}

func (c *Client) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn, c.reader = nil, nil
	}
}

func (c *Client) connect(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	c.conn, c.reader = conn, bufio.NewReader(conn)
	return nil
}

func (c *Client) exchange(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if c.conn == nil {
		if err := c.connect(ctx); err != nil {
			return nil, err
		}
	}
	conn := c.conn
	interrupt := func() { _ = conn.Close() }
	defer context.AfterFunc(c.open, interrupt)()
	stop := context.AfterFunc(ctx, interrupt)
	defer func() {
		if !stop() {
			c.hangUp() // The reply may have arrived, but the connection is being closed.
		}
	}()
	if err := c.send(req); err != nil {
		return nil, err
	}
	return c.receive(req.ResponseKind())
}

func (c *Client) send(req kmsg.Request) error {
	buffer := bufpool.Get(responseRoom)
	defer buffer.Release()
	c.correlationID++
	frame := c.formatter.AppendRequest(buffer.B[:0], req, c.correlationID)
	if frame == nil {
		return errLongString
	}
	// Only now, because req may quote bytes of the last response.
	c.response.Release()
	c.response = nil
	_, err := c.conn.Write(frame)
	return err
}

func (c *Client) receive(resp kmsg.Response) (kmsg.Response, error) {
	prefix, err := c.reader.Peek(SizeLen)
	if err != nil {
		return nil, err
	}
	size := FrameSize(prefix)
	if size < 0 || size > MaxResponseSize {
		return nil, fmt.Errorf("the peer announced a reply of %d bytes", size)
	}
	c.response = bufpool.Get(SizeLen + size)
	if _, err := io.ReadFull(c.reader, c.response.B); err != nil {
		return nil, err
	}
	r := kbin.Reader{Src: c.response.B[SizeLen:]}
	if id := r.Int32(); id != c.correlationID {
		return nil, fmt.Errorf("the peer answered request %d, not %d", id, c.correlationID)
	}
	if hasHeaderTags(resp) {
		skipTags(&r)
	}
	if err := r.Complete(); err != nil {
		return nil, err
	}
	return resp, resp.ReadFrom(r.Src)
}
