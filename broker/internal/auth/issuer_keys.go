package auth

import (
	"bytes"
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/internal/textfile"
)

const (
	maxKeySetBytes = 1 << 20
	minRSABits     = 2048
	// keyFetchTimeout is short, because a login may wait for the fetch under way and for one more.
	keyFetchTimeout = 4 * time.Second
	// refetchInterval keeps tokens with made-up keys from turning the broker against the issuer.
	refetchInterval = 10 * time.Second
)

// issuerKeys holds the public keys of an issuer (RFC 7517). Only a well-formed key set replaces them, so they outlast any failure
// of the issuer. A copy in the data directory lets them outlast a restart during that failure too.
type issuerKeys struct {
	location *url.URL
	settings config.OAuth
	client   *http.Client
	env      Env
	// wake tells run that asked has been made.
	wake chan struct{}

	mu sync.Mutex
	// keys was parsed from content. Both are replaced whole, and never changed.
	keys    []jose.JSONWebKey
	content []byte
	// asked is closed after the fetch that logins wait for. It is nil while there is none.
	asked   chan struct{}
	askedAt time.Time
	stopped bool
	failing bool
	stats   KeyStats
}

// KeyStats describes what a listener knows of its issuer's keys.
type KeyStats struct {
	Keys int
	// Fetched is when the keys were last read, or zero if that has not succeeded since the start.
	Fetched  time.Time
	Failures uint64
}

func newIssuerKeys(location *url.URL, settings config.OAuth, client *http.Client, env Env) *issuerKeys {
	env.Log = env.Log.With().Str("url", location.Redacted()).Logger()
	k := &issuerKeys{location: location, settings: settings, client: client, env: env, wake: make(chan struct{}, 1)}
	if !k.inFile() {
		// The first logins wait for the first fetch.
		k.asked = make(chan struct{})
	}
	return k
}

func (k *issuerKeys) inFile() bool { return k.location.Scheme == "file" }

