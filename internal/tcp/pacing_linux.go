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
