package filecache

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/klamm-mq/klamm/storage/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFiles returns a cache with many files. Each file holds its own number.
func newFiles(t *testing.T, maxOpen int) (*vfs.Mem, *Cache, []*File) {
	disk := vfs.NewMem()
	cache := New(disk, maxOpen)
	var files []*File
	for i := range 48 {
		path := fmt.Sprint("/", i)
		must(t, vfs.WriteFile(disk, path, []byte{byte(i)}))
		files = append(files, cache.Add(path))
	}
	return disk, cache, files
}

func read(f *File) (byte, error) {
	var content [1]byte
	_, err := f.ReadAt(content[:], 0)
	return content[0], err
}

func wantOpen(t *testing.T, disk *vfs.Mem, want int) {
	t.Helper()
	if got := disk.OpenFiles(); got != want {
		t.Fatalf("%d files are open, want %d", got, want)
	}
}

func TestABusyFileStaysOpenWhileOthersComeAndGo(t *testing.T) {
	disk, _, files := newFiles(t, 4)
	busy, opens := files[0], 0
	disk.SetHook(func(op vfs.Op) error {
		if op == (vfs.Op{Kind: vfs.OpOpen, Path: busy.Path()}) {
			opens++
		}
		return nil
	})
	for _, other := range files[1:] {
		for _, f := range []*File{busy, other} {
			_, err := read(f)
			must(t, err)
		}
	}
	if opens != 1 {
		t.Fatalf("the busy file was opened %d times", opens)
	}
	wantOpen(t, disk, 4)
}

func TestPinsPassTheBoundOnlyWhileTheyLast(t *testing.T) {
	disk, cache, files := newFiles(t, 2)
	for i, f := range files[:3] {
		_, err := f.Pin()
		must(t, err)
		if got := cache.HasRoomForPins(); got != (i < 2) {
			t.Fatalf("room for %d pins = %v", i+1, got)
		}
	}
	wantOpen(t, disk, 3)
	files[0].Unpin()
	wantOpen(t, disk, 2)
}

func TestARetiredFileServesOnlyItsPins(t *testing.T) {
	disk, _, files := newFiles(t, 2)
	f := files[0]
	_, err := f.Pin()
	must(t, err)
	f.Retire()
	if _, err := read(f); !errors.Is(err, ErrRetired) {
		t.Fatalf("a new read got %v", err)
	}
	wantOpen(t, disk, 1)
	f.Unpin()
	wantOpen(t, disk, 0)
}

func TestAFileStaysOpenUntilItIsRenamed(t *testing.T) {
	disk, cache, files := newFiles(t, 1)
	opened, err := disk.Open("/7")
	must(t, err)
	f := cache.AdoptBeforeRename("/final", opened)
	for _, next := range []*File{files[0], files[1], f} {
		_, err := read(next)
		must(t, err)
	}
	wantOpen(t, disk, 1)
}

func TestConcurrentReadersLeakNoFile(t *testing.T) {
	disk, _, files := newFiles(t, 4)
	var readers sync.WaitGroup
	for reader := range 8 {
		readers.Go(func() {
			for step := range 500 {
				i := step * (reader + 1) % len(files)
				if got, err := read(files[i]); err != nil || int(got) != i {
					t.Errorf("file %d gave %d and %v", i, got, err)
				}
			}
		})
	}
	readers.Wait()
	if open := disk.OpenFiles(); open > 4 {
		t.Fatalf("%d files are open", open)
	}
	for _, f := range files {
		f.Retire()
	}
	wantOpen(t, disk, 0)
}

func TestReadingAnOpenFileTakesNoSharedLock(t *testing.T) {
	_, cache, files := newFiles(t, 2)
	_, err := read(files[0])
	must(t, err)

	cache.mu.Lock()
	defer cache.mu.Unlock()
	_, err = read(files[0])
	must(t, err)
	if !cache.HasRoomForPins() {
		t.Fatal("there is no room for pins")
	}
}
