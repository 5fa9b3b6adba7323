package tcp

import "net"

// Listen is net.Listen, except that a connection from nearby gets a small send buffer.
func Listen(addr string) (net.Listener, error) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	return listener{l.(*net.TCPListener)}, nil
}

// listener returns each connection as a plain *net.TCPConn, which sendfile needs.
type listener struct{ *net.TCPListener }

func (l listener) Accept() (net.Conn, error) {
	c, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	fitSendBuffer(c)
	return c, nil
}