// current returns the keys in force. A file is read again each time, so that no goroutine has to watch it.
func (k *issuerKeys) current() []jose.JSONWebKey {
	if k.inFile() {
		k.update(k.readFile())
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keys
}

// refetch has the keys fetched and waits for that, unless it has been done for another token a moment ago.
func (k *issuerKeys) refetch(ctx context.Context) {
	k.mu.Lock()
	mayAsk := !k.inFile() && !k.stopped && time.Since(k.askedAt) >= refetchInterval
	if k.asked == nil && mayAsk {
		k.asked, k.askedAt = make(chan struct{}), time.Now()
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
	asked := k.asked
	k.mu.Unlock()

	if asked != nil {
		select {
		case <-asked:
		case <-ctx.Done():
		}
	}
}

// run makes every fetch, so that the issuer never has two at once from one listener.
func (k *issuerKeys) run(ctx context.Context) {
	if k.inFile() {
		k.current() // A file that cannot be used is reported now, and not at the first login.
		return
	}
	defer k.stop()

	backoff := retry.Backoff{Min: k.settings.RetryBackoff, Max: k.settings.RetryBackoffMax}
	for {
		pause := k.settings.Refresh
		if k.refresh(ctx) {
			backoff.Reset()
		} else {
			pause = backoff.Next()
		}
		if !retry.Sleep(ctx, k.wake, pause) {
			return
		}
	}
}

// refresh fetches the keys once, and reports whether that succeeded. It releases only the logins that had asked before it began,
// since the issuer may have added a key after answering.
func (k *issuerKeys) refresh(ctx context.Context) bool {
	k.mu.Lock()
	asked, old := k.asked, k.content
	k.mu.Unlock()

	content, err := k.fetch(ctx)
	if ctx.Err() != nil {
		return false
	}
	succeeded := k.update(content, err)
	if !succeeded && old == nil {
		k.restoreCopy()
	}
	if asked != nil {
		k.mu.Lock()
		k.asked = nil
		k.mu.Unlock()
		close(asked)
	}

	if succeeded && !bytes.Equal(content, old) {
		if err := k.env.WriteData(k.copyName(), content); err != nil {
			k.env.Log.Warn().Err(err).Msg("cannot keep a copy of the issuer's keys; after a restart, tokens will need the issuer to be up")
		}
	}
	return succeeded
}

func (k *issuerKeys) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.asked != nil {
		close(k.asked)
	}
	k.asked, k.stopped = nil, true
}

// copyName depends on the URL, so that the keys of a former issuer are never taken for those of the present one. It also
// depends on the listener, so that no two write one file.
func (k *issuerKeys) copyName() string {
	sum := sha256.Sum256([]byte(k.env.listener + " " + k.settings.KeysURL))
	return fmt.Sprintf("issuer-keys.%x.json", sum[:8])
}

// restoreCopy is called only after a fetch has failed, so that a key which the issuer has withdrawn meanwhile stays out if it can.
func (k *issuerKeys) restoreCopy() {
	content, err := k.env.ReadData(k.copyName())
	if err != nil {
		return
	}
	keys, err := parseKeySet(content)
	if err != nil {
		return
	}

	k.mu.Lock()
	k.keys, k.content, k.stats.Keys = keys, content, len(keys)
	k.mu.Unlock()
	k.env.Log.Warn().Int("keys", len(keys)).Msg("using the issuer's keys from before the restart")
}

// update takes the outcome of a fetch, and reports whether it held a key set. It logs changes only.
func (k *issuerKeys) update(content []byte, err error) bool {
	k.mu.Lock()
	keys, changed := k.keys, k.content == nil || !bytes.Equal(content, k.content)
	k.mu.Unlock()
	if err == nil && changed {
		keys, err = parseKeySet(content)
	}

	now := k.env.Now()
	k.mu.Lock()
	wasFailing := k.failing
	k.failing = err != nil
	if err == nil {
		k.keys, k.content, k.stats.Keys, k.stats.Fetched = keys, content, len(keys), now
	} else {
		k.stats.Failures++
	}
	k.mu.Unlock()

	switch {
	case err != nil && !wasFailing:
		k.env.Log.Error().Err(err).Msg("cannot get the issuer's keys; those that the broker has stay in use")
	case err == nil && (changed || wasFailing):
		k.env.Log.Info().Int("keys", len(keys)).Msg("loaded the issuer's keys")
	}
	return err == nil
}

func (k *issuerKeys) currentStats() KeyStats {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stats
}

func (k *issuerKeys) readFile() ([]byte, error) {
	file, err := os.Open(k.location.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readKeySet(file)
}

func (k *issuerKeys) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, keyFetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, k.location.String(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := k.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the issuer answers with status %d", resp.StatusCode)
	}
	return readKeySet(resp.Body)
}

func readKeySet(r io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(textfile.NewReader(r), maxKeySetBytes+1))
	if len(content) > maxKeySetBytes {
		return nil, fmt.Errorf("the key set has more than %d bytes", maxKeySetBytes)
	}
	return content, err
}

// parseKeySet returns the public keys that can verify a signature. It passes over any other, as RFC 7517 asks, so that one key of
// a new kind does not lock everybody out.
func parseKeySet(content []byte) (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(content, &set); err != nil || set.Keys == nil {
		return nil, errors.New(`it is not a JSON Web Key Set, which has a list named "keys"`)
	}

	for _, encoded := range set.Keys {
		var key jose.JSONWebKey
		if err := key.UnmarshalJSON(encoded); err != nil {
			continue
		}
		// A symmetric key has no public part, and so is not valid after this.
		key = key.Public()
		rsaKey, isRSA := key.Key.(*rsa.PublicKey)
		isWeak := isRSA && rsaKey.N.BitLen() < minRSABits
		if key.Valid() && !isWeak && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
