package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"
)

// tappedConn counts writes, and keeps them in place of sending them while kept is set.
type tappedConn struct {
	net.Conn
	writes int
	kept   *bytes.Buffer
}

func (c *tappedConn) Write(p []byte) (int, error) {
	c.writes++
	if c.kept != nil {
		return c.kept.Write(p)
	}
	return c.Conn.Write(p)
}

// securedPair is the two ends of a TLS connection over loopback. The receiver lies on a bare socket.
type securedPair struct {
	sender, receiver *TLSConn
	tap              *tappedConn
}

func newSecuredPair(t *testing.T) securedPair {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	check(err)
	config := &tls.Config{
		Certificates:       []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		InsecureSkipVerify: true, SessionTicketsDisabled: true,
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	dialed, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	t.Cleanup(func() { dialed.Close() })
	accepted, err := listener.Accept()
	check(err)
	t.Cleanup(func() { accepted.Close() })

	tap := &tappedConn{Conn: dialed}
	out, in := newTLSSocket(tap), newTLSSocket(accepted)
	pair := securedPair{&TLSConn{Conn: tls.Client(out, config), raw: out}, &TLSConn{Conn: tls.Server(in, config), raw: in}, tap}
	handshake := make(chan error, 1)
	go func() { handshake <- pair.sender.Handshake() }()
	check(pair.receiver.Handshake())
	check(<-handshake)
	tap.writes = 0
	return pair
}

// encrypt returns one record for each text, without sending any.
func (p securedPair) encrypt(texts ...string) []byte {
	p.tap.kept = new(bytes.Buffer)
	for _, text := range texts {
		_, _ = io.WriteString(p.sender, text)
	}
	return p.tap.kept.Bytes()
}

func TestGatheredRecordsShareWrites(t *testing.T) {
	pair := newSecuredPair(t)
	sent := make([]byte, 1<<20)
	_, _ = rand.Read(sent)
	var sending sync.WaitGroup
	sending.Go(func() {
		defer pair.sender.Close()
		_ = pair.sender.Gather(func() error {
			_, headErr := pair.sender.Write(sent[:60])
			_, err := pair.sender.Write(sent[60:])
			return errors.Join(headErr, err)
		})
	})
	got, err := io.ReadAll(pair.receiver)
	sending.Wait()
	if err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("got %d bytes and %v", len(got), err)
	}
	if pair.tap.writes != len(sent)/GatherSize+1 {
		t.Errorf("it took %d writes", pair.tap.writes)
	}
	if pair.sender.raw.gathered != nil || pair.receiver.raw.ahead != nil {
		t.Error("an idle connection holds a buffer")
	}
}

func TestAReadTakesEveryWholeRecordAndWaitsForNoOther(t *testing.T) {
	pair := newSecuredPair(t)
	records := pair.encrypt("one ", "two ", "three")
	cut := len(records) - 5
	expect := func(want string, wantErr error) {
		t.Helper()
		got := make([]byte, 100)
		n, err := pair.receiver.Read(got)
		if string(got[:n]) != want || !errors.Is(err, wantErr) {
			t.Fatalf("got %q and %v, want %q and %v", got[:n], err, want, wantErr)
		}
	}

	_, _ = pair.tap.Conn.Write(records[:cut])
	expect("one two ", nil)
	_ = pair.receiver.SetReadDeadline(time.Unix(1, 0))
	expect("", os.ErrDeadlineExceeded)
	_ = pair.receiver.SetReadDeadline(time.Time{})
	_, _ = pair.tap.Conn.Write(records[cut:])
	expect("three", nil)
	pair.sender.Close()
	expect("", io.EOF)
}

func TestBytesThatWereReadAheadAreReportedAsHeld(t *testing.T) {
	pair := newSecuredPair(t)
	held := 0
	pair.receiver.OnHeld(func(bytes int) { held = bytes })
	text := string(make([]byte, 1000))
	_, _ = pair.tap.Conn.Write(pair.encrypt(text, text, text, text, text, text, text, text))

	if _, err := pair.receiver.Read(make([]byte, 1)); err != nil || held != readAheadSize {
		t.Errorf("%d bytes are held after the first byte; %v", held, err)
	}
	if n := pair.receiver.ReadArrived(make([]byte, 9000)); n != 7999 || held != 0 {
		t.Errorf("%d bytes are held after %d more", held, n)
	}
}
