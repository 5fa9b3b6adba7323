package api

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// Klamm issues no delegation tokens (KIP-48). It serves their four APIs as a Kafka without delegation.token.secret.key does,
// because tools guess a broker's release from the first API that it lacks.

// hasLoggedIn reports whether the client has proved who it is, by SASL or by a certificate.
func hasLoggedIn(session *server.Session) bool {
	return session.Login != nil || session.Principal != auth.Anonymous
}

// tokenRefusal returns the code of every request about tokens, and the value of the timestamps in its response. In Kafka the
// first code comes from the broker, which sets them to -1, and the second from the controller, which leaves them at 0.
func tokenRefusal(session *server.Session) (code int16, timestamp int64) {
	if !hasLoggedIn(session) {
		return kerr.DelegationTokenRequestNotAllowed.Code, -1
	}
	return kerr.DelegationTokenAuthDisabled.Code, 0
}

// createToken serves CreateDelegationToken. v3 can ask for a token in another user's name (KIP-373).
func (h *Handlers) createToken(_ context.Context, r *server.Request, req *kmsg.CreateDelegationTokenRequest) kmsg.Response {
	code, timestamp := tokenRefusal(r.Session)
	isNoUser := func(renewer kmsg.CreateDelegationTokenRequestRenewer) bool {
		return renewer.PrincipalType+":" != auth.UserPrefix
	}
	if hasLoggedIn(r.Session) && slices.ContainsFunc(req.Renewers, isNoUser) {
		code, timestamp = kerr.InvalidPrincipalType.Code, -1
	}
	return failCreateToken(req, r.Principal, code, timestamp)
}

// guardCreateToken requires CreateTokens on the token's owner, if that is not the caller.
func (c caller) guardCreateToken(req *kmsg.CreateDelegationTokenRequest) verdict {
	ownerType, ownerName := tokenOwner(req, c.Principal.Name)
	owner := ownerType + ":" + ownerName
	isOwn := !hasLoggedIn(c.session) || owner == c.Principal.Name
	if isOwn || c.check(auth.CreateTokens, auth.User(owner), kerr.DelegationTokenAuthorizationFailed) == nil {
		return allow()
	}
	return refuse(failCreateToken(req, c.Principal.Name, kerr.DelegationTokenAuthorizationFailed.Code, -1))
}

func tokenOwner(req *kmsg.CreateDelegationTokenRequest, requester string) (principalType, name string) {
	if orEmpty(req.OwnerPrincipalName) != "" {
		return orEmpty(req.OwnerPrincipalType), *req.OwnerPrincipalName
	}
	principalType, name, _ = strings.Cut(requester, ":")
	return principalType, name
}

func failCreateToken(req *kmsg.CreateDelegationTokenRequest, requester string, code int16, timestamp int64) kmsg.Response {
	resp := &kmsg.CreateDelegationTokenResponse{
		ErrorCode: code, IssueTimestamp: timestamp, ExpiryTimestamp: timestamp, MaxTimestamp: timestamp,
	}
	resp.PrincipalType, resp.PrincipalName = tokenOwner(req, requester)
	resp.TokenRequesterPrincipalType, resp.TokenRequesterPrincipalName, _ = strings.Cut(requester, ":")
	return resp
}

// renewToken serves RenewDelegationToken.
func (h *Handlers) renewToken(_ context.Context, r *server.Request, _ *kmsg.RenewDelegationTokenRequest) kmsg.Response {
	code, timestamp := tokenRefusal(r.Session)
	return &kmsg.RenewDelegationTokenResponse{ErrorCode: code, ExpiryTimestamp: timestamp}
}

// expireToken serves ExpireDelegationToken.
func (h *Handlers) expireToken(_ context.Context, r *server.Request, _ *kmsg.ExpireDelegationTokenRequest) kmsg.Response {
	code, timestamp := tokenRefusal(r.Session)
	return &kmsg.ExpireDelegationTokenResponse{ErrorCode: code, ExpiryTimestamp: timestamp}
}

// describeTokens serves DescribeDelegationToken.
func (h *Handlers) describeTokens(_ context.Context, r *server.Request, _ *kmsg.DescribeDelegationTokenRequest) kmsg.Response {
	code, _ := tokenRefusal(r.Session)
	return &kmsg.DescribeDelegationTokenResponse{ErrorCode: code}
}
