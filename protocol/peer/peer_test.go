package peer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/simnet"
)

const secret = "open sesame"

func node(id int32) Identity {
	return Identity{ClusterID: "c", NodeID: id, DirectoryID: [16]byte{byte(id)}, Incarnation: [16]byte{byte(id), 1}, Addr: "n:9093"}
}

// port is a Listener for node 1 that echoes on every channel.
type port struct {
	client   *simnet.Host
	accepted chan hello
	refused  chan error
}

func openPort(t *testing.T, self Identity) *port {
	network := simnet.New()
	socket, err := network.Host("n").Listen(":9093")
	if err != nil {
		t.Fatal(err)
	}
	p := &port{client: network.Host("client"), accepted: make(chan hello, 1), refused: make(chan error, 1)}
	t.Cleanup(Listen(socket, Options{
		Secret: secret, Self: func(int32) Identity { return self },
		Refused: func(_ net.Addr, err error) { p.refused <- err },
		Serve: func(ctx context.Context, conn net.Conn, from Identity, channel Channel) {
			context.AfterFunc(ctx, func() { conn.Close() })
			p.accepted <- hello{from: from, channel: channel}
			_, _ = io.Copy(conn, conn)
		},
	}).Close)
	return p
}

func (p *port) connect(t *testing.T) net.Conn {
	conn, err := p.client.Dial(t.Context(), "n:9093")
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestHandshakeExchangesIdentities(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openPort(t, node(1))
		conn, dialer := p.connect(t), node(2)
		dialer.Addr = "0.0.0.0:7000"
		answered, err := Greet(t.Context(), conn, secret, dialer, Target{NodeID: 1}, Kafka)
		if err != nil || answered != node(1) {
			t.Fatalf("got %+v, %v", answered, err)
		}
		dialer.Addr = p.client.IP() + ":7000"
		if got := <-p.accepted; got.from != dialer || got.channel != Kafka {
			t.Fatalf("the listener saw %+v", got)
		}
		time.Sleep(2 * handshakeTimeout)
		echo := []byte("still open")
		if _, err := conn.Write(echo); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(conn, echo); err != nil || string(echo) != "still open" {
			t.Fatalf("read %q, %v", echo, err)
		}
	})
}

func TestBothSidesHearWhyTheyWereRefused(t *testing.T) {
	type attempt struct {
		hello
		secret   string
		listener Identity
	}
	for name, test := range map[string]struct {
		spoil func(*attempt)
		want  error
	}{
		"secret":            {func(a *attempt) { a.secret = "guess" }, ErrSecret},
		"no secret":         {func(a *attempt) { a.secret = "" }, ErrSecret},
		"cluster":           {func(a *attempt) { a.from.ClusterID = "other" }, ErrCluster},
		"node":              {func(a *attempt) { a.to.NodeID = 3 }, ErrServer},
		"directory":         {func(a *attempt) { a.to.DirectoryID[0]++ }, ErrServer},
		"duplicate":         {func(a *attempt) { a.from.NodeID = 1 }, ErrDuplicate},
		"channel":           {func(a *attempt) { a.channel = 9 }, ErrProtocol},
		"old dialer":        {func(a *attempt) { a.listener.Seen = Progress{DirectoryID: a.from.DirectoryID, Index: 1} }, ErrOldCopy},
		"old listener":      {func(a *attempt) { a.from.Seen = Progress{DirectoryID: a.listener.DirectoryID, Term: 1} }, ErrOldCopy},
		"raft from outside": {func(a *attempt) { a.from.ClusterID = "" }, ErrServer},
		"data to outside":   {func(a *attempt) { a.listener.ClusterID, a.channel = "", Kafka }, ErrServer},
		"user to outside":   {func(a *attempt) { a.listener.ClusterID, a.channel = "", Forwarded }, ErrServer},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := attempt{hello{node(2), Target{1, node(1).DirectoryID}, Raft}, secret, node(1)}
				test.spoil(&a)
				p := openPort(t, a.listener)
				_, err := Greet(t.Context(), p.connect(t), a.secret, a.from, a.to, a.channel)
				if theirs := <-p.refused; !errors.Is(err, test.want) || theirs.Error() != err.Error() || len(p.accepted) > 0 {
					t.Fatalf("the dialer got %v and the listener %v, want %v", err, theirs, test.want)
				}
			})
		})
	}
}

// script is a connection whose other side has been written down.
type script struct {
	*bytes.Reader
	sent bytes.Buffer
}

