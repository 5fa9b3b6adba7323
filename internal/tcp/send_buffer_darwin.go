package tcp

import "net"

// fitSendBuffer does nothing on macOS, which does not pace connections.
func fitSendBuffer(*net.TCPConn) {}
