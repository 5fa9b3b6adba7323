package filecache

import (
	"errors"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// ErrRetired tells a reader that the file's segment has left the log.
var ErrRetired = errors.New("segment was replaced or removed")

// File is a file that is open only while the cache has room for it. It is safe for concurrent use.
type File struct {
	shard *shard
	path  string

	// The shard's mutex guards the other fields.
	file         vfs.File // It is nil while the file is closed.
	pins         int
	awaitsRename bool
	retired      bool

	// These are set while the file is in its shard's ring of idle files.
	newer, older *File
	idleSince    int64 // It is a value of Cache.opened.
}

// Path returns the name under which the file is opened.
func (f *File) Path() string { return f.path }

// Pin opens the file if need be, and returns it for use until Unpin. It fails with ErrRetired after Retire.
func (f *File) Pin() (vfs.File, error) {
	file, err := f.pinIfOpen(nil)
	if file != nil || err != nil {
		return file, err
	}

	cache := f.shard.cache
	opened, err := cache.fs.Open(f.path)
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
	cache.closeSurplus()
	return file, err
}

// pinIfOpen pins and returns the open file. If there is none, it uses opened, and returns nil if that is nil too.
func (f *File) pinIfOpen(opened vfs.File) (vfs.File, error) {
	s := f.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.retired {
		return nil, ErrRetired
	}

	if f.file == nil {
		if opened == nil {
			return nil, nil
		}
		f.file = opened
		s.cache.countOpened()
	}

	if f.pins == 0 {
		s.pinned++
	}
	f.pins++
	f.unlinkLocked()
	return f.file, nil
}

// Unpin ends one Pin.
func (f *File) Unpin() {
	f.update(func() {
		f.pins--
		if f.pins == 0 {
			f.shard.pinned--
		}
	})
}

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
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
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
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	return f.retired
}

// update runs change under the shard's mutex. If that leaves the file open and unused, it closes a retired file, and makes
// any other the newest idle one.
func (f *File) update(change func()) {
	s := f.shard
	var retired vfs.File

	s.mu.Lock()
	change()
	unused := f.file != nil && f.pins == 0 && !f.awaitsRename
	if unused && f.retired {
		retired = f.detachLocked()
	} else if unused {
		f.unlinkLocked()
		f.newer, f.older, f.idleSince = &s.idle, s.idle.older, s.cache.opened.Load()
		f.newer.older, f.older.newer = f, f
	}
	s.mu.Unlock()

	if retired != nil {
		retired.Close()
	}
	s.cache.closeSurplus()
}

// detachLocked takes the open file out of the cache. The caller closes it once it has released the mutex.
func (f *File) detachLocked() vfs.File {
	file := f.file
	f.file = nil
	f.unlinkLocked()
	f.shard.cache.open.Add(-1)
	return file
}

// unlinkLocked takes the file out of the ring of idle files, if it is there.
func (f *File) unlinkLocked() {
	if f.newer != nil {
		f.newer.older, f.older.newer = f.older, f.newer
		f.newer, f.older = nil, nil
	}
}
