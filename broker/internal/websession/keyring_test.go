package websession

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

// brokers is three keyrings that reach each other, but for the one that is cut off.
type brokers struct {
	t      *testing.T
	rings  [3]*Keyring
	cutOff int
	asked  int
}

func withBrokers(t *testing.T, test func(*brokers)) {
	synctest.Test(t, func(t *testing.T) {
		c := &brokers{t: t, cutOff: -1}
		for i := range c.rings {
			c.restart(i)
		}
		test(c)
	})
}

func (c *brokers) restart(own int) {
	c.rings[own] = NewKeyring(time.Now, func(_ context.Context, keys private.SessionKeys) (answers []private.SessionKeys, _ bool) {
		c.asked++
		for other, ring := range c.rings {
			if other != own && other != c.cutOff && own != c.cutOff {
				answers = append(answers, ring.Merge(keys))
			}
		}
		return answers, c.cutOff < 0
	})
}

func (c *brokers) issue(at int) string {
	return c.rings[at].Issue(c.t.Context(), "alice", "Password", time.Now().Add(time.Hour), "binding")
}

func (c *brokers) expect(at int, cookie string, want error) Session {
	c.t.Helper()
	s, err := c.rings[at].Verify(c.t.Context(), cookie, func(Session) string { return "binding" })
	if !errors.Is(err, want) {
		c.t.Fatalf("broker %d: got %v, want %v", at, err, want)
	}
	return s
}

func TestSessionOutlivesRestartsOneAtATimeButNotItsExpiry(t *testing.T) {
	withBrokers(t, func(c *brokers) {
		cookie := c.issue(0)
		for i := range c.rings {
			c.restart(i)
			c.expect(i, cookie, nil)
		}
		time.Sleep(time.Hour)
		c.expect(1, cookie, ErrExpired)
		if left := c.rings[1].Merge(private.SessionKeys{}); len(left.Keys) > 0 {
			c.t.Errorf("%d keys are kept", len(left.Keys))
		}
	})
}

func TestSignOutReachesABrokerThatWasCutOffAndIsNeverForgotten(t *testing.T) {
	withBrokers(t, func(c *brokers) {
		cookie, other := c.issue(0), c.issue(0)
		session := c.expect(2, cookie, nil)
		c.cutOff = 2
		if c.rings[1].SignOut(c.t.Context(), session) {
			c.t.Error("the sign-out is said to have reached every broker")
		}
		c.expect(0, cookie, ErrEnded)
		c.expect(2, c.issue(1), ErrUnknown)

		c.cutOff = -1
		time.Sleep(syncInterval + time.Millisecond)
		c.expect(2, cookie, ErrEnded)
		c.expect(2, other, nil)
		for i := range c.rings {
			c.restart(i)
		}
		c.expect(0, cookie, ErrEnded)
	})
}

func TestTooManySignOutsEndTheKey(t *testing.T) {
	withBrokers(t, func(c *brokers) {
		cookie := c.issue(0)
		session := c.expect(0, cookie, nil)
		key := private.SessionKey{Public: c.rings[0].publicKey(session.KeyID), SignedOut: map[string]int64{}}
		for i := range maxSignOuts + 1 {
			key.SignedOut[string(rune(i))] = session.ExpiresMs
		}
		c.rings[0].Merge(private.SessionKeys{Keys: map[string]private.SessionKey{session.KeyID: key}})
		c.expect(1, c.issue(0), nil)
		c.expect(1, cookie, ErrEnded)
	})
}

func TestForgedCookiesAreRefusedAndCostFewRequests(t *testing.T) {
	withBrokers(t, func(c *brokers) {
		payload, signature, _ := strings.Cut(c.issue(0), ".")
		otherPayload, _, _ := strings.Cut(c.issue(0), ".")
		for _, forged := range []string{"", payload, payload + ".", otherPayload + "." + signature, strings.Repeat("e", 5000)} {
			c.expect(1, forged, ErrEnded)
		}

		alone := func(context.Context, private.SessionKeys) ([]private.SessionKeys, bool) { return nil, true }
		foreign := NewKeyring(time.Now, alone).Issue(c.t.Context(), "root", "Password", time.Now().Add(time.Hour), "binding")
		began, askedBefore := time.Now(), c.asked
		for range 20 {
			c.expect(1, foreign, ErrEnded)
			time.Sleep(time.Millisecond)
		}
		if asked := c.asked - askedBefore; time.Duration(asked-1)*minSyncGap > time.Since(began) {
			c.t.Errorf("the others were asked %d times in %v", asked, time.Since(began))
		}
	})
}

func FuzzParseCookie(f *testing.F) {
	f.Add("eyJ1c2VyIjoiYSJ9.AAAA")
	f.Fuzz(func(t *testing.T, cookie string) {
		if _, payload, _, err := parseCookie(cookie); err == nil && !strings.HasPrefix(cookie, payload) {
			t.Errorf("%q has the payload %q", cookie, payload)
		}
	})
}

func FuzzParseDiscovery(f *testing.F) {
	f.Add(`{"issuer":"https://a","authorization_endpoint":"https://a/auth","token_endpoint":"https://a/token"}`)
	f.Add(`{"issuer":"https://a","authorization_endpoint":"javascript:x","token_endpoint":"http://a/token"}`)
	f.Fuzz(func(t *testing.T, text string) {
		found, err := parseDiscovery(strings.NewReader(text), "https://a")
		if err == nil && (!strings.HasPrefix(found.AuthURL, "https://") || !strings.HasPrefix(found.TokenURL, "https://")) {
			t.Errorf("%+v is accepted", found)
		}
	})
}
