package server

import (
	"io"
	"net"
	"runtime"
	"syscall"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/protocol/bufpool"
)

const (
	// readSize is the size of the buffer that a connection borrows while it has bytes to read.
	readSize = 128 << 10
	// fewBytes is the most that a waiting connection moves to a small buffer, in order to give the borrowed one back.
	fewBytes = 2 << 10
	// firstReadSize is the size of the buffer for waiting on a connection that is not a bare socket.
	firstReadSize = 512
	// maxCopy is the most that is moved to a larger buffer before other goroutines get a turn.
	maxCopy = 1 << 20
)

// input holds the bytes that have been received and not yet handled. While there are none, it holds no pooled buffer,
// which is what makes an idle connection cheap.
type input struct {
	conn net.Conn
	// buffer is nil if nothing is unread. Otherwise buffer.B[start:] is unread.
	buffer *bufpool.Buffer
	start  int

	// socket is set for plain TCP, which can be waited on with no buffer at all.
	socket syscall.RawConn
	// readSocket is tryReadSocket, bound once so that a read does not allocate. It leaves its outcome in socketErr.
	readSocket func(fd uintptr) bool
	socketErr  error

	// firstRead is the buffer on which any other connection, such as TLS, is waited on.
	firstRead []byte
}

func (in *input) open(conn net.Conn) {
	in.conn = conn
	if tcpConn, ok := conn.(*net.TCPConn); ok {
		if socket, err := tcpConn.SyscallConn(); err == nil {
			in.socket, in.readSocket = socket, in.tryReadSocket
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

// consume drops the first n unread bytes, and gives the buffer back if none are left.
func (in *input) consume(n int) {
	in.start += n
	if in.buffer != nil && in.start == len(in.buffer.B) {
		in.buffer.Release()
		in.buffer, in.start = nil, 0
	}
}

// take removes the first n unread bytes and returns them in a buffer that the caller must release.
func (in *input) take(n int) *bufpool.Buffer {
	// A small frame is copied even if it is alone in the buffer, so that a long wait does not pin a large one.
	isWholeBuffer := in.start == 0 && len(in.buffer.B) == n
	if isWholeBuffer && n > readSize/2 {
		frame := in.buffer
		in.buffer = nil
		return frame
	}

	frame := bufpool.Get(n)
	copy(frame.B, in.unread())
	in.consume(n)
	return frame
}

// resize puts the unread bytes at the start of a buffer with room for size bytes.
func (in *input) resize(size int) {
	unread, old := in.unread(), in.buffer
	if old == nil || cap(old.B) != bufpool.Capacity(size) {
		in.buffer = bufpool.Get(size)
		defer old.Release()
	} else if in.start == 0 {
		return
	}

	// The runtime cannot interrupt a copy, and one of many megabytes into fresh pages would keep a processor for a tenth of a second.
	in.buffer.B, in.start = in.buffer.B[:0], 0
	for ; len(unread) > maxCopy; unread = unread[maxCopy:] {
		in.buffer.B = append(in.buffer.B, unread[:maxCopy]...)
		runtime.Gosched()
	}
	in.buffer.B = append(in.buffer.B, unread...)
}

// read waits for bytes, and takes all that have come and fit in readSize. Fewer than that must be unread.
func (in *input) read() error {
	if in.socket != nil {
		if err := in.socket.Read(in.readSocket); err != nil {
			return err
		}
		return in.socketErr
	}

	err := in.readConn()
	secured, isTLS := in.conn.(*auth.TLSConn)
	unread := len(in.unread())
	filledSmallBuffer := unread == firstReadSize || unread == 2*fewBytes
	if err != nil || !isTLS || !filledSmallBuffer {
		return err
	}

	// Taking the rest now lets requests that came together be answered in one write.
	in.resize(readSize)
	filled := in.buffer.B
	n := secured.ReadArrived(filled[len(filled):readSize])
	in.buffer.B = filled[:len(filled)+n]
	return nil
}

// readConn reads once from a connection that is not a bare socket. It waits on a small buffer, unless much is unread.
func (in *input) readConn() error {
	unread := len(in.unread())
	if unread > 0 {
		size := readSize
		if unread <= fewBytes {
			size = 2 * fewBytes
		}
		in.resize(size)
		return in.readUpTo(size)
	}

	n, err := in.conn.Read(in.firstRead)
	if n == 0 {
		return err
	}
	in.resize(n)
	in.buffer.B = append(in.buffer.B, in.firstRead[:n]...)
	return nil
}

// readUpTo reads once into the present buffer, and fills it no further than end.
func (in *input) readUpTo(end int) error {
	filled := in.buffer.B
	n, err := in.conn.Read(filled[len(filled):end])
	in.buffer.B = filled[:len(filled)+n]
	if n > 0 {
		// The next read repeats any error.
		return nil
	}
	return err
}

// tryReadSocket reads without blocking. If it returns false, the runtime waits until the socket is readable and calls it again.
func (in *input) tryReadSocket(fd uintptr) bool {
	in.resize(readSize)
	filled := in.buffer.B
	n, err := syscall.Read(int(fd), filled[len(filled):readSize])
	for err == syscall.EINTR {
		n, err = syscall.Read(int(fd), filled[len(filled):readSize])
	}
	if n > 0 {
		in.buffer.B = filled[:len(filled)+n]
		in.socketErr = nil
		return true
	}

	// Nothing has come, so the large buffer goes back to the pool for the wait.
	if len(filled) == 0 {
		in.consume(0)
	} else if len(filled) <= fewBytes {
		in.resize(len(filled))
	}

	in.socketErr = err
	if err == nil {
		in.socketErr = io.EOF
	}
	return err != syscall.EAGAIN
}
