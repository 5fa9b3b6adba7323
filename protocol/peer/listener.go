package peer

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
)

const (
	// maxHandshakes bounds what unauthenticated connections can hold. Past it
	// the oldest is dropped, so that idle strangers cannot lock peers out.
	maxHandshakes = 256
	acceptBackoff = 50 * time.Millisecond
)

// Options configures a Listener. The functions are called concurrently.
type Options struct {
	Secret string
	// OtherSecrets are accepted too, while a cluster changes its secret. An empty one lets in nodes that have none.
	OtherSecrets []string
	// Self returns the node's identity as it is now, for a handshake with the given node.
	Self func(dialer int32) Identity
	// Serve is given each accepted connection on a goroutine of its own, and
	// owns it from then on. It must return when ctx ends.
	Serve func(ctx context.Context, conn net.Conn, from Identity, channel Channel)
	// Refused is told of each handshake that failed with one of this package's errors.
	Refused func(remote net.Addr, err error)
}

// Listener authenticates the connections to a peer port and hands them on.
type Listener struct {
	opts   Options
	socket net.Listener
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu         sync.Mutex
	handshakes []net.Conn // These are under way, with the oldest first. They are guarded by mu.
}

// Listen starts accepting from socket, which it owns from then on.
func Listen(socket net.Listener, opts Options) *Listener {
	ctx, cancel := context.WithCancel(context.Background())
	l := &Listener{opts: opts, socket: socket, cancel: cancel}
	l.wg.Go(func() { l.accept(ctx) })
	return l
}

// Close closes the port and waits for every call of Serve to return.
func (l *Listener) Close() {
	l.socket.Close()
	l.cancel()
	l.wg.Wait()
}

func (l *Listener) accept(ctx context.Context) {
	for {
		conn, err := l.socket.Accept()
		if err != nil {
			// Unless the port was closed, the process is most likely out of files, which can pass.
			if !retry.Sleep(ctx, nil, acceptBackoff) {
				return
			}
			continue
		}
		if oldest := l.addHandshake(conn); oldest != nil {
			oldest.Close()
		}
		l.wg.Go(func() { l.handshake(ctx, conn) })
	}
}

// addHandshake lists a connection whose handshake is about to begin, and returns one that has to make room for it, or nil.
func (l *Listener) addHandshake(conn net.Conn) (evicted net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.handshakes) == maxHandshakes {
		evicted = l.handshakes[0]
		l.handshakes = slices.Delete(l.handshakes, 0, 1)
	}
	l.handshakes = append(l.handshakes, conn)
	return evicted
}

func (l *Listener) handshake(ctx context.Context, conn net.Conn) {
	secrets := append([]string{l.opts.Secret}, l.opts.OtherSecrets...)
	h, err := withinTimeout(ctx, conn, func() (hello, error) { return answer(conn, secrets, l.opts.Self) })
	l.mu.Lock()
	l.handshakes = slices.DeleteFunc(l.handshakes, func(c net.Conn) bool { return c == conn })
	l.mu.Unlock()

	switch {
	case err == nil:
		h.from.Addr = reachable(h.from.Addr, conn.RemoteAddr())
		l.opts.Serve(ctx, conn, h.from, h.channel)
	case IsRefusal(err):
		l.opts.Refused(conn.RemoteAddr(), err)
	}
}

// IsRefusal tells a handshake that was refused from one that was cut off.
func IsRefusal(err error) bool {
	return slices.ContainsFunc([]error{ErrSecret, ErrCluster, ErrServer, ErrDuplicate, ErrOldCopy, ErrProtocol},
		func(reason error) bool { return errors.Is(err, reason) })
}

// reachable replaces a wildcard host with the one that the connection came from.
func reachable(addr string, remote net.Addr) string {
	host, port, err := net.SplitHostPort(addr)
	wildcard := host == "" || net.ParseIP(host).IsUnspecified()
	if err != nil || !wildcard {
		return addr
	}
	remoteHost, _, err := net.SplitHostPort(remote.String())
	if err != nil {
		return addr
	}
	return net.JoinHostPort(remoteHost, port)
}

// Queue presents the connections of one channel as a net.Listener. They are
// handed over unwrapped, so that sendfile works on them.
type Queue struct {
	addr   net.Addr
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

// NewQueue returns a Queue whose Addr is addr.
func NewQueue(addr net.Addr) *Queue {
	q := &Queue{addr: addr, conns: make(chan net.Conn)}
	q.closed, q.close = context.WithCancel(context.Background())
	return q
}

// Offer waits for Accept to take conn. It closes conn if nobody does in time.
func (q *Queue) Offer(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	select {
	case q.conns <- conn:
	case <-q.closed.Done():
		conn.Close()
	case <-ctx.Done():
		conn.Close()
	}
}

// Accept returns the next connection offered.
func (q *Queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed.Done():
		return nil, net.ErrClosed
	}
}

// Close unblocks Accept. The peer port stays open for the other channels.
func (q *Queue) Close() error {
	q.close()
	return nil
}

// Addr returns the address given to NewQueue.
func (q *Queue) Addr() net.Addr { return q.addr }