func (s *script) Write(p []byte) (int, error) { return s.sent.Write(p) }

type recorder struct {
	net.Conn
	sent bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) {
	r.sent.Write(p)
	return r.Conn.Write(p)
}

// record returns all that each side says in a good handshake.
func record(t testing.TB) (dialer, listener []byte) {
	left, right := net.Pipe()
	ours, theirs := &recorder{Conn: left}, &recorder{Conn: right}
	done := make(chan error)
	go func() {
		_, err := answer(theirs, []string{secret}, func(int32) Identity { return node(1) })
		done <- err
	}()
	_, err := greet(ours, secret, hello{node(2), Target{NodeID: 1}, Raft})
	if err := errors.Join(err, <-done); err != nil {
		t.Fatal(err)
	}
	return ours.sent.Bytes(), theirs.sent.Bytes()
}

const unauthenticatedSize = len(magic) + challengeSize + sha256.Size

// FuzzHandshake plays bytes to each side. The seeds are real handshakes, so it also shows that a replay fails.
func FuzzHandshake(f *testing.F) {
	dialer, listener := record(f)
	f.Add(dialer)
	f.Add(listener)
	f.Add([]byte("\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x01\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		toListener, toDialer := &script{Reader: bytes.NewReader(data)}, &script{Reader: bytes.NewReader(data)}
		_, answerErr := answer(toListener, []string{secret}, func(int32) Identity { return node(1) })
		_, greetErr := greet(toDialer, secret, hello{node(2), Target{NodeID: 1}, Raft})
		if answerErr == nil || greetErr == nil {
			t.Fatalf("accepted without the secret: %v, %v", answerErr, greetErr)
		}
		for _, s := range []*script{toListener, toDialer} {
			if read := len(data) - s.Len(); read > unauthenticatedSize || s.sent.Len() > unauthenticatedSize {
				t.Fatalf("read %d bytes and sent %d before any proof", read, s.sent.Len())
			}
		}
		_, proof, _ := bytes.Cut(toListener.sent.Bytes(), []byte(magic))
		if len(proof) > challengeSize && slices.Max(proof[challengeSize:]) != 0 {
			t.Fatal("the listener gave a stranger its proof")
		}
	})
}

func FuzzHello(f *testing.F) {
	dialer, _ := record(f)
	f.Add(dialer[unauthenticatedSize:])
	f.Add([]byte{0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := readMessage(bytes.NewReader(data), readHello)
		if err != nil {
			return
		}
		var again bytes.Buffer
		if err := writeMessage(&again, h.append(nil)); err != nil {
			t.Fatal(err)
		}
		if got, err := readMessage(&again, readHello); err != nil || got != h {
			t.Fatalf("%+v came back as %+v, %v", h, got, err)
		}
	})
}

func TestDialerIsNotFooledByAnEcho(t *testing.T) {
	var echo bytes.Buffer
	if _, err := greet(&echo, secret, hello{node(1), Target{NodeID: 1}, Raft}); !errors.Is(err, ErrSecret) {
		t.Fatal(err)
	}
}

func TestKafkaClientOnThePeerPortIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openPort(t, node(1))
		if _, err := io.WriteString(p.connect(t), "\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x01\xff\xff"); err != nil {
			t.Fatal(err)
		}
		if err := <-p.refused; !errors.Is(err, ErrProtocol) || strings.Contains(err.Error(), "\x00") {
			t.Fatalf("%q", err)
		}
	})
}

func TestSilentConnectionsAreBoundedAndLockNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openPort(t, node(1))
		var silent []net.Conn
		for range maxHandshakes {
			silent = append(silent, p.connect(t))
		}
		began := time.Now()
		if _, err := Greet(t.Context(), p.connect(t), secret, node(2), Target{NodeID: 1}, Control); err != nil {
			t.Fatal(err)
		}
		for i, limit := range []time.Duration{time.Second, handshakeTimeout} {
			if _, err := silent[i].Read(make([]byte, 1)); err == nil || time.Since(began) > limit {
				t.Fatalf("silent connection %d ended after %v with %v", i, time.Since(began), err)
			}
		}
	})
}

func TestClosedQueueRefusesConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(nil)
		time.AfterFunc(time.Second, func() { q.Close() })
		if _, err := q.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Fatal(err)
		}
		ours, theirs := net.Pipe()
		q.Offer(t.Context(), theirs)
		if _, err := ours.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
	})
}
