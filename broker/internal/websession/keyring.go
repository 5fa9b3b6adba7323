package websession

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// syncInterval is how long a broker that has missed a sign-out goes on taking that cookie, once it can reach the others.
	syncInterval = 10 * time.Second
	// minSyncGap bounds how often cookies with unknown keys make a broker ask the others.
	minSyncGap = 250 * time.Millisecond
	// maxSignOuts bounds the sign-outs of one key. One more ends all of its sessions.
	maxSignOuts = 4096
	// maxCookieBytes is what browsers store.
	maxCookieBytes = 4096
)

// These errors are never written.
var (
	// ErrExpired is for a cookie whose time is up.
	ErrExpired = errors.New("the session has expired")
	// ErrUnknown is for a cookie that a broker which does not answer may have signed.
	ErrUnknown = errors.New("the session is not known here")
	// ErrEnded is for any other cookie that is refused.
	ErrEnded = errors.New("the session has ended, or its cookie is forged")
)

// Session is the content of a cookie.
type Session struct {
	ID   string `json:"id"`
	User string `json:"user"`
	// Mechanism is how the user has logged in.
	Mechanism string `json:"how"`
	ExpiresMs int64  `json:"exp"`
	KeyID     string `json:"key"`
}

// ShareFunc tells the other brokers what this one knows. It returns their answers, and whether all that are running have given one.
type ShareFunc func(context.Context, private.SessionKeys) (answers []private.SessionKeys, complete bool)

// Keyring is one broker's knowledge of the sessions. It is safe for concurrent use, and has no goroutine.
type Keyring struct {
	now   func() time.Time
	share ShareFunc
	// syncing has one slot.
	syncing chan struct{}

	// mu guards the fields below.
	mu   sync.Mutex
	keys map[string]private.SessionKey
	// own signs, for as long as keys has ownID and has not revoked it.
	own   ed25519.PrivateKey
	ownID string
	// syncedAt is when the last finished sync began, and syncedAll says whether every running broker took part.
	syncedAt  time.Time
	syncedAll bool
}

// NewKeyring returns a Keyring that knows no session yet. now is the wall clock.
func NewKeyring(now func() time.Time, share ShareFunc) *Keyring {
	return &Keyring{now: now, share: share, syncing: make(chan struct{}, 1), keys: map[string]private.SessionKey{}}
}

// Issue begins a session, and returns its cookie. The binding is signed but not included, so the cookie is good only for as long as
// Verify is given the same.
func (k *Keyring) Issue(ctx context.Context, user, mechanism string, expires time.Time, binding string) string {
	s := Session{ID: rand.Text(), User: user, Mechanism: mechanism, ExpiresMs: expires.UnixMilli()}
	var signer ed25519.PrivateKey
	s.KeyID, signer = k.signingKey(s.ExpiresMs)

	// The others must have the key before this broker can fail.
	k.exchange(ctx)

	content, _ := json.Marshal(s) // Texts and numbers always encode.
	payload := base64.RawURLEncoding.EncodeToString(content)
	return payload + "." + base64.RawURLEncoding.EncodeToString(ed25519.Sign(signer, []byte(payload+"."+binding)))
}

// signingKey returns a key that every broker will keep until the given time.
func (k *Keyring) signingKey(untilMs int64) (id string, signer ed25519.PrivateKey) {
	k.mu.Lock()
	defer k.mu.Unlock()
	key, known := k.keys[k.ownID]
	if !known || key.Revoked {
		// The ID says nothing of the key. With that, a stolen cookie would allow guesses at its binding.
		k.ownID = rand.Text()
		key = private.SessionKey{}
		key.Public, k.own, _ = ed25519.GenerateKey(nil) // The system's source of randomness never fails.
	}
	key.UntilMs = max(key.UntilMs, untilMs)
	k.keys[k.ownID] = key
	return k.ownID, k.own
}

// Verify returns the session of a cookie that is still good. With an error, the session is only what the cookie claims.
func (k *Keyring) Verify(ctx context.Context, cookie string, bindingOf func(Session) string) (Session, error) {
	s, payload, signature, err := parseCookie(cookie)
	if err != nil {
		return Session{}, err
	}
	if k.now().UnixMilli() >= s.ExpiresMs {
		return s, ErrExpired
	}

	freshAfter := time.Now().Add(-syncInterval)
	if k.publicKey(s.KeyID) == nil {
		freshAfter = time.Now()
	}
	if err := k.syncUnlessAfter(ctx, freshAfter); err != nil {
		return s, err
	}

	public := k.publicKey(s.KeyID)
	if public == nil && !k.hasHeardAll() {
		return s, ErrUnknown
	}
	if public == nil || !ed25519.Verify(public, []byte(payload+"."+bindingOf(s)), signature) || k.HasEnded(s) {
		return s, ErrEnded
	}
	return s, nil
}

