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

func TestOnlyAShortAndKnownRoundTripIsNear(t *testing.T) {
	for micros, want := range map[uint32]bool{0: false, 1: true, 500: true, 501: false, 80_000: false} {
		if isNear(&unix.TCPInfo{Rtt: micros}) != want {
			t.Errorf("a round trip of %d µs is near: %t", micros, !want)
		}
	}
}

func sendBufferOf(t *testing.T, c *net.TCPConn) (size int, info *unix.TCPInfo) {
	socket, err := c.SyscallConn()
	must(t, err)
	must(t, socket.Control(func(fd uintptr) {
		size, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF)
		must(t, err)
		info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		must(t, err)
	}))
	return size, info
}

func TestANearConnectionGetsTheFixedBuffer(t *testing.T) {
	l, err := Listen("127.0.0.1:0")
	must(t, err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	defer client.Close()
	accepted, err := l.Accept()
	must(t, err)
	defer accepted.Close()

	// The kernel caps and doubles the size that it is given, so the other end shows what to expect.
	must(t, client.(*net.TCPConn).SetWriteBuffer(nearSendBuffer))
	fixed, _ := sendBufferOf(t, client.(*net.TCPConn))
	got, info := sendBufferOf(t, accepted.(*net.TCPConn)) // sendfile needs this type, too

	// A busy machine can be slow even over loopback.
	if (got == fixed) != isNear(info) {
		t.Errorf("with a round trip of %d µs the buffer is %d, and the fixed one is %d", info.Rtt, got, fixed)
	}
}
