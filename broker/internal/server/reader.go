package server

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/bufpool"
)

const (
	// A request that has filled readSize gets a buffer of up to firstLargeSize, which is enough for a batch of the default
	// largest size. From there the buffer grows by growthFactor each time it is full. Memory thus follows the bytes that
	// have arrived, and not the size that a client claims.
	firstLargeSize = 2 << 20
	growthFactor   = 4

	// Pooled memory must be filled within stallTimeout plus the time that it takes at minReceiveRate, in bytes a second.
	// While others wait for that memory, the rate must be kept up in every second.
	minReceiveRate = 64 << 10
	// Time spent waiting for memory counts towards the first such second, since bytes gather in the socket meanwhile.
	// At least receiveGrace is left to read them.
	receiveGrace = 250 * time.Millisecond

	wrongProtocolHint = "is the client using TLS, or another protocol?"
)

// badRequest is a client's fault that Kafka, too, answers by closing the connection. Unlike an I/O error, it is logged.
type badRequest struct{ error }

func badRequestf(format string, args ...any) error { return badRequest{fmt.Errorf(format, args...)} }

// readRequests reads and dispatches requests until the connection ends, and returns why it did.
func (c *conn) readRequests() error {
	for {
		if c.session.Login != nil {
			if err := c.checkLogin(); err != nil {
				return err
			}
		}
		prefix, api, err := c.readPrefix()
		if err != nil {
			return err
		}

		// The waits come before the body is read, so that a request which has to wait holds no pooled memory.
		if err := c.awaitEarlierReplies(orderingOf(prefix.Key)); err != nil {
			return err
		}
		if c.hasQuota {
			c.awaitThrottle()
		}

		if err := c.fill(protocol.SizeLen + prefix.Size); err != nil {
			return err
		}
		if err := c.dispatch(prefix, api); err != nil {
			return err
		}
		c.noteDelivered(prefix.Size)
		c.releaseInputMemory()
		if c.poll.reply.Pending != nil {
			c.awaitPoll()
		}
		c.maybeFlush(flushSize)
		c.maybeYield()
	}
}

// readPrefix reads the start of a request, and leaves it in the input. It checks the size before it waits for more, since
// a client of another protocol may never send the rest.
func (c *conn) readPrefix() (protocol.Prefix, *API, error) {
	if err := c.fill(protocol.SizeLen); err != nil {
		return protocol.Prefix{}, nil, err
	}
	size, limit := protocol.FrameSize(c.in.unread()), c.server.options.MaxRequestBytes
	if size < protocol.MinRequestSize || size > limit {
		return protocol.Prefix{}, nil, badRequestf("request of %d bytes, outside %d to socket.request.max.bytes (%d): "+wrongProtocolHint,
			size, protocol.MinRequestSize, limit)
	}

	if err := c.fill(protocol.PrefixLen); err != nil {
		return protocol.Prefix{}, nil, err
	}
	prefix := protocol.ParsePrefix(c.in.unread())
	api, err := c.findAPI(prefix)
	return prefix, api, err
}

// findAPI returns the API of a request, if this connection may send it at that version and size.
func (c *conn) findAPI(prefix protocol.Prefix) (*API, error) {
	api := c.server.lookUpAPI(prefix.Key)
	if api == nil || api.PeerOnly && !c.session.Peer {
		return nil, badRequestf("request for API key %d (%s), which is not served", prefix.Key, kmsg.NameForKey(prefix.Key))
	}

	// A client cannot know which versions of ApiVersions there are before it has asked, so any version gets an answer.
	if !api.supports(prefix.Version) && prefix.Key != int16(kmsg.ApiVersions) {
		return nil, badRequestf("%s request of version %d; versions %d to %d are served",
			api.Name(), prefix.Version, api.MinVersion, api.MaxVersion)
	}

	limit := c.server.options.MaxRequestBytes
	if !c.session.Peer {
		limit = protocol.MaxRequestSize(prefix.Key, limit)
	}
	if prefix.Size > limit {
		return nil, badRequestf("%s request of %d bytes; its limit is %d", api.Name(), prefix.Size, limit)
	}
	return api, nil
}

// fill reads until n bytes are unread. Buffered replies go out before any read, since the client may be waiting for them.
func (c *conn) fill(n int) error {
	hasDeadline := false
	for len(c.in.unread()) < n {
		c.maybeFlush(1)
		if c.readErr != nil {
			return c.readErr
		}
		c.countHeldInput()

		unread := len(c.in.unread())
		if unread >= readSize {
			c.frameDeadline.Store(0)
			return c.fillLarge(n)
		}
		if unread > 0 && !hasDeadline {
			hasDeadline = true
			c.frameDeadline.Store(int64(c.server.now() + stallTimeout))
		}

		if err := c.in.read(); err != nil {
			return err
		}
		c.markActive()
	}

	if hasDeadline {
		c.frameDeadline.Store(0)
	}
	return nil
}

