package tcp

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// acceptOverLoopback returns the listener's end of a new connection.
func acceptOverLoopback(t *testing.T) *net.TCPConn {
	l, err := Listen("127.0.0.1:0")
	must(t, err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	t.Cleanup(func() { client.Close() })
	accepted, err := l.Accept()
	must(t, err)
	t.Cleanup(func() { accepted.Close() })
	return accepted.(*net.TCPConn) // sendfile needs this type, too
}

func TestLoopbackIsNotPaced(t *testing.T) {
	socket, err := acceptOverLoopback(t).SyscallConn()
	must(t, err)
	var name string
	must(t, socket.Control(func(fd uintptr) { name, err = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION) }))
	must(t, err)
	if name != "reno" {
		t.Errorf("congestion control is %q, want reno", name)
	}
}

func TestUnsentBytesCanBeLimited(t *testing.T) {
	conn := acceptOverLoopback(t)
	limitUnsent(conn)
	socket, err := conn.SyscallConn()
	must(t, err)
	var limit int
	must(t, socket.Control(func(fd uintptr) { limit, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT) }))
	must(t, err)
	if limit != maxUnsentBytes {
		t.Errorf("the limit is %d, want %d", limit, maxUnsentBytes)
	}
}
