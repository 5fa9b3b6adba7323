package server

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
)

// identify finishes any TLS handshake, and gives the session its first principal.
func (c *conn) identify() error {
	if c.session.Peer {
		return nil
	}
	principal := auth.Anonymous
	if secured, ok := c.nc.(*auth.TLSConn); ok {
		secured.OnBacklog(c.holdTLS)
		var err error
		if principal, err = secured.Principal(context.Background()); errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			return err // a port check, most likely
		} else if err != nil {
			return refuse("TLS handshake: %w", err)
		}
	}
	c.become(principal)
	if c.session.Login == nil {
		c.loginDue.Store(0)
	}
	return nil
}

func (c *conn) become(principal string) {
	c.session.Principal, c.session.Access = principal, c.server.options.Authorizer.For(principal, c.addr)
}

// awaitLogin is called before each request of a SASL connection. It takes any bare tokens, and refuses a request
// that may not come yet. It leaves the request unread.
func (c *conn) awaitLogin() error {
	login := c.session.Login
	for login.WantsBareToken() {
		if err := c.exchangeBareToken(); err != nil {
			return err
		}
	}
	if !login.Done() {
		if _, err := c.loginFrameSize(); err != nil {
			return err
		}
	} else if c.loginDue.Swap(0) != 0 { // later logins are by the same user
		c.become(login.Principal())
	}
	if err := c.fill(protocol.PrefixLen); err != nil {
		return err
	}
	if err := login.Admit(kmsg.Key(protocol.ParsePrefix(c.in.unread()).Key)); err != nil {
		return refusal{err}
	}
	return nil
}

func (c *conn) loginFrameSize() (int, error) {
	if err := c.fill(protocol.SizeLen); err != nil {
		return 0, err
	}
	size, limit := protocol.FrameSize(c.in.unread()), c.session.Login.Settings().MaxLoginBytes
	if size < 0 || size > limit {
		return 0, refuse("request of %d bytes before login, over sasl.server.max.receive.size (%d): is the client using TLS, or another protocol?", size, limit)
	}
	return protocol.SizeLen + size, nil
}

// exchangeBareToken may write, because the handshake was answered inline and so no writer runs.
func (c *conn) exchangeBareToken() error {
	size, err := c.loginFrameSize()
	if err == nil {
		err = c.fill(size)
	}
	if err != nil {
		return err
	}
	login := c.session.Login
	answer, err := login.Step(c.in.unread()[protocol.SizeLen:size])
	c.in.consume(size)
	if err != nil {
		c.pause(login.Settings().FailedAuthDelay)
		return refusal{login.Refusal(err)}
	}
	c.flushIfIdle(1)
	_, err = c.nc.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
	return err
}

// pause holds the reader back, unless the connection is closing.
func (c *conn) pause(d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	for !c.stopping.Load() {
		select {
		case <-timer.C:
			return
		case <-c.ctx.Done():
			return
		case <-c.wake:
		}
	}
}
