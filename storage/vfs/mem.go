package vfs

import (
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// OpKind names what an operation does.
type OpKind string

// The operations that a hook sees.
const (
	OpOpen     OpKind = "open"
	OpRead     OpKind = "read" // It reads a file, a file's size or a directory.
	OpCreate   OpKind = "create"
	OpMkdir    OpKind = "mkdir"
	OpWrite    OpKind = "write"
	OpTruncate OpKind = "truncate"
	OpRename   OpKind = "rename"
	OpRemove   OpKind = "remove"
	OpSync     OpKind = "sync" // It syncs a file or a directory.
)

// Op is an operation that is about to happen.
type Op struct {
	Kind OpKind
	Path string
}

// Mutates reports whether the operation can change what a crash leaves.
func (o Op) Mutates() bool { return o.Kind != OpOpen && o.Kind != OpRead }

// Mem is a disk in memory. It keeps what each file and directory holds now, and what was synced, so that Clone can show what a
// crash would leave. Relative paths start at its root. It is safe for concurrent use.
type Mem struct {
	hook atomic.Pointer[func(Op) error]

	// mu guards the remaining fields, and every node.
	mu       sync.Mutex
	root     *node
	capacity int64
	used     int64 // It is the total length of the files that have a name.
	open     int
}

// node is a file, or a directory if entries is not nil.
type node struct {
	// A file reads as data, and synced is what it held at its last sync.
	data, synced []byte
	// The first shared bytes of data also belong to synced or to a clone, and must be copied before they change. That makes a
	// sync or a clone cheap enough to do before every operation.
	shared int
	// An unlinked file has lost its name. It can still be open, and takes no space.
	unlinked bool

	// A directory lists as entries, which is durable with the pending changes applied.
	entries, durable map[string]*node
	pending          []entryChange
	locked           bool
}

// entryChange is one atomic change to a directory. Either name may be empty.
type entryChange struct {
	remove, add string
	node        *node
}

func (c entryChange) apply(entries map[string]*node) {
	delete(entries, c.remove)
	if c.add != "" {
		entries[c.add] = c.node
	}
}

func newDir() *node { return &node{entries: map[string]*node{}, durable: map[string]*node{}} }

// NewMem returns an empty disk of 1 TiB.
func NewMem() *Mem { return &Mem{root: newDir(), capacity: 1 << 40} }

// SetHook has hook called before each operation, with no lock held. It may
// block to stall the operation, return an error to fail it, or call Clone.
// A nil hook removes it.
func (m *Mem) SetHook(hook func(Op) error) { m.hook.Store(&hook) }

// SetCapacity sets the disk's size. A write that does not fit is cut short and
// fails with ENOSPC.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// Used returns the total length of all files.
func (m *Mem) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// OpenFiles returns the number of files that are open.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open
}

// do runs the hook, and then f under the mutex. It wraps an error as package os would.
func (m *Mem) do(kind OpKind, path string, f func() error) error {
	var err error
	if hook := m.hook.Load(); hook != nil && *hook != nil {
		err = (*hook)(Op{kind, path})
	}
	if err == nil {
		m.mu.Lock()
		err = f()
		m.mu.Unlock()
	}
	if err != nil {
		return &fs.PathError{Op: string(kind), Path: path, Err: err}
	}
	return nil
}

func splitPath(path string) []string {
	return strings.FieldsFunc(filepath.Clean("/"+path), func(r rune) bool { return r == '/' })
}

// find returns the node at path, or nil.
func (m *Mem) find(path string) *node {
	n := m.root
	for _, name := range splitPath(path) {
		n = n.entries[name]
		if n == nil {
			return nil
		}
	}
	return n
}

// change applies a change to a directory at once, and leaves it pending until the directory is synced.
func (m *Mem) change(dir *node, c entryChange) {
	if old := dir.entries[c.add]; old != nil {
		m.unlink(old)
	}
	c.apply(dir.entries)
	dir.pending = append(dir.pending, c)
}

func (m *Mem) unlink(n *node) {
	n.unlinked = true
	m.used -= int64(len(n.data))
	for _, child := range n.entries {
		m.unlink(child)
	}
}

