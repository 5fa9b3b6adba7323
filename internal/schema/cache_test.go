package schema

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// fakeRegistry has the schema "string" under every ID, for as long as it has subjects.
type fakeRegistry struct {
	subjects []string
	source   *Source
	padding  int
	down     bool
	calls    int
}

func (f *fakeRegistry) Find(ctx context.Context, _ ID, _ string) (Registered, error) {
	f.calls++
	switch {
	case f.down:
		<-ctx.Done()
		return Registered{}, ctx.Err()
	case f.subjects == nil:
		return Registered{}, ErrNotFound
	case f.source != nil:
		return Registered{Source: *f.source, Subjects: f.subjects}, nil
	}
	return Registered{Source: Source{Text: `"string"` + strings.Repeat(" ", f.padding)}, Subjects: f.subjects}, nil
}

func TestTheCacheKeepsHitsThroughAnOutageAndNeverMisses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := &fakeRegistry{}
		cache := NewCache(registry)
		get := func(wantErr error, wantCalls int) {
			t.Helper()
			_, err := cache.Get(t.Context(), Use{ID: ID{Number: 1}, Topic: "orders", Part: Value})
			if !errors.Is(err, wantErr) || registry.calls != wantCalls {
				t.Fatalf("got %v after %d calls, want %v after %d", err, registry.calls, wantErr, wantCalls)
			}
		}
		get(ErrNotFound, 1)
		registry.subjects = []string{"orders-value"}
		get(nil, 2)
		get(nil, 2)

		registry.down = true
		time.Sleep(maxAge + time.Second)
		get(nil, 3)
		get(nil, 3)

		registry.down, registry.subjects = false, nil
		time.Sleep(refreshPause + time.Second)
		get(ErrNotFound, 4)
		get(ErrNotFound, 5)
	})
}

func TestAnIDThatIsImportedAnewWithItsOldTextIsParsedAnew(t *testing.T) {
	registry := &fakeRegistry{subjects: []string{"s"}}
	cache := NewCache(registry)
	for size, payload := range []string{"", "a", "ab"} {
		reference := Source{Name: "F", Text: fmt.Sprintf(`{"type":"fixed","name":"F","size":%d}`, size)}
		registry.source = &Source{Text: `{"type":"record","name":"R","fields":[{"name":"f","type":"F"}]}`, References: []Source{reference}}
		entry, err := cache.Refresh(t.Context(), Use{})
		if err != nil || entry.Err != nil {
			t.Fatal(err, entry)
		}
		if err := check(entry.Schema, []byte(payload)); err != nil {
			t.Errorf("with a reference of size %d: %v", size, err)
		}
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	cache := NewCache(&fakeRegistry{subjects: []string{"s"}, padding: 200_000})
	for id := range int32(20) {
		if _, err := cache.Get(t.Context(), Use{ID: ID{Number: id}}); err != nil {
			t.Fatal(err)
		}
	}
	if cache.bytes > maxCacheBytes || len(cache.entries) == 20 || cache.Known(Use{ID: ID{Number: 19}}) == nil {
		t.Errorf("the cache has %d entries of %d bytes", len(cache.entries), cache.bytes)
	}
}

func TestAReaderMindsRightsAndWaitsForADeadRegistryOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := &fakeRegistry{subjects: []string{"secret-value"}}
		cache := NewCache(registry)
		mayDescribe := func(topic string) bool { return topic == "orders" }
		decode := func(r *Reader, id int32, want error) {
			t.Helper()
			got, err := r.Decode(t.Context(), "orders", Value, append(AppendID(nil, id), 2, 'x'), nil)
			if !errors.Is(err, want) || (string(got.JSON) == `"x"`) != (want == nil) {
				t.Fatalf("schema %d: got %s, %v, want %v", id, got.JSON, err, want)
			}
		}
		decode(cache.NewReader(nil), 1, nil)
		decode(cache.NewReader(mayDescribe), 1, ErrForbidden)
		registry.subjects = append(registry.subjects, "orders-key")
		reader := cache.NewReader(mayDescribe)
		decode(reader, 1, nil)
		decode(reader, 0, ErrNoID)

		registry.down, registry.calls = true, 0
		decode(reader, 2, ErrUnreachable)
		decode(reader, 3, ErrUnreachable)
		decode(reader, 1, nil)
		if registry.calls != 1 {
			t.Errorf("the registry was asked %d times", registry.calls)
		}
	})
}
