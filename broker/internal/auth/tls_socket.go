package auth

import (
	"io"
	"net"
	"os"
	"syscall"

	"github.com/klamm-mq/klamm/protocol/bufpool"
)

const (
	// readAheadSize is the most that one read of a socket takes.
	readAheadSize = 128 << 10
	// GatherSize is the most that TLSConn.Gather holds back.
	GatherSize = 256 << 10
)

// tlsSocket lies under a TLS connection. Left to itself, crypto/tls makes a system call or two for each record of 16 KiB, in
// either direction. This reads and writes many records at once, through pooled buffers that it holds only while they have bytes.
type tlsSocket struct {
	net.Conn

	// Only the reading goroutine uses the fields of this group.

	// raw is set for TCP, which can be waited on with no buffer. Any other connection is read as crypto/tls asks.
	raw syscall.RawConn
	// readRaw is tryRead, bound once so that a read does not allocate. It leaves its outcome in readErr.
	readRaw func(fd uintptr) bool
	readErr error
	// ahead is nil unless ahead.B[start:] has bytes that crypto/tls has yet to take.
	ahead *bufpool.Buffer
	start int
	// arrivedOnly makes Read fail instead of going to the socket.
	arrivedOnly bool
	// backlog counts the bytes that crypto/tls has taken since any plain text came out.
	backlog int
	report  func(bytes int)

	// writing is held to write or to use gathered, since crypto/tls also writes from the reading goroutine.
	writing chan struct{}
	// gathered is nil unless writes are being held back.
	gathered *bufpool.Buffer
}

func newTLSSocket(conn net.Conn) *tlsSocket {
	s := &tlsSocket{Conn: conn, writing: make(chan struct{}, 1)}
	if tcpConn, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcpConn.SyscallConn(); err == nil {
			s.raw, s.readRaw = raw, s.tryRead
		}
	}
	return s
}

func (s *tlsSocket) Read(p []byte) (n int, err error) {
	switch {
	case s.ahead != nil:
		n = s.takeAhead(p)
	case s.arrivedOnly:
		// This is the one error after which crypto/tls goes on, with whatever part of a record it has.
		return 0, os.ErrDeadlineExceeded
	default:
		s.reportHeld()
		n, err = s.readSocket(p)
	}
	s.backlog += n
	return n, err
}

// readSocket waits for bytes. Those that do not fit in p are kept.
func (s *tlsSocket) readSocket(p []byte) (int, error) {
	if s.raw == nil {
		return s.Conn.Read(p)
	}
	if err := s.raw.Read(s.readRaw); err != nil {
		return 0, err
	}
	if s.readErr != nil {
		return 0, s.readErr
	}
	return s.takeAhead(p), nil
}

// tryRead reads without blocking. If it returns false, the runtime waits until the socket is readable and calls it again.
func (s *tlsSocket) tryRead(fd uintptr) bool {
	buffer := bufpool.Get(readAheadSize)
	n, err := syscall.Read(int(fd), buffer.B)
	for err == syscall.EINTR {
		n, err = syscall.Read(int(fd), buffer.B)
	}
	if n > 0 {
		buffer.B = buffer.B[:n]
		s.ahead, s.start, s.readErr = buffer, 0, nil
		return true
	}

	buffer.Release()
	switch err {
	case syscall.EAGAIN:
		return false
	case nil:
		s.readErr = io.EOF
	default:
		s.readErr = &net.OpError{Op: "read", Net: "tcp", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: os.NewSyscallError("read", err)}
	}
	return true
}

func (s *tlsSocket) takeAhead(p []byte) int {
	n := copy(p, s.ahead.B[s.start:])
	s.start += n
	if s.start == len(s.ahead.B) {
		s.ahead.Release()
		s.ahead = nil
	}
	return n
}

// reportHeld is called whenever the reading goroutine may be about to wait. The backlog counts double, since the buffers of
// crypto/tls grow by doubling.
func (s *tlsSocket) reportHeld() {
	if s.report == nil {
		return
	}
	held := 2 * s.backlog
	if s.ahead != nil {
		held += readAheadSize
	}
	s.report(held)
}

func (s *tlsSocket) Write(p []byte) (int, error) {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if s.gathered == nil {
		return s.Conn.Write(p)
	}

	if len(s.gathered.B)+len(p) > GatherSize {
		if err := s.writeGathered(); err != nil {
			return 0, err
		}
	}
	s.gathered.B = append(s.gathered.B, p...)
	return len(p), nil
}

func (s *tlsSocket) startGathering() {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	s.gathered = bufpool.Get(GatherSize)
	s.gathered.B = s.gathered.B[:0]
}

// stopGathering writes what is left, unless the connection has failed.
func (s *tlsSocket) stopGathering(failure error) error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if failure == nil {
		failure = s.writeGathered()
	}
	s.gathered.Release()
	s.gathered = nil
	return failure
}

func (s *tlsSocket) writeGathered() error {
	_, err := s.Conn.Write(s.gathered.B)
	s.gathered.B = s.gathered.B[:0]
	return err
}
