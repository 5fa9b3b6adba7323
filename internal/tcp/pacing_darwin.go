package tcp

import "net"

func stopPacing(*net.TCPConn) {}
