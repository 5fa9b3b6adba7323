package auth

import (
	"context"
	"crypto/rsa"
	"io/fs"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-mq/klamm/integration/issuer"
	"github.com/klamm-mq/klamm/internal/config"
)

// site is an issuer, and the data directory of a broker that trusts it.
type site struct {
	*issuer.Mock
	// hangs has an entry while the issuer answers nothing.
	hangs, files sync.Map
}

func newSite() *site { return &site{Mock: issuer.NewMock("https://issuer.test")} }

func (s *site) RoundTrip(r *http.Request) (*http.Response, error) {
	if _, hangs := s.hangs.Load(true); hangs {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	answer := httptest.NewRecorder()
	s.ServeHTTP(answer, r)
	return answer.Result(), nil
}

// start returns the verifier of a broker that has just started, and a function that stops it.
func (s *site) start(keysURL string) (*TokenVerifier, func()) {
	v := must(NewTokenVerifier(config.OAuth{
		KeysURL: keysURL, Refresh: time.Hour, RetryBackoff: 100 * time.Millisecond, RetryBackoffMax: 10 * time.Second,
		Issuer: s.URL, Audience: []string{"other", issuer.Audience}, UserClaim: "sub", ClockSkew: 30 * time.Second,
	}, Env{
		Now:       time.Now,
		WriteData: func(name string, content []byte) error { s.files.Store(name, content); return nil },
		ReadData: func(name string) ([]byte, error) {
			if content, ok := s.files.Load(name); ok {
				return content.([]byte), nil
			}
			return nil, fs.ErrNotExist
		},
	}))
	v.Client().Transport = s

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { v.Run(ctx) })
	return v, func() { cancel(); running.Wait() }
}

func wantAccepted(t *testing.T, what string, v *TokenVerifier, raw string, want bool) {
	t.Helper()
	token, err := v.Verify(t.Context(), raw)
	if (err == nil) != want || err != nil && (strings.Contains(err.Error(), raw) || token.Claims != nil) {
		t.Errorf("%s: got %+v, %v", what, token, err)
	}
}

func TestTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite()
		v, stop := s.start(s.KeysURL())
		defer stop()
		for what, raw := range s.BadTokens("alice") {
			wantAccepted(t, what, v, raw, false)
		}

		now := time.Now().Unix()
		for _, c := range []struct {
			claims issuer.Claims
			// lasts is 0 for a token that is refused.
			lasts time.Duration
		}{
			{issuer.Claims{"aud": []any{1, map[string]any{}, issuer.Audience}}, time.Hour},
			{issuer.Claims{"exp": float64(now) + 1.5, "iat": nil}, 1500 * time.Millisecond},
			{issuer.Claims{"exp": now - 20}, 10 * time.Second},
			{issuer.Claims{"exp": now - 30}, 0},
			{issuer.Claims{"exp": 1e300}, maxTokenLifetime},
			{issuer.Claims{"exp": "never"}, 0},
			{issuer.Claims{"nbf": now + 30}, time.Hour},
			{issuer.Claims{"nbf": now + 31}, 0},
			{issuer.Claims{"nbf": "now"}, 0},
			{issuer.Claims{"sub": " "}, 0},
			{issuer.Claims{"sub": nil, "SUB": "alice"}, 0},
			{issuer.Claims{"groups": strings.Repeat("g", 40_000)}, time.Hour},
			{issuer.Claims{"groups": strings.Repeat("g", maxTokenBytes)}, 0},
		} {
			token, err := v.Verify(t.Context(), s.Token("alice", c.claims))
			if (err == nil) != (c.lasts > 0) || err == nil && (token.User != "alice" || time.Until(token.Expires) != c.lasts) {
				t.Errorf("%.100v: got %s until %v, %v", c.claims, token.User, token.Expires, err)
			}
		}

		if _, err := v.VerifyFor(t.Context(), s.Token("alice"), "console"); err == nil {
			t.Error("an access token passes for an ID token")
		}
	})
}

func TestRefusedTokenCountsEvenIfTheClientLeaves(t *testing.T) {
	s := newSite()
	v, stop := s.start(s.KeysURL())
	defer stop()
	realm := NewRealm(config.Security{Mechanisms: []string{config.OAuthBearer}}, nil)
	realm.mechanisms[config.OAuthBearer] = oauthMechanism{v}

	login := realm.NewLogin()
	must(0, login.Handshake(config.OAuthBearer, false))
	must(login.Step([]byte("n,,\x01auth=Bearer " + s.BadTokens("alice")["no expiry"] + "\x01\x01")))
	if err := login.Abandon(); err == nil || realm.Stats().Outcomes[0].Failed != 1 || login.Abandon() != nil {
		t.Errorf("got %v and %+v, want one failure", err, realm.Stats())
	}
}

