package broker

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestVerifiedLoginsAreBounded(t *testing.T) {
	var v verifiedLogins
	for i := range maxVerifiedLogins + 10 {
		tag := v.tag("host", fmt.Sprint(i), "secret", nil)
		v.add(tag)
		if !v.has(tag) || len(v.tags) != min(i+1, maxVerifiedLogins) {
			t.Fatalf("after %d logins, %d are kept", i+1, len(v.tags))
		}
	}
	tag := v.tag("host", "ab", "c", nil)
	if tag == v.tag("host", "a", "bc", nil) || tag == new(verifiedLogins).tag("host", "ab", "c", nil) {
		t.Error("a tag must tell its parts apart, and depend on the broker's key")
	}
}

func TestAVerifiedPasswordNeedsNoTurnAtHashing(t *testing.T) {
	b, err := Start(Config{DataDir: t.TempDir(), HTTP: "off", Settings: map[string]string{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "initial.user.name": "admin", "initial.user.password": "secret",
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Abort)
	if err := b.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	if err := b.checkPassword(r, make(chan struct{}, 1), "admin", "secret"); err != nil {
		t.Fatal(err)
	}

	// No turn ever comes, and the client does not wait for one.
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	passes := func(from, user, password string) bool {
		r := r.WithContext(gone)
		r.RemoteAddr = from
		return b.checkPassword(r, nil, user, password) == nil
	}
	if !passes(r.RemoteAddr, "admin", "secret") {
		t.Error("the password was not remembered")
	}
	if passes(r.RemoteAddr, "admin", "wrong") || passes(r.RemoteAddr, "other", "secret") || passes("127.0.0.2:1", "admin", "secret") {
		t.Error("a login that was never verified has passed")
	}
}
