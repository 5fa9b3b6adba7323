package broker

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/auth"
)

// takesTokens reports whether any client listener offers OAUTHBEARER.
func (b *Broker) takesTokens() bool { return slices.ContainsFunc(b.listeners, listener.takesTokens) }

// hasToken reports whether the request brings a bearer token, and the broker takes such.
func (b *Broker) hasToken(r *http.Request) bool { return bearerTokenOf(r) != "" && b.takesTokens() }

func bearerTokenOf(r *http.Request) string { return auth.BearerToken(r.Header.Get("Authorization")) }

// tokenTransport completes the sentences that ask a client for a token.
const tokenTransport = "which other hosts must send over HTTPS (http.ssl.enable)"

// crossesNetworkInClear reports whether the request has come from another host without TLS.
func crossesNetworkInClear(r *http.Request) bool {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // An address that cannot be parsed is not on loopback.
	return !isOverTLS(r) && !from.Addr().IsLoopback()
}

// logInByToken verifies the request's bearer token as the first client listener that accepts it would. The error is for the log.
func (b *Broker) logInByToken(r *http.Request) (token auth.Token, err error) {
	// Whoever reads a token can use it. The refusal makes sure that a client which gives its tokens away is noticed.
	if crossesNetworkInClear(r) {
		return token, errors.New("the token has come from another host without TLS")
	}
	for _, l := range b.listeners {
		if !l.takesTokens() || l.lacksCertificate(r) {
			continue
		}
		token, err = l.realm.Tokens().Verify(r.Context(), bearerTokenOf(r))
		if err == nil {
			return token, nil
		}
	}
	return token, cmp.Or(err, errors.New("the listener requires a client certificate beside the token"))
}
