package tcp

import (
	"net"

	"golang.org/x/sys/unix"
)

// stopPacing matters where the system's congestion control is BBR. Its timers double the CPU that a large
// fetch takes, and loopback has no queue for them to protect. Reno is built in, and open to every user.
// If it is refused all the same, the connection is only slower.
func stopPacing(c *net.TCPConn) {
	if socket, err := c.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		})
	}
}
