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
	// A request that fills readSize may take this much, enough for a batch of the
	// default largest size. From there its buffer grows fourfold each time it is full.
	firstLargeSize = 2 << 20
	growthFactor   = 4

	// Shared memory must be filled within stallTimeout plus the time that it takes
	// at minReceiveRate, in bytes a second, or a stalled client would hold up others.
	stallTimeout   = 30 * time.Second
	minReceiveRate = 64 << 10
	// While others wait for that memory, the rate must be kept up in every second. Time
	// in the queue counts, since bytes gather in the socket; receiveGrace is left to read them.
	receiveGrace = 250 * time.Millisecond
)

var (
	errStopping = errors.New("the connection is closing")
	errNoLogin  = fmt.Errorf("the client has not logged in within %v", stallTimeout)
	errHalfSent = fmt.Errorf("a request has been half sent for %v", stallTimeout)
)

// refusal is a request that Kafka, too, answers by closing the connection.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

func (c *conn) readRequests() error {
	for {
		if c.session.Login != nil {
			if err := c.awaitLogin(); err != nil {
				return err
			}
		}
		prefix, api, err := c.readPrefix()
		if err != nil {
			return err
		}
		// The turn comes first, so that a request which must wait holds no shared memory.
		if err := c.awaitTurn(turnOf(prefix.Key)); err != nil {
			return err
		}
		if c.metered {
			c.awaitQuota()
		}
		if err := c.fill(protocol.SizeLen + prefix.Size); err != nil {
			return err
		}
		if err := c.dispatch(prefix, api); err != nil {
			return err
		}
		c.releaseInput()
		c.flushIfIdle(flushSize)
	}
}

// readPrefix refuses what it can as soon as it can.
func (c *conn) readPrefix() (p protocol.Prefix, api *API, err error) {
	if err := c.fill(protocol.SizeLen); err != nil {
		return p, nil, err
	}
	limit := c.server.options.MaxRequestBytes
	if size := protocol.FrameSize(c.in.unread()); size < protocol.MinRequestSize || size > limit {
		return p, nil, refuse("request of %d bytes, outside %d to socket.request.max.bytes (%d): is the client using TLS, or another protocol?",
			size, protocol.MinRequestSize, limit)
	}
	if err := c.fill(protocol.PrefixLen); err != nil {
		return p, nil, err
	}
	p = protocol.ParsePrefix(c.in.unread())
	if !c.session.Peer {
		limit = protocol.MaxRequestSize(p.Key, limit)
	}
	switch api = c.server.api(p.Key); {
	case api == nil || api.PeerOnly && !c.session.Peer:
		err = refuse("request for API key %d (%s), which is not served", p.Key, kmsg.NameForKey(p.Key))
	case !api.serves(p.Version) && p.Key != int16(kmsg.ApiVersions):
		err = refuse("%s request of version %d; versions %d to %d are served", api.Name(), p.Version, api.MinVersion, api.MaxVersion)
	case p.Size > limit:
		err = refuse("%s request of %d bytes; its limit is %d", api.Name(), p.Size, limit)
	}
	return p, api, err
}

func (a API) serves(version int16) bool { return a.MinVersion <= version && version <= a.MaxVersion }

// fill reads until n bytes are unread. The replies so far go out before any read.
func (c *conn) fill(n int) error {
	timed := false
	for len(c.in.unread()) < n {
		c.flushIfIdle(1)
		if c.readErr != nil {
			return c.readErr
		}
		c.holdInput()
		if unread := len(c.in.unread()); unread >= readSize {
			c.frameDue.Store(0)
			return c.fillLarge(n)
		} else if unread > 0 && !timed {
			timed = true
			c.frameDue.Store(int64(c.server.now() + stallTimeout))
		}
		if err := c.in.read(); err != nil {
			return err
		}
		c.touch()
	}
	if timed {
		c.frameDue.Store(0)
	}
	return nil
}

// fillLarge reads the rest of a frame of n bytes, and nothing after it.
func (c *conn) fillLarge(n int) error {
	defer c.setReadDeadline(time.Time{})
	c.lane = c.server.frames.pick(n > firstLargeSize)
	for size := firstLargeSize; len(c.in.unread()) < n; size *= growthFactor {
		size = min(size, n)
		asked := time.Now()
		if err := c.lane.grow(c.ctx, &c.claim, bufpool.Capacity(size)); err != nil {
			return err
		}
		c.in.move(size)
		err := c.receive(size, max(time.Second-time.Since(asked), receiveGrace))
		if errors.Is(err, os.ErrDeadlineExceeded) && !c.stopping.Load() {
			return refuse("request of %d bytes stalled after %d", n, len(c.in.unread()))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// receive reads until size bytes are unread, and checks the sender's pace after each window.
func (c *conn) receive(size int, window time.Duration) error {
	due := time.Now().Add(stallTimeout + time.Duration(size/minReceiveRate)*time.Second)
	for ; ; window = time.Second {
		c.setReadDeadline(time.Now().Add(window))
		before := len(c.in.unread())
		var err error
		for err == nil && len(c.in.unread()) < size {
			if err = c.in.readUpTo(size); err == nil {
				c.touch()
			}
		}
		inTheWay := err != nil && len(c.in.unread())-before < minReceiveRate && !c.session.Peer && c.lane.contended()
		if !errors.Is(err, os.ErrDeadlineExceeded) || c.stopping.Load() || inTheWay || !time.Now().Before(due) {
			return err
		}
	}
}

// dispatch starts the request at the head of the input, and consumes it.
func (c *conn) dispatch(p protocol.Prefix, api *API) error {
	size := protocol.SizeLen + p.Size
	j := job{correlationID: p.CorrelationID, version: p.Version, turn: turnOf(p.Key), meter: c.startMeter(p.Key, size)}
	if !api.serves(p.Version) {
		// Version 0 is the one that every client can read; it then asks again.
		j.version = 0
		j.reply.Response = &kmsg.ApiVersionsResponse{
			ErrorCode: kerr.UnsupportedVersion.Code,
			ApiKeys:   []kmsg.ApiVersionsResponseApiKey{api.Advertised()},
		}
		c.in.consume(size)
		c.submit(j)
		return nil
	}
	frame := c.in.unread()[:size]
	items, work, err := c.claimWork(frame)
	if err != nil {
		return err
	}
	if api.Inline {
		defer work.release()
		defer c.in.consume(size)
	} else {
		j.work = work.lapsing(kmsg.Key(p.Key))
		j.frame = c.in.take(size)
		frame = j.frame.B
	}
	clientID, body, err := protocol.DecodeRequest(frame)
	if err != nil {
		j.frame.Release()
		j.work.release()
		return refusal{err}
	}
	if string(clientID) != c.clientID {
		c.clientID = string(clientID)
	}
	req := &Request{Session: &c.session, ClientID: c.clientID, Body: body}
	j.weight = weightOf(body, size)
	if q := c.server.quotas.Load(); q != nil && !c.session.Peer {
		j.account = c.openAccount(q, body, size)
	}
	if memory := 2*size + items*decodedItemSize; j.turn == alone && memory > freeToHold {
		c.hold(&c.heldRequest, memory)
	}
	if api.Inline {
		req.conn = c
		j.reply = api.Handle(c.ctx, req)
	} else {
		j.handle, j.request = api.Handle, req
	}
	c.submit(j)
	return nil
}
