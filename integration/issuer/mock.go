package issuer

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/go-jose/go-jose/v4"
)

// Mock is an issuer in the test's own process. It publishes keys, and serves the client-credentials flow.
type Mock struct {
	Issuer
	// Down makes it answer every request with status 503.
	Down atomic.Bool
	// KeyFetches and Grants count the requests that it has served.
	KeyFetches, Grants atomic.Int64

	keySet atomic.Pointer[[]byte]
}

// NewMock returns a Mock that has no port. Requests reach it through ServeHTTP.
func NewMock(url string) *Mock {
	m := &Mock{Issuer: Issuer{URL: url, Key: NewKey(jose.ES256)}}
	m.Publish(m.Key)
	return m
}

// StartMock runs a Mock for the length of a test.
func StartMock(t testing.TB) *Mock {
	server := httptest.NewUnstartedServer(nil)
	m := NewMock("http://" + server.Listener.Addr().String())
	server.Config.Handler = m
	server.Start()
	t.Cleanup(server.Close)
	return m
}

// Publish replaces the keys that the issuer publishes.
func (m *Mock) Publish(keys ...jose.JSONWebKey) { m.keySet.Store(new(KeySet(keys...))) }

func (m *Mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, secret, _ := r.BasicAuth()
	switch {
	case m.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/jwks":
		m.KeyFetches.Add(1)
		_, _ = w.Write(*m.keySet.Load())
	case id == ClientID && secret == ClientSecret && r.PostFormValue("grant_type") == "client_credentials":
		m.Grants.Add(1)
		token := m.Token(id, Claims{"scope": r.PostFormValue("scope")})
		_ = json.NewEncoder(w).Encode(map[string]any{"access_token": token, "token_type": "Bearer", "expires_in": 3600})
	default:
		// Some issuers repeat the request, which a client must then keep out of its errors.
		w.WriteHeader(http.StatusUnauthorized)
		_ = json.NewEncoder(w).Encode(map[string]any{"error": "invalid_client", "error_description": r.PostFormValue("client_secret")})
	}
}
