package tcp

import "net"

// stopPacing does nothing on macOS, which does not use BBR.
func stopPacing(*net.TCPConn) {}

// limitUnsent does nothing, since there is no pacing to make cheaper.
func limitUnsent(*net.TCPConn) {}
