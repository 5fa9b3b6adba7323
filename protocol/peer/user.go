package peer

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
)

// On the Forwarded channel the dialer first names a User, and the listener accepts with one byte. The rest is the Kafka protocol.

const brokerHostPrefix = "broker-"

// User is someone whom a broker has identified on its HTTP port, and for whom it calls another broker.
type User struct {
	Principal string
	Addr      netip.AddrPort // It is where the user's own connection came from.
}

// UserConn is a connection that must be served as if its User had opened it, and never with a peer's rights.
type UserConn struct {
	net.Conn
	User User
}

// RemoteAddr returns the user's address, by which ACLs, limits and logs go.
func (c *UserConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.User.Addr) }

// Introduce names the user of a new connection on the Forwarded channel. It closes conn if it fails.
func Introduce(ctx context.Context, conn net.Conn, user User) error {
	_, err := withinTimeout(ctx, conn, func() (int, error) {
		addr, _ := user.Addr.MarshalBinary() // It cannot fail.
		if err := writeMessage(conn, kbin.AppendBytes(kbin.AppendBytes(nil, []byte(user.Principal)), addr)); err != nil {
			return 0, err
		}
		n, err := io.ReadFull(conn, make([]byte, 1))
		if err != nil {
			return 0, fmt.Errorf("it takes no calls from another broker's console, as an earlier release does not: %w", err)
		}
		return n, nil
	})
	return err
}

// AcceptUser is the other side of Introduce. It closes conn if it fails.
func AcceptUser(ctx context.Context, conn net.Conn) (*UserConn, error) {
	return withinTimeout(ctx, conn, func() (*UserConn, error) {
		user, err := readMessage(conn, readUser)
		if err != nil {
			return nil, err
		}
		if user.Principal == "" {
			return nil, fmt.Errorf("%w: a forwarded connection names no user", ErrProtocol)
		}
		_, err = conn.Write([]byte{1})
		return &UserConn{Conn: conn, User: user}, err
	})
}

// readUser returns the zero User for an address that is malformed.
func readUser(r *kbin.Reader) User {
	user := User{Principal: string(r.Bytes())}
	if user.Addr.UnmarshalBinary(r.Bytes()) != nil {
		return User{}
	}
	return user
}

// BrokerHost is the host name under which Metadata lists a broker to a UserConn. Such a client reaches brokers by their IDs, so it
// works whatever they advertise.
func BrokerHost(id int32) string { return brokerHostPrefix + strconv.Itoa(int(id)) }

// BrokerAt returns the broker at an address whose host is a BrokerHost.
func BrokerAt(addr string) (int32, error) {
	host, _, _ := net.SplitHostPort(addr)
	digits, found := strings.CutPrefix(host, brokerHostPrefix)
	id, err := strconv.ParseInt(digits, 10, 32)
	if !found || err != nil {
		return 0, fmt.Errorf("%q names no broker", addr)
	}
	return int32(id), nil
}
