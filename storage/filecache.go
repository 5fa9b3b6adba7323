package storage

import (
	"errors"
	"sync"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// errRetired tells a reader that its segment has left the log.
var errRetired = errors.New("segment was replaced or removed")

// cachedFile is a file that is opened on demand. The cache's mutex guards all
// but path; File is stable while pinned.
type cachedFile struct {
	vfs.File
	path         string
	pins         int
	held         bool // kept open, because it is not yet under path
	retired      bool // path may by now name another file
	newer, older *cachedFile
}

// fileCache bounds the open files, closing the least recently used. Files that
// are pinned for one read or write may take it past the bound.
type fileCache struct {
	fs  vfs.FS
	max int

	mu     sync.Mutex
	open   int
	pinned int
	idle   cachedFile // head of the ring of open files that nobody uses
}

func newFileCache(fs vfs.FS, max int) *fileCache {
	c := &fileCache{fs: fs, max: max}
	c.idle.newer, c.idle.older = &c.idle, &c.idle
	return c
}

func (f *cachedFile) unlist() {
	if f.newer != nil {
		f.newer.older, f.older.newer = f.older, f.newer
		f.newer, f.older = nil, nil
	}
}

// pin opens f if need be, and keeps it open until unpin.
func (c *fileCache) pin(f *cachedFile) error {
	var opened vfs.File
	for {
		c.mu.Lock()
		if f.File == nil && opened != nil && !f.retired {
			f.File, opened = opened, nil
			c.open++
		}
		retired, ready := f.retired, f.File != nil
		if ready && !retired {
			if f.pins == 0 {
				c.pinned++
			}
			f.pins++
			f.unlist()
		}
		crowded := c.open > c.max
		c.mu.Unlock()
		if opened != nil {
			opened.Close()
		}
		if retired {
			return errRetired
		}
		if ready {
			if crowded {
				c.update(f, func() {})
			}
			return nil
		}
		var err error
		if opened, err = c.fs.Open(f.path); err != nil && !c.isRetired(f) {
			return err
		}
	}
}

func (c *fileCache) unpin(f *cachedFile) {
	c.update(f, func() {
		f.pins--
		if f.pins == 0 {
			c.pinned--
		}
	})
}

// mayStayPinned reports whether the bound leaves room to keep a pinned file open for as long as a client takes.
func (c *fileCache) mayStayPinned() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pinned <= c.max
}

// briefReader reads a file, and pins it for each read only.
type briefReader struct {
	cache *fileCache
	file  *cachedFile
}

func (r briefReader) ReadAt(p []byte, position int64) (int, error) {
	if err := r.cache.pin(r.file); err != nil {
		return 0, err
	}
	defer r.cache.unpin(r.file)
	return r.file.ReadAt(p, position)
}

// adopt caches a file that the caller opened.
func (c *fileCache) adopt(path string, file vfs.File) *cachedFile {
	f := c.hold(path, file)
	c.release(f)
	return f
}

// hold caches an open file that is not under path yet. It does no I/O.
func (c *fileCache) hold(path string, file vfs.File) *cachedFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open++
	return &cachedFile{File: file, path: path, held: true}
}

// release lets a held file be closed, now that it can be found under its path.
func (c *fileCache) release(f *cachedFile) { c.update(f, func() { f.held = false }) }

// retire closes f once its pins are gone, and refuses new ones.
func (c *fileCache) retire(f *cachedFile) {
	if f != nil {
		c.update(f, func() { f.retired, f.held = true, false })
	}
}

func (c *fileCache) isRetired(f *cachedFile) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return f.retired
}

func (c *fileCache) isHeld(f *cachedFile) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return f.held
}

// update changes f, and then closes the one file, if any, that this made surplus.
func (c *fileCache) update(f *cachedFile, change func()) {
	var victim *cachedFile
	var surplus vfs.File
	c.mu.Lock()
	change()
	if f.File != nil && f.pins == 0 && !f.held {
		f.unlist()
		f.newer, f.older = &c.idle, c.idle.older
		f.newer.older, f.older.newer = f, f
		if f.retired {
			victim = f
		}
	}
	if victim == nil && c.open > c.max && c.idle.newer != &c.idle {
		victim = c.idle.newer
	}
	if victim != nil {
		victim.unlist()
		surplus, victim.File = victim.File, nil
		c.open--
	}
	c.mu.Unlock()
	if surplus != nil {
		surplus.Close()
	}
}
