package offline

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Package storage has the tests that put a flipped bit in each kind of file, or an old copy of it, before Verify and a
// broker alike.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openStopped returns the directory of a broker that wrote three batches and stopped, and the path of their file.
func openStopped(t *testing.T) (*Dir, string) {
	path, settings := t.TempDir(), config.Defaults()
	settings.LogFreeSpaceFloorBytes = 0
	store, err := storage.Open(storage.Options{FS: vfs.OS(), Dir: path, Config: func() *config.Broker { return settings }})
	must(t, err)
	log := store.Log(storage.ID{Topic: "t"}, settings.Topic(nil))
	for range 3 {
		a := &storage.Append{Batch: batch.Build(batch.NoProducer(), make([]batch.Record, 2))}
		log.Append(0, a)
		must(t, a.Err)
	}
	if _, err := Open(path); !errors.Is(err, vfs.ErrLocked) {
		t.Fatalf("opening a running broker's directory gave %v", err)
	}
	must(t, store.Close(1))

	dir, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	return dir, segment.Path(filepath.Join(path, "t-0"), 0, segment.LogSuffix)
}

func TestVerifyTellsATornTailFromDamage(t *testing.T) {
	dir, path := openStopped(t)
	sound, err := os.ReadFile(path)
	must(t, err)
	for name, c := range map[string]struct {
		content         []byte
		records         int64
		damaged, isTorn bool
	}{
		"sound":                  {sound, 6, false, false},
		"bytes after the synced": {append(sound[:len(sound):len(sound)], 1, 2, 3), 6, false, true},
		"synced bytes are lost":  {sound[:len(sound)-1], 4, true, false},
	} {
		must(t, os.WriteFile(path, c.content, 0o600))
		reports, err := dir.Verify(func(int) {})
		must(t, err)
		got := reports[0]
		if got.End != 6 || got.Records != c.records || (got.Damage != nil) != c.damaged || (got.TornTail != nil) != c.isTorn {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestRenewIDChangesOnlyTheDirectoryID(t *testing.T) {
	dir, _ := openStopped(t)
	before := dir.Identity
	must(t, dir.RenewID())
	stored, err := os.ReadFile(filepath.Join(dir.path, "klamm.meta"))
	must(t, err)

	want := before
	want.DirectoryID = dir.Identity.DirectoryID
	if want == before || string(stored) != string(want.Encode()) {
		t.Fatalf("the identity went from %+v to %s", before, stored)
	}
}
