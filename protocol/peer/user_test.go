package peer

import (
	"io"
	"net"
	"net/netip"
	"testing"
)

// Whatever is accepted is the user who was named, and nobody is accepted without a name.
func FuzzIntroduce(f *testing.F) {
	f.Add("User:alice", "192.0.2.7:4711")
	f.Add("User:CN=\xff", "[fe80::1%eth0]:1")
	f.Add("User:ANONYMOUS", "")
	f.Add("", "192.0.2.7:4711")
	f.Fuzz(func(t *testing.T, principal, addr string) {
		user := User{Principal: principal}
		user.Addr, _ = netip.ParseAddrPort(addr)
		dialer, listener := net.Pipe()
		defer dialer.Close()
		introduced := make(chan error)
		go func() { introduced <- Introduce(t.Context(), dialer, user) }()

		conn, err := AcceptUser(t.Context(), listener)
		mustWork := principal != "" && len(principal)+len(addr) < maxMessageSize/2
		if (<-introduced == nil) != (err == nil) || err != nil && mustWork || err == nil && (principal == "" || conn.User != user) {
			t.Errorf("%+v arrived as %+v, %v", user, conn, err)
		}
	})
}

// An earlier release closes a connection on a channel that it does not know.
func TestIntroduceFailsUnlessTheUserIsAccepted(t *testing.T) {
	dialer, listener := net.Pipe()
	go func() {
		_, _ = io.ReadAtLeast(listener, make([]byte, maxMessageSize), 1)
		listener.Close()
	}()
	if Introduce(t.Context(), dialer, User{Principal: "User:alice"}) == nil {
		t.Error("the connection counts as accepted")
	}
}
