package server

import (
	"io"
	"net"
	"syscall"

	"github.com/klamm-mq/klamm/protocol/bufpool"
)

const (
	// readSize is the buffer that a connection borrows while it has bytes to read.
	readSize = 128 << 10
	// fewBytes is what a waiting connection keeps in a buffer of its own size.
	fewBytes = 2 << 10
	// firstReadSize is the buffer for waiting on a connection that is not a socket.
	firstReadSize = 512
)

// input holds the bytes that have been received and not yet handled. With none,
// it holds no pooled buffer.
type input struct {
	conn   net.Conn
	buffer *bufpool.Buffer // buffer.B[start:] is unread.
	start  int

	// A socket can be waited on with no buffer at all.
	socket     syscall.RawConn
	readSocket func(fd uintptr) bool
	socketErr  error
	firstRead  []byte
}

func (in *input) open(conn net.Conn) {
	in.conn = conn
	if tcp, ok := conn.(*net.TCPConn); ok {
		if socket, err := tcp.SyscallConn(); err == nil {
			in.socket, in.readSocket = socket, in.tryRead
			return
		}
	}
	in.firstRead = make([]byte, firstReadSize)
}

func (in *input) unread() []byte {
	if in.buffer == nil {
		return nil
	}
	return in.buffer.B[in.start:]
}

func (in *input) consume(n int) {
	if in.start += n; in.buffer != nil && in.start == len(in.buffer.B) {
		in.buffer.Release()
		in.buffer, in.start = nil, 0
	}
}

// take removes the first n bytes and gives them to the caller.
func (in *input) take(n int) *bufpool.Buffer {
	if whole := in.buffer; in.start == 0 && len(whole.B) == n && n > readSize/2 {
		in.buffer = nil
		return whole
	}
	frame := bufpool.Get(n)
	copy(frame.B, in.unread())
	in.consume(n)
	return frame
}

// move puts the unread bytes at the start of a buffer for size bytes.
func (in *input) move(size int) {
	unread, old := in.unread(), in.buffer
	if old == nil || cap(old.B) != bufpool.Capacity(size) {
		in.buffer = bufpool.Get(size)
		defer old.Release()
	} else if in.start == 0 {
		return
	}
	in.buffer.B, in.start = append(in.buffer.B[:0], unread...), 0
}

// read waits for bytes, and takes all that have come and fit in readSize. Fewer
// than that must be unread.
func (in *input) read() error {
	if in.socket != nil {
		if err := in.socket.Read(in.readSocket); err != nil {
			return err
		}
		return in.socketErr
	}
	if n := len(in.unread()); n > 0 {
		size := readSize
		if n <= fewBytes {
			size = 2 * fewBytes
		}
		in.move(size)
		return in.readUpTo(size)
	}
	n, err := in.conn.Read(in.firstRead)
	if n == 0 {
		return err
	}
	in.move(n)
	in.buffer.B = append(in.buffer.B, in.firstRead[:n]...)
	return nil
}

// readUpTo reads once into the present buffer, filling it no further than end.
func (in *input) readUpTo(end int) error {
	b := in.buffer.B
	n, err := in.conn.Read(b[len(b):end])
	in.buffer.B = b[:len(b)+n]
	if n > 0 {
		return nil // The next read repeats any error.
	}
	return err
}

// tryRead reports false if the socket has nothing yet.
func (in *input) tryRead(fd uintptr) bool {
	in.move(readSize)
	b := in.buffer.B
	n, err := syscall.Read(int(fd), b[len(b):readSize])
	for err == syscall.EINTR {
		n, err = syscall.Read(int(fd), b[len(b):readSize])
	}
	if n > 0 {
		in.buffer.B, in.socketErr = b[:len(b)+n], nil
		return true
	}
	if len(b) == 0 {
		in.consume(0)
	} else if len(b) <= fewBytes {
		in.move(len(b))
	}
	if in.socketErr = err; err == nil {
		in.socketErr = io.EOF
	}
	return err != syscall.EAGAIN
}
