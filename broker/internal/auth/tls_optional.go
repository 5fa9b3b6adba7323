package auth

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
)

// handshakeRecord is the first byte that a TLS client sends. The peer protocol begins with a letter.
const handshakeRecord = 22

// OptionalListener is like Listener, but also takes connections without TLS. It is for a protocol in which the dialer speaks first.
func (t *TLS) OptionalListener(plain net.Listener) net.Listener {
	return &optionalListener{Listener: plain, config: t.serverConfig()}
}

type optionalListener struct {
	net.Listener
	config *tls.Config
}

func (l *optionalListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &optionalConn{Conn: conn, config: l.config}, nil
}

// optionalConn learns in its first Read whether it has TLS, so that a silent dialer does not hold up Accept. That Read must have
// returned before any other Read or Write begins.
type optionalConn struct {
	net.Conn
	config *tls.Config
	// stream is nil until the first byte has come.
	stream io.ReadWriter
}

func (c *optionalConn) Read(p []byte) (int, error) {
	if c.stream == nil {
		first := make([]byte, 1)
		if _, err := io.ReadFull(c.Conn, first); err != nil {
			return 0, err
		}
		whole := &replayedConn{Conn: c.Conn, reader: io.MultiReader(bytes.NewReader(first), c.Conn)}
		c.stream = whole
		if first[0] == handshakeRecord {
			c.stream = tls.Server(whole, c.config)
		}
	}
	return c.stream.Read(p)
}

func (c *optionalConn) Write(p []byte) (int, error) {
	if c.stream == nil {
		return 0, io.ErrClosedPipe
	}
	return c.stream.Write(p)
}

// replayedConn is a connection with bytes put back that had been read from it.
type replayedConn struct {
	net.Conn
	reader io.Reader
}

func (c *replayedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
