package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

// saslHandshake serves v0-1. After v0 the server takes the tokens itself, since they are not requests.
func (h *Handlers) saslHandshake(_ context.Context, r *server.Request, req *kmsg.SASLHandshakeRequest) server.Reply {
	resp := kmsg.NewPtrSASLHandshakeResponse()
	if r.Login == nil || !r.Login.TakesHandshake() {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return server.Reply{Response: resp}
	}
	resp.SupportedMechanisms = r.Login.Settings().Mechanisms
	if err := r.Login.Handshake(req.Mechanism, req.Version == 0); err != nil {
		resp.ErrorCode = protocol.Code(err)
		return failLogin(r, resp, err)
	}
	return server.Reply{Response: resp}
}

// saslAuthenticate serves v0-2. v1 says how long the login lasts.
func (h *Handlers) saslAuthenticate(_ context.Context, r *server.Request, req *kmsg.SASLAuthenticateRequest) server.Reply {
	resp := kmsg.NewPtrSASLAuthenticateResponse()
	if r.Login == nil || r.Login.Done() {
		resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("this connection needs no login")
		return server.Reply{Response: resp}
	}
	var err error
	if resp.SASLAuthBytes, err = r.Login.Step(req.SASLAuthBytes); err != nil {
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		return failLogin(r, resp, err)
	}
	if r.Login.Done() {
		resp.SessionLifetimeMillis = r.Login.Lifetime().Milliseconds()
	}
	return server.Reply{Response: resp}
}

func failLogin(r *server.Request, resp kmsg.Response, err error) server.Reply {
	return server.Reply{Pending: lateRefusal{resp, r.Login.Refusal(err), r.Login.Settings().FailedAuthDelay}}
}

// lateRefusal slows down guessing.
type lateRefusal struct {
	resp  kmsg.Response
	cause error
	delay time.Duration
}

func (lateRefusal) Ready() bool { return false }

func (l lateRefusal) Wait(ctx context.Context) server.Reply {
	select {
	case <-time.After(l.delay):
	case <-ctx.Done():
	}
	return server.Reply{Response: l.resp, Close: true, Cause: l.cause}
}
