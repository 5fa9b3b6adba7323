package tcp

import (
	"net"

	"golang.org/x/sys/unix"
)

// stopPacing switches a connection to the Reno congestion control, which does not pace. That matters where the system's
// default is BBR, whose timers double the CPU that a large fetch takes, although loopback has no queue for them to protect.
// Reno is built into Linux and needs no privilege. If it is refused all the same, the connection is only slower.
func stopPacing(c *net.TCPConn) {
	if socket, err := c.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		})
	}
}

// maxUnsentBytes is how far a sender may run ahead of the network.
const maxUnsentBytes = 128 << 10

// limitUnsent makes a write wait while the socket has maxUnsentBytes that it has not begun to send. Bytes in flight do not
// count, so the window of a long path is as large as ever. Under BBR a large fetch then takes less CPU, and under any congestion
// control a client that does not read pins less of the kernel's memory. If it is refused, the connection is only slower.
func limitUnsent(c *net.TCPConn) {
	if socket, err := c.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsentBytes)
		})
	}
}