// fillLarge reads the rest of a frame of n bytes into pooled memory, and nothing after it.
func (c *conn) fillLarge(n int) error {
	defer c.setReadDeadline(time.Time{})
	c.framePool = c.server.frameMemory.pick(n > firstLargeSize)

	for size := firstLargeSize; len(c.in.unread()) < n; size *= growthFactor {
		size = min(size, n)
		waitStart := time.Now()
		if err := c.framePool.grow(c.ctx, c.flow(), &c.frameMemory, bufpool.Capacity(size)); err != nil {
			return err
		}
		c.in.resize(size)

		err := c.receive(size, max(time.Second-time.Since(waitStart), receiveGrace))
		if errors.Is(err, os.ErrDeadlineExceeded) && !c.stopping.Load() {
			return badRequestf("request of %d bytes stalled after %d", n, len(c.in.unread()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// receive reads until size bytes are unread. It checks the sender's rate after the first window and then every second, and
// returns os.ErrDeadlineExceeded if the sender is too slow.
func (c *conn) receive(size int, window time.Duration) error {
	deadline := time.Now().Add(stallTimeout + time.Duration(size/minReceiveRate)*time.Second)
	for {
		c.setReadDeadline(time.Now().Add(window))
		before := len(c.in.unread())
		err := c.readUntil(size)
		if !errors.Is(err, os.ErrDeadlineExceeded) || c.stopping.Load() {
			return err
		}

		isSlow := len(c.in.unread())-before < minReceiveRate
		delaysOthers := isSlow && !c.session.Peer && c.framePool.hasWaiters()
		if delaysOthers || !time.Now().Before(deadline) {
			return err
		}
		window = time.Second
	}
}

func (c *conn) readUntil(size int) error {
	for len(c.in.unread()) < size {
		if err := c.in.readUpTo(size); err != nil {
			return err
		}
		c.markActive()
	}
	return nil
}

// dispatch decodes and consumes the request at the head of the input. It runs an inline handler, and leaves any other to
// the writer.
func (c *conn) dispatch(prefix protocol.Prefix, api *API) error {
	size := protocol.SizeLen + prefix.Size
	next := job{
		correlationID: prefix.CorrelationID, version: prefix.Version,
		ordering: orderingOf(prefix.Key), meter: c.startMeter(prefix.Key, size),
	}
	c.backlog.latest = next.meter.start
	if !api.supports(prefix.Version) {
		c.in.consume(size)
		c.answerUnknownApiVersions(next, api)
		return nil
	}

	frame := c.in.unread()[:size]
	items, memory, err := c.reserveDecodeMemory(frame)
	if err != nil {
		return err
	}
	began := next.meter.start
	if memory != nil {
		began = c.server.now() // The wait for memory is not work.
	}
	if api.Inline {
		defer memory.release()
		defer c.in.consume(size)
	} else {
		// The reader goes on while the handler runs, so the job takes over the frame and the reservation.
		memory.startLease(kmsg.Key(prefix.Key))
		next.memory, next.frame = memory, c.in.take(size)
		frame = next.frame.B
	}

	var req *Request
	if api.Inline && prefix.Key == int16(kmsg.Produce) {
		req, err = c.decodeProduce(frame)
		defer c.produce.decoder.Reset()
	} else {
		req, err = c.decode(frame)
	}
	if err != nil {
		next.frame.Release()
		next.memory.release()
		return badRequest{err}
	}
	next.weight = weightOf(req.Body, size)
	next.quota = c.applyQuota(req.Body, size, began)
	if next.ordering == exclusive {
		c.countHeldRequest(size, items)
	}

	if api.Inline {
		req.conn = c
		next.reply = c.runHandler(api.Handle, req, next.quota)
		if _, isPoll := next.reply.Pending.(LongPoll); isPoll {
			c.poll = next // The wait has to come after the frame is given back.
			return nil
		}
	} else {
		next.handle, next.request = api.Handle, req
	}
	c.submit(next)
	return nil
}

func (c *conn) decode(frame []byte) (*Request, error) {
	clientID, body, err := protocol.DecodeRequest(frame)
	if err != nil {
		return nil, err
	}
	return new(c.requestOf(clientID, body)), nil
}

// produceMemory is where a connection decodes each of its Produce requests, so that they leave no garbage.
type produceMemory struct {
	decoder protocol.ProduceDecoder
	request Request
}

func (c *conn) decodeProduce(frame []byte) (*Request, error) {
	if c.produce == nil {
		c.produce = new(produceMemory)
	}
	clientID, body, err := c.produce.decoder.Decode(frame)
	if err != nil {
		return nil, err
	}
	c.produce.request = c.requestOf(clientID, body)
	return &c.produce.request, nil
}

func (c *conn) requestOf(clientID []byte, body kmsg.Request) Request {
	if string(clientID) != c.clientID {
		c.clientID = string(clientID)
		c.session.Meter.SetClientID(c.clientID)
	}
	return Request{Session: &c.session, ClientID: c.clientID, Body: body}
}

// answerUnknownApiVersions replies at version 0, which every client can read. The client then asks again at a version that
// is served (KIP-511).
func (c *conn) answerUnknownApiVersions(next job, api *API) {
	next.version = 0
	next.reply.Response = &kmsg.ApiVersionsResponse{
		ErrorCode: kerr.UnsupportedVersion.Code,
		ApiKeys:   []kmsg.ApiVersionsResponseApiKey{api.Advertised()},
	}
	c.submit(next)
}
