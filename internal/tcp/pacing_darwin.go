package tcp

import "net"

// stopPacing does nothing on macOS, which does not use BBR.
func stopPacing(*net.TCPConn) {}
