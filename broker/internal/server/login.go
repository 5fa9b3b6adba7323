package server

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol"
)

// identify finishes any TLS handshake, and gives the session its first principal. A SASL login replaces that later.
func (c *conn) identify() error {
	if c.session.Peer {
		return nil
	}

	if !c.session.Forwarded {
		c.session.Principal = auth.Anonymous
	}
	if secured, ok := c.socket.(*auth.TLSConn); ok {
		secured.OnHeld(c.countHeldTLS)
		principal, err := secured.Principal(context.Background())
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed):
			// This is most likely a check that the port is open, which is not worth a line in the log.
			return err
		case err != nil:
			c.auditFailedHandshake(err)
			return badRequestf("TLS handshake: %w", err)
		}
		c.session.Principal = principal
	}

	if c.session.Login == nil {
		c.loginDeadline.Store(0)
		c.noteSource()
		c.session.Meter.SetUser(c.session.Principal)
		if !c.session.Forwarded && c.session.Principal != auth.Anonymous {
			return c.auditLogin(certificateMechanism)
		}
	}
	return nil
}

// checkLogin is called before each request of a SASL connection. It answers any bare tokens, and refuses a request that
// the state of the login does not allow. It leaves the request unread.
func (c *conn) checkLogin() error {
	login := c.session.Login
	for login.WantsBareToken() {
		c.loggingIn = true
		if err := c.exchangeBareToken(); err != nil {
			return err
		}
	}

	if !login.Done() {
		if _, err := c.readLoginFrameSize(); err != nil {
			return err
		}
	} else if c.loginDeadline.Swap(0) != 0 {
		// The first login has just ended. Later ones are by the same user, so the principal is written only this once.
		c.session.Principal = login.Principal()
		c.noteSource()
		c.session.Meter.SetUser(c.session.Principal)
	}

	justLoggedIn := c.loggingIn && login.Done()
	c.loggingIn = !login.Done()
	if justLoggedIn {
		mechanism, _, _ := login.Attempt()
		if err := c.auditLogin(mechanism); err != nil {
			return err
		}
	}

	if err := c.fill(protocol.PrefixLen); err != nil {
		return err
	}
	key := kmsg.Key(protocol.ParsePrefix(c.in.unread()).Key)
	if err := login.CheckRequest(key); err != nil {
		return badRequest{err}
	}
	return nil
}

// readLoginFrameSize returns the size of the next frame with its length field. The limit is low, since anyone can send one.
func (c *conn) readLoginFrameSize() (int, error) {
	if err := c.fill(protocol.SizeLen); err != nil {
		return 0, err
	}
	size, limit := protocol.FrameSize(c.in.unread()), c.session.Login.Settings().MaxLoginBytes
	if size < 0 || size > limit {
		return 0, badRequestf("request of %d bytes before login, over sasl.server.max.receive.size (%d): "+wrongProtocolHint, size, limit)
	}
	return protocol.SizeLen + size, nil
}

// exchangeBareToken answers one SASL token that comes without Kafka's header. It may write to the socket itself, because
// the handshake was answered inline and so no writer runs.
func (c *conn) exchangeBareToken() error {
	size, err := c.readLoginFrameSize()
	if err != nil {
		return err
	}
	if err := c.fill(size); err != nil {
		return err
	}

	login := c.session.Login
	answer, err := login.Step(c.in.unread()[protocol.SizeLen:size])
	c.in.consume(size)
	if err != nil {
		c.pauseReader(login.Settings().FailedAuthDelay)
		return badRequest{login.WrapError(err)}
	}

	if login.SkipsLastBareToken() {
		return nil
	}

	c.maybeFlush(1)
	frame := binary.BigEndian.AppendUint32(nil, uint32(len(answer)))
	_, err = c.socket.Write(append(frame, answer...))
	return err
}

// CloseRevoked closes the connections whose users have been deleted. Requests that wait, such as a fetch, get no reply.
func (s *Server) CloseRevoked() {
	for _, c := range s.openConns() {
		if c.session.Login == nil || c.closed.Load() {
			continue
		}
		if err := c.session.Login.CheckRevoked(); err != nil {
			c.logClosing(err)
			c.closeRevoked()
		}
	}
}

// closeRevoked lets a client that is deleting its own user hear the outcome before the connection closes.
func (c *conn) closeRevoked() {
	if !c.session.AltersUsers.Load() {
		c.closeNow()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopReadingLocked()
}