func parseCookie(cookie string) (s Session, payload string, signature []byte, err error) {
	if len(cookie) > maxCookieBytes {
		return s, "", nil, ErrEnded
	}
	payload, encodedSignature, _ := strings.Cut(cookie, ".")
	content, contentErr := base64.RawURLEncoding.DecodeString(payload)
	signature, signatureErr := base64.RawURLEncoding.Strict().DecodeString(encodedSignature)
	if errors.Join(contentErr, signatureErr, json.Unmarshal(content, &s)) != nil {
		return Session{}, "", nil, ErrEnded
	}
	return s, payload, signature, nil
}

// publicKey returns nil for a key that is not known.
func (k *Keyring) publicKey(id string) ed25519.PublicKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keys[id].Public
}

// HasEnded reports whether a session that was verified has been signed out since. It asks no other broker.
func (k *Keyring) HasEnded(s Session) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	key, known := k.keys[s.KeyID]
	_, signedOut := key.SignedOut[s.ID]
	return !known || key.Revoked || signedOut
}

// SignOut ends a session that was verified. It reports whether every broker that is running has heard of that.
func (k *Keyring) SignOut(ctx context.Context, s Session) (everywhere bool) {
	ended := private.SessionKey{Public: k.publicKey(s.KeyID), UntilMs: s.ExpiresMs, SignedOut: map[string]int64{s.ID: s.ExpiresMs}}
	k.Merge(private.SessionKeys{Keys: map[string]private.SessionKey{s.KeyID: ended}})
	return k.exchange(ctx)
}

// syncUnlessAfter asks the other brokers, unless that has been done after the given time. Callers share one round of requests.
func (k *Keyring) syncUnlessAfter(ctx context.Context, freshAfter time.Time) error {
	if k.lastSync().After(freshAfter) {
		return nil
	}
	select {
	case k.syncing <- struct{}{}:
		defer func() { <-k.syncing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if k.lastSync().After(freshAfter) {
		return nil
	}
	if !retry.Sleep(ctx, nil, minSyncGap-time.Since(k.lastSync())) {
		return ctx.Err()
	}

	began := time.Now()
	complete := k.exchange(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.syncedAt, k.syncedAll = began, complete
	return nil
}

func (k *Keyring) hasHeardAll() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.syncedAll
}

func (k *Keyring) lastSync() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.syncedAt
}

// exchange goes on when the browser hangs up, or whoever holds a stolen cookie could keep this broker from hearing of its end.
func (k *Keyring) exchange(ctx context.Context) (complete bool) {
	answers, complete := k.share(context.WithoutCancel(ctx), k.Merge(private.SessionKeys{}))
	for _, answer := range answers {
		k.Merge(answer)
	}
	return complete
}

// Merge takes in what another broker knows, forgets what has expired, and returns a copy of all that is known then.
func (k *Keyring) Merge(theirs private.SessionKeys) private.SessionKeys {
	nowMs := k.now().UnixMilli()
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, key := range theirs.Keys {
		if len(key.Public) == ed25519.PublicKeySize {
			k.keys[id] = mergeKey(k.keys[id], key)
		}
	}

	all := private.SessionKeys{Keys: map[string]private.SessionKey{}}
	for id, key := range k.keys {
		maps.DeleteFunc(key.SignedOut, func(_ string, expiresMs int64) bool { return expiresMs <= nowMs })
		if key.UntilMs <= nowMs {
			delete(k.keys, id)
			continue
		}
		key.SignedOut = maps.Clone(key.SignedOut)
		all.Keys[id] = key
	}
	return all
}

// mergeKey never brings a session back, whatever the order in which brokers hear from each other. It may change ours.SignedOut.
func mergeKey(ours, theirs private.SessionKey) private.SessionKey {
	if ours.Public == nil {
		ours.Public = slices.Clone(theirs.Public)
	}
	if ours.SignedOut == nil {
		ours.SignedOut = map[string]int64{}
	}
	maps.Copy(ours.SignedOut, theirs.SignedOut)
	ours.UntilMs = max(ours.UntilMs, theirs.UntilMs)
	ours.Revoked = ours.Revoked || theirs.Revoked || len(ours.SignedOut) > maxSignOuts
	if ours.Revoked {
		ours.SignedOut = nil
	}
	return ours
}
