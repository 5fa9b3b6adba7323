package tcp

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLoopbackIsNotPaced(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := Listen("127.0.0.1:0")
	must(err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	must(err)
	defer client.Close()
	accepted, err := l.Accept()
	must(err)
	defer accepted.Close()
	socket, err := accepted.(*net.TCPConn).SyscallConn() // sendfile needs this type, too
	must(err)
	var name string
	must(socket.Control(func(fd uintptr) { name, err = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION) }))
	must(err)
	if name != "reno" {
		t.Errorf("congestion control is %q, want reno", name)
	}
}
