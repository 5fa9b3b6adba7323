package tcp

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// nearSendBuffer is the send buffer of a connection whose round trip is within nearRoundTrip. Such a connection can carry
	// 4 Gbit/s or more, which is over twice what Kafka's default of 100 KiB allows on the same path.
	nearSendBuffer = 256 << 10
	nearRoundTrip  = 500 * time.Microsecond
)

// fitSendBuffer gives a connection from nearby a small, fixed send buffer. Linux would let it grow to megabytes, and a congestion
// control that paces, such as BBR, then sends that backlog from timers, which doubles the CPU that a large fetch takes.
// A longer path needs the larger buffer for its throughput, and keeps it. If a call fails, the connection is only slower.
func fitSendBuffer(c *net.TCPConn) {
	socket, err := c.SyscallConn()
	if err != nil {
		return
	}
	_ = socket.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && isNear(info) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, nearSendBuffer)
		}
	})
}

// isNear goes by the handshake's round trip. That is 0 if the kernel could not time it, as after a retransmission.
func isNear(info *unix.TCPInfo) bool {
	roundTrip := time.Duration(info.Rtt) * time.Microsecond
	return 0 < roundTrip && roundTrip <= nearRoundTrip
}
