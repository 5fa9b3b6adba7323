package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
)

// saslHandshake serves SaslHandshake, which picks a mechanism. After v0 the server takes the tokens itself, since they are
// not requests.
func (h *Handlers) saslHandshake(_ context.Context, r *server.Request, req *kmsg.SASLHandshakeRequest) server.Reply {
	resp := kmsg.NewPtrSASLHandshakeResponse()
	if r.Login == nil || !r.Login.AcceptsHandshake() {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return server.Reply{Response: resp}
	}

	resp.SupportedMechanisms = r.Login.Settings().Mechanisms
	bareTokens := req.Version == 0
	if err := r.Login.Handshake(req.Mechanism, bareTokens); err != nil {
		resp.ErrorCode = protocol.Code(err)
		return failLogin(r.Login, resp, err)
	}
	return server.Reply{Response: resp}
}

// saslAuthenticate serves SaslAuthenticate, which carries one token. v1 says how long the login lasts (KIP-368).
func (h *Handlers) saslAuthenticate(_ context.Context, r *server.Request, req *kmsg.SASLAuthenticateRequest) server.Reply {
	resp := kmsg.NewPtrSASLAuthenticateResponse()
	if r.Login == nil || r.Login.Done() {
		resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("this connection needs no login")
		return server.Reply{Response: resp}
	}

	answer, err := r.Login.Step(req.SASLAuthBytes)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = codeAndMessage(err)
		return failLogin(r.Login, resp, err)
	}
	resp.SASLAuthBytes = answer
	if r.Login.Done() {
		resp.SessionLifetimeMillis = r.Login.Lifetime().Milliseconds()
	}
	return server.Reply{Response: resp}
}

func failLogin(login *auth.Login, resp kmsg.Response, err error) server.Reply {
	return server.Reply{Pending: failedLogin{resp: resp, cause: login.WrapError(err), delay: login.Settings().FailedAuthDelay}}
}

// failedLogin is answered late and then closes the connection, which slows down a client that retries at once (KIP-306).
type failedLogin struct {
	resp  kmsg.Response
	cause error
	delay time.Duration
}

func (failedLogin) Ready() bool { return false }

func (f failedLogin) Wait(ctx context.Context) server.Reply {
	retry.Sleep(ctx, nil, f.delay)
	return server.Reply{Response: f.resp, Close: true, Cause: f.cause}
}
