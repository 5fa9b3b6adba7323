package objectstore_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, store objectstore.Store, key, value string) {
	t.Helper()
	must(t, store.Put(t.Context(), key, strings.NewReader(value), int64(len(value))))
}

func list(t *testing.T, store objectstore.Store, dir string) (names []string) {
	t.Helper()
	must(t, store.List(t.Context(), dir, func(name string) { names = append(names, name) }))
	slices.Sort(names)
	return names
}

// The fault tests are only worth something if the fake passes what a real store does.
func TestFakeKeepsTheContract(t *testing.T) { checkContract(t, new(fakestore.Store)) }

func checkContract(t *testing.T, store objectstore.Store) {
	ctx := t.Context()
	for _, key := range []string{"a/digits", "a/b/1", "a/b/2", "a/c/1", "ab/1"} {
		put(t, store, key, "0123456789")
	}
	for want, span := range map[string][2]int64{"0123456789": {0, objectstore.Whole}, "0": {0, 1}, "345": {3, 3}, "89": {8, 5}} {
		got, err := objectstore.ReadAll(ctx, store, "a/digits", span[0], span[1])
		if err != nil || string(got) != want {
			t.Errorf("the range %v gives %q and %v", span, got, err)
		}
	}
	for key, offset := range map[string]int64{"a/digits": 10, "a/missing": 0} {
		if _, err := objectstore.ReadAll(ctx, store, key, offset, 1); !errors.Is(err, objectstore.ErrNotFound) {
			t.Errorf("%s from %d gives %v", key, offset, err)
		}
	}

	cut := io.MultiReader(bytes.NewReader(make([]byte, 100_000)), iotest.ErrReader(errors.New("the disk has failed")))
	if store.Put(ctx, "a/cut", cut, 200_000) == nil {
		t.Error("half of an object is accepted")
	}
	if got := list(t, store, "a/"); !slices.Equal(got, []string{"b/", "c/", "digits"}) {
		t.Errorf("the listing is %q", got)
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	if store.List(cancelled, "a/", func(string) {}) == nil {
		t.Error("a cancelled listing passes for a whole one")
	}

	must(t, store.Delete(ctx, "a/c/1"))
	must(t, store.Delete(ctx, "a/c/1"))
	if got := list(t, store, "a/c/"); len(got) > 0 {
		t.Errorf("%q is listed after its deletion", got)
	}
}