func TestKeysRotate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, second, third := newSite(), issuer.NewKey(jose.ES256), issuer.NewKey(jose.ES256)
		v, stop := s.start(s.KeysURL())
		defer stop()
		wantAccepted(t, "the first key", v, s.Token("alice"), true)
		s.Publish(s.Key, second)
		wantAccepted(t, "a new key", v, s.TokenBy(second, "alice"), true)

		s.Publish(second, third)
		var logins sync.WaitGroup
		for range 20 {
			logins.Go(func() { wantAccepted(t, "a second new key at once", v, s.TokenBy(third, "alice"), false) })
		}
		logins.Wait()
		time.Sleep(refetchInterval + time.Second)
		third.KeyID = ""
		for range 20 {
			logins.Go(func() { wantAccepted(t, "that key later, and not named", v, s.TokenBy(third, "alice"), true) })
		}
		logins.Wait()
		wantAccepted(t, "the withdrawn key", v, s.Token("alice"), false)
		if fetches := s.KeyFetches.Load(); fetches != 3 {
			t.Errorf("%d fetches, want one at the start and one for each new key", fetches)
		}

		s.Publish()
		time.Sleep(time.Hour + time.Minute)
		wantAccepted(t, "a key that a periodic fetch found withdrawn", v, s.TokenBy(second, "alice"), false)
	})
}

func TestIssuerThatIsDownStopsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite()
		s.Down.Store(true)
		v, stop := s.start(s.KeysURL())
		wantAccepted(t, "before any key is known", v, s.Token("alice"), false)
		s.Down.Store(false)
		time.Sleep(11 * time.Second)
		if stats := v.keys.currentStats(); stats.Keys != 1 || stats.Failures == 0 {
			t.Errorf("after the issuer came up: %+v", stats)
		}

		s.hangs.Store(true, true)
		time.Sleep(2 * time.Hour)
		began := time.Now()
		wantAccepted(t, "while the issuer hangs", v, s.Token("alice"), true)
		if waited := time.Since(began); waited > 0 {
			t.Errorf("a good token waited %v", waited)
		}
		wantAccepted(t, "an unknown key meanwhile", v, s.BadTokens("alice")["unknown key"], false)
		if waited := time.Since(began); waited > 2*keyFetchTimeout {
			t.Errorf("a bad token waited %v", waited)
		}

		for _, restart := range []struct {
			what, url      string
			prepare        func()
			wantAcceptance bool
		}{
			{"with the issuer down", s.KeysURL(), func() {}, true},
			{"with another URL", s.KeysURL() + "?other", func() {}, false},
			{"with the key withdrawn", s.KeysURL(), func() { s.hangs.Clear(); s.Publish() }, false},
		} {
			stop()
			restart.prepare()
			v, stop = s.start(restart.url)
			wantAccepted(t, "after a restart "+restart.what, v, s.Token("alice"), restart.wantAcceptance)
		}
		stop()
	})
}

func TestKeysInAFile(t *testing.T) {
	s, next, path := newSite(), issuer.NewKey(jose.ES256), filepath.Join(t.TempDir(), "keys.json")
	v, stop := s.start("file://" + path)
	stop()
	wantAccepted(t, "without the file", v, s.Token("alice"), false)
	for _, c := range []struct {
		content   string
		old, next bool
	}{
		{"\uFEFF" + string(issuer.KeySet(s.Key)) + "\r\n", true, false},
		{`{"keys": [`, true, false},
		{`{"error": "maintenance"}`, true, false},
		{strings.Repeat(" ", maxKeySetBytes) + string(issuer.KeySet(next)), true, false},
		{strings.Replace(string(issuer.KeySet(next)), "[", `[{"kty": "future"},`, 1), false, true},
	} {
		must(0, os.WriteFile(path, []byte(c.content), 0o600))
		wantAccepted(t, "the old key", v, s.Token("alice"), c.old)
		wantAccepted(t, "the new key", v, s.TokenBy(next, "alice"), c.next)
	}
}

func TestUnsafeKeysArePassedOver(t *testing.T) {
	forEncryption := issuer.NewKey(jose.ES256)
	forEncryption.Use = "enc"
	short := jose.JSONWebKey{Key: &rsa.PublicKey{N: new(big.Int).Lsh(big.NewInt(1), 1023), E: 65537}}
	content := strings.Replace(string(issuer.KeySet(forEncryption, short)), "[", `[{"kty": "oct", "k": "c2VjcmV0"},`, 1)
	if keys, err := parseKeySet([]byte(content)); len(keys) != 0 || err != nil {
		t.Errorf("got %v, %v", keys, err)
	}
}

func FuzzKeySet(f *testing.F) {
	f.Add(issuer.KeySet(issuer.NewKey(jose.ES256)))
	f.Add([]byte(`{"keys":[{"kty":"oct","k":"AA"},{"kty":"RSA","n":"AQAB","e":"AQAB"},{"kty":"OKP","crv":"Ed25519","x":"AA"}]}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		keys, _ := parseKeySet(content)
		for _, key := range keys {
			if !key.IsPublic() {
				t.Fatalf("takes a key of type %T", key.Key)
			}
		}
	})
}

// FuzzOAuthMessage checks that nothing logs in but claims that the issuer has signed.
func FuzzOAuthMessage(f *testing.F) {
	s := newSite()
	v, stop := s.start(s.KeysURL())
	good := s.Token("alice")
	must(v.Verify(f.Context(), good))
	stop()
	f.Add("n,a=alice,\x01auth=Bearer " + good + "\x01key=value\x01\x01")
	for _, bad := range s.BadTokens("mallory") {
		f.Add("n,,\x01auth=bearer  " + bad + "\x01\x01")
	}
	f.Fuzz(func(t *testing.T, message string) {
		_, identity, _ := oauthMechanism{v}.Begin().Step([]byte(message))
		if identity != nil && (identity.User != "alice" || identity.Lifetime <= 0) {
			t.Fatalf("logged in as %+v", identity)
		}
	})
}