func (m *Mem) openNode(n *node, path string) (File, error) {
	if n == nil {
		return nil, fs.ErrNotExist
	}
	if n.entries != nil {
		return nil, syscall.EISDIR
	}
	m.open++
	return &memFile{mem: m, node: n, path: path}, nil
}

// Open implements FS.
func (m *Mem) Open(path string) (f File, err error) {
	err = m.do(OpOpen, path, func() (err error) {
		f, err = m.openNode(m.find(path), path)
		return err
	})
	return f, err
}

// Create implements FS.
func (m *Mem) Create(path string) (f File, err error) {
	err = m.do(OpCreate, path, func() (err error) {
		dir, name := m.find(filepath.Dir(path)), filepath.Base(path)
		if dir == nil || dir.entries == nil {
			return fs.ErrNotExist
		}

		if dir.entries[name] == nil {
			m.change(dir, entryChange{add: name, node: &node{}})
		}
		m.resize(dir.entries[name], 0)
		f, err = m.openNode(dir.entries[name], path)
		return err
	})
	return f, err
}

// MkdirAll implements FS.
func (m *Mem) MkdirAll(path string) error {
	return m.do(OpMkdir, path, func() error {
		dir := m.root
		for _, name := range splitPath(path) {
			if dir.entries[name] == nil {
				m.change(dir, entryChange{add: name, node: newDir()})
			}
			dir = dir.entries[name]
			if dir.entries == nil {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

// ReadDir implements FS.
func (m *Mem) ReadDir(path string) (list []Entry, err error) {
	err = m.do(OpRead, path, func() error {
		dir := m.find(path)
		if dir == nil || dir.entries == nil {
			return fs.ErrNotExist
		}
		for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
			list = append(list, Entry{Name: name, Dir: dir.entries[name].entries != nil})
		}
		return nil
	})
	return list, err
}

// Size implements FS.
func (m *Mem) Size(path string) (size int64, err error) {
	err = m.do(OpRead, path, func() error {
		n := m.find(path)
		if n == nil {
			return fs.ErrNotExist
		}
		size = int64(len(n.data))
		return nil
	})
	return size, err
}

// Rename implements FS.
func (m *Mem) Rename(from, to string) error {
	return m.do(OpRename, from, func() error {
		n, old := m.find(from), m.find(to)
		switch {
		case n == nil:
			return fs.ErrNotExist
		case filepath.Dir(from) != filepath.Dir(to):
			return syscall.EXDEV
		case old != nil && old.entries != nil:
			return fs.ErrExist
		case n != old:
			m.change(m.find(filepath.Dir(from)), entryChange{filepath.Base(from), filepath.Base(to), n})
		}
		return nil
	})
}

// RemoveAll implements FS.
func (m *Mem) RemoveAll(path string) error {
	return m.do(OpRemove, path, func() error {
		if n := m.find(path); n != nil {
			m.unlink(n)
			m.change(m.find(filepath.Dir(path)), entryChange{remove: filepath.Base(path)})
		}
		return nil
	})
}

// Sync implements FS.
func (m *Mem) Sync(paths ...string) error {
	for _, path := range paths {
		err := m.do(OpSync, path, func() error {
			if n := m.find(path); n != nil {
				n.sync()
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sync makes a file's bytes or a directory's entries durable. It does nothing for the files in that directory.
func (n *node) sync() {
	n.synced, n.shared = slices.Clip(n.data), len(n.data)
	for _, c := range n.pending {
		c.apply(n.durable)
	}
	n.pending = nil
}

// Lock implements FS.
func (m *Mem) Lock(dir string) (io.Closer, error) {
	lock := &memLock{mem: m}
	err := m.do(OpOpen, dir, func() error {
		lock.dir = m.find(dir)
		if lock.dir == nil {
			return fs.ErrNotExist
		}
		if lock.dir.locked {
			return ErrLocked
		}
		lock.dir.locked = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return lock, nil
}

type memLock struct {
	mem *Mem
	dir *node
}

func (l *memLock) Close() error {
	l.mem.mu.Lock()
	defer l.mem.mu.Unlock()
	l.dir.locked = false
	return nil
}

// Space implements FS.
func (m *Mem) Space(string) (total, free int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.capacity, max(0, m.capacity-m.used), nil
}

// Links implements FS. This disk has no hard links.
func (*Mem) Links(string) (int, error) { return 1, nil }
