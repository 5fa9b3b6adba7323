package filecache

import (
	"container/list"
	"errors"
	"sync"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// ErrRetired tells a reader that the file's segment has left the log.
var ErrRetired = errors.New("segment was replaced or removed")

// File is a file that is open only while the cache has room for it. It is safe for concurrent use.
type File struct {
	cache *Cache
	path  string

	// mu guards the fields below.
	mu           sync.Mutex
	file         vfs.File // It is nil while the file is closed.
	pins         int
	awaitsRename bool
	retired      bool
	// reused is set if the file has been pinned while it was open, since it last had its turn to be closed.
	reused bool
	// place is the file's element of Cache.queue, or nil. It changes only with the cache's mutex held too.
	place *list.Element
}

// Path returns the name under which the file is opened.
func (f *File) Path() string { return f.path }

// Pin opens the file if need be, and returns it for use until Unpin. It fails with ErrRetired after Retire.
func (f *File) Pin() (vfs.File, error) {
	file, err := f.pinIfOpen(nil)
	if file != nil || err != nil {
		return file, err
	}

	opened, err := f.cache.fs.Open(f.path)
	if err != nil && f.IsRetired() {
		return nil, ErrRetired // That explains why the file is gone.
	}
	if err != nil {
		return nil, err
	}

	// No lock was held during the open, so another goroutine may have opened the file too, or retired it.
	file, err = f.pinIfOpen(opened)
	if file != opened {
		opened.Close()
	}
	f.cache.closeSurplus()
	return file, err
}

// pinIfOpen pins and returns the open file. If there is none, it uses opened, and returns nil if that is nil too.
func (f *File) pinIfOpen(opened vfs.File) (vfs.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.retired:
		return nil, ErrRetired
	case f.file != nil:
		f.reused = true
	case opened == nil:
		return nil, nil
	default:
		f.file, f.reused = opened, false
		f.cache.open.Add(1)
	}
	f.pins++
	return f.file, nil
}

// Unpin ends one Pin.
func (f *File) Unpin() { f.update(func() { f.pins-- }) }

// ReadAt implements io.ReaderAt. It pins the file for this read only.
func (f *File) ReadAt(p []byte, position int64) (int, error) {
	file, err := f.Pin()
	if err != nil {
		return 0, err
	}
	defer f.Unpin()
	return file.ReadAt(p, position)
}

// Renamed lets the cache close a file from AdoptBeforeRename, now that it can be found under its path.
func (f *File) Renamed() { f.update(func() { f.awaitsRename = false }) }

// AwaitsRename reports whether the file is still to be renamed to its path.
func (f *File) AwaitsRename() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.awaitsRename
}

// Retire refuses new pins, and closes the file once the present ones have ended. It does nothing to a nil File.
func (f *File) Retire() {
	if f != nil {
		f.update(func() { f.retired, f.awaitsRename = true, false })
	}
}

// IsRetired reports whether Retire has been called.
func (f *File) IsRetired() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.retired
}

// update runs change under the file's mutex. If that leaves the file open and unused, it closes a retired file, and makes sure
// that any other is in the queue.
func (f *File) update(change func()) {
	f.mu.Lock()
	change()
	unsettled := f.unusedLocked() && (f.retired || f.place == nil)
	f.mu.Unlock()
	if !unsettled {
		return
	}

	if retired := f.settle(); retired != nil {
		retired.Close()
	}
	f.cache.closeSurplus()
}

// settle is the part of update that needs the cache's mutex. It looks again, since the file may have been pinned meanwhile.
func (f *File) settle() (retired vfs.File) {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case !f.unusedLocked():
	case f.retired:
		return f.detachLocked()
	case f.place == nil:
		f.place = f.cache.queue.PushBack(f)
	}
	return nil
}

func (f *File) unusedLocked() bool { return f.file != nil && f.pins == 0 && !f.awaitsRename }

// detachLocked takes the open file out of the cache. The caller holds both mutexes, and closes the file after releasing them.
func (f *File) detachLocked() vfs.File {
	file := f.file
	f.file = nil
	f.leaveQueueLocked()
	f.cache.open.Add(-1)
	return file
}

func (f *File) leaveQueueLocked() {
	if f.place != nil {
		f.cache.queue.Remove(f.place)
		f.place = nil
	}
}
