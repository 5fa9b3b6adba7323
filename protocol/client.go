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
	"github.com/klamm-mq/klamm/protocol/private"
)

// MaxResponseSize is the largest reply that a Client takes from a peer.
const MaxResponseSize = 1 << 30

// ErrClientClosed is the error of a request that Close cut short or came before.
var ErrClientClosed = errors.New("peer client is closed")

// Client speaks the Kafka protocol to one other broker over one connection, which it dials when needed and drops after any
// error. It is safe for concurrent use, and sends one request at a time.
type Client struct {
	dial      func(context.Context) (net.Conn, error)
	formatter *kmsg.RequestFormatter
	lifetime  context.Context // Close cancels it.
	cancel    context.CancelFunc

	// inUse has one slot, which is held for a whole request and guards the fields below. It is a channel so that a caller
	// can stop waiting for it when its context ends.
	inUse         chan struct{}
	conn          net.Conn // nil while there is no connection
	reader        *bufio.Reader
	detachConn    func() bool // stops Close from closing conn
	correlationID int32
	response      *bufpool.Buffer // the last response's frame, which the decoded response points into
}

// NewClient returns a Client that has not dialled yet.
func NewClient(dial func(context.Context) (net.Conn, error), clientID string) *Client {
	c := &Client{
		dial:      dial,
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)),
		inUse:     make(chan struct{}, 1),
	}
	c.lifetime, c.cancel = context.WithCancel(context.Background())
	return c
}

// Do sends req at the version set in it, and waits for the reply or the end of
// ctx. It never retries. Byte slices in the response, unknown tags included,
// stay valid until the next Do by any goroutine.
func (c *Client) Do(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	select {
	case c.inUse <- struct{}{}:
		defer func() { <-c.inUse }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	if err := c.interruption(ctx); err != nil {
		return nil, err
	}

	resp, err := c.roundTrip(ctx, req)
	if err != nil {
		c.disconnect()
		if cause := c.interruption(ctx); cause != nil {
			err = cause
		}
		return nil, fmt.Errorf("%s request: %w", private.NameForKey(req.Key()), err)
	}
	return resp, nil
}

// Close ends any request in progress and closes the connection.
func (c *Client) Close() {
	c.cancel()
	c.inUse <- struct{}{}
	c.disconnect()
	<-c.inUse
}

// interruption returns why a request must stop, or nil. It is more telling than the I/O error that stopping it causes.
func (c *Client) interruption(ctx context.Context) error {
	if c.lifetime.Err() != nil {
		return ErrClientClosed
	}
	return ctx.Err()
}

func (c *Client) disconnect() {
	if c.conn != nil {
		c.detachConn()
		_ = c.conn.Close()
		c.conn, c.reader = nil, nil
	}
}

// connect dials the broker, and gives up when either ctx ends or the client is closed.
func (c *Client) connect(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	c.conn, c.reader = conn, bufio.NewReader(conn)
	c.detachConn = context.AfterFunc(c.lifetime, func() { _ = conn.Close() })
	return nil
}

// roundTrip sends a request and reads its reply. A blocked read or write does not notice a context, so the end of one closes
// the connection.
func (c *Client) roundTrip(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if c.conn == nil {
		if err := c.connect(ctx); err != nil {
			return nil, err
		}
	}

	conn := c.conn
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer func() {
		if !stop() {
			// The reply may have arrived, but the connection is being closed and cannot serve another request.
			c.disconnect()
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

	// The last response is released only now, because req may point into it.
	c.response.Release()
	c.response = nil
	_, err := c.conn.Write(frame)
	return err
}

// receive reads one frame into resp. Any error leaves the connection out of step, so the caller must drop it.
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
