package vfs

import (
	"io"
	"io/fs"
	"net"
	"slices"
	"syscall"
)

// memFile is an open file of a Mem. It holds its node, and so outlives its name as a real file does.
type memFile struct {
	mem    *Mem
	node   *node
	path   string
	closed bool
}

func (f *memFile) do(kind OpKind, op func() error) error {
	return f.mem.do(kind, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return op()
	})
}

// resize cuts a file, or extends it with zeros. It does not check the capacity.
func (m *Mem) resize(n *node, size int) {
	if !n.unlinked {
		m.used += int64(size - len(n.data))
	}
	if size < len(n.data) {
		n.data = n.data[:size:size] // Without spare capacity, growing again cannot overwrite shared bytes.
		return
	}
	n.data = append(n.data, make([]byte, size-len(n.data))...)
}

func (f *memFile) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.do(OpRead, func() error {
		if off < 0 {
			return syscall.EINVAL
		}
		n = copy(p, f.node.data[min(off, int64(len(f.node.data))):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAt writes as much as fits before it fails, as a real disk does.
func (f *memFile) WriteAt(p []byte, off int64) (written int, err error) {
	err = f.do(OpWrite, func() error {
		m, n := f.mem, f.node
		room := int64(len(n.data)) + max(0, m.capacity-m.used) - off
		written = int(max(0, min(int64(len(p)), room)))

		if written > 0 {
			if int(off) < min(n.shared, len(n.data)) {
				n.data, n.shared = slices.Clone(n.data), 0
			}
			m.resize(n, max(len(n.data), int(off)+written))
			copy(n.data[off:], p[:written])
		}

		if written < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return written, err
}

func (f *memFile) Size() (size int64, err error) {
	err = f.do(OpRead, func() error {
		size = int64(len(f.node.data))
		return nil
	})
	return size, err
}

func (f *memFile) Truncate(size int64) error {
	return f.do(OpTruncate, func() error {
		f.mem.resize(f.node, int(size))
		return nil
	})
}

// zeros is the content of every allocated file, so that one costs no memory. It is never written to.
var zeros [16 << 20]byte

func (f *memFile) Allocate(size int64) error {
	return f.do(OpTruncate, func() error {
		m, n := f.mem, f.node
		growth := size - int64(len(n.data))
		switch {
		case growth <= 0:
		case growth > m.capacity-m.used:
			return syscall.ENOSPC
		case size > int64(len(zeros)) || n.unlinked:
			m.resize(n, int(size))
		default:
			m.used += growth
			n.data, n.shared = zeros[:size:size], int(size)
		}
		return nil
	})
}

func (f *memFile) Sync() error {
	return f.do(OpSync, func() error {
		f.node.sync()
		return nil
	})
}

// DropCache does nothing: Mem keeps a page until a sync of it succeeds.
func (f *memFile) DropCache() error { return nil }

func (f *memFile) SendTo(c net.Conn, off, n int64) error { return copyRange(c, f, off, n) }

func (f *memFile) Close() error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.mem.open--
	return nil
}
