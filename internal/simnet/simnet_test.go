package simnet_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/simnet"
)

// link is a connection from host a to host b.
type link struct {
	*testing.T
	net            *simnet.Network
	a, b           *simnet.Host
	client, server net.Conn
}

func withLink(t *testing.T, f func(l link)) {
	synctest.Test(t, func(t *testing.T) {
		l := link{T: t, net: simnet.New()}
		l.a, l.b = l.net.Host("a"), l.net.Host("b")
		listener, err := l.b.Listen(":1")
		l.is(err, nil)
		l.client, err = l.a.Dial(t.Context(), "b:1")
		l.is(err, nil)
		l.server, err = listener.Accept()
		l.is(err, nil)
		f(l)
	})
}

func (l link) is(err, want error) {
	l.Helper()
	if !errors.Is(err, want) {
		l.Fatalf("got error %v, want %v", err, want)
	}
}

func (l link) write(c net.Conn, s string) {
	l.Helper()
	_, err := c.Write([]byte(s))
	l.is(err, nil)
}

// read expects what one Read gives within a second.
func (l link) read(c net.Conn, want string, wantErr error) {
	l.Helper()
	l.is(c.SetReadDeadline(time.Now().Add(time.Second)), nil)
	buf := make([]byte, 64)
	n, err := c.Read(buf)
	l.is(err, wantErr)
	if string(buf[:n]) != want {
		l.Fatalf("read %q, want %q", buf[:n], want)
	}
}

func (l link) dial(addr string, want error) {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.Context(), time.Second)
	defer cancel()
	_, err := l.a.Dial(ctx, addr)
	l.is(err, want)
}

func TestBytesArriveAfterTheLatency(t *testing.T) {
	withLink(t, func(l link) {
		l.net.SetLatency("a", "b", 30*time.Millisecond)
		start := time.Now()
		l.write(l.client, "x")
		l.read(l.server, "x", nil)
		if took := time.Since(start); took != 30*time.Millisecond {
			l.Fatalf("took %v", took)
		}
	})
}

func TestFullBufferBlocksTheWriterAndLosesNothing(t *testing.T) {
	withLink(t, func(l link) {
		data := bytes.Repeat([]byte("0123456"), simnet.BufferBytes)
		l.is(l.client.SetWriteDeadline(time.Now().Add(time.Second)), nil)
		n, err := l.client.Write(data)
		l.is(err, os.ErrDeadlineExceeded)
		if n != simnet.BufferBytes {
			l.Fatalf("wrote %d bytes with no reader", n)
		}
		l.is(l.client.SetWriteDeadline(time.Time{}), nil)
		go func() {
			_, _ = l.client.Write(data[n:])
			l.client.Close()
		}()
		got, err := io.ReadAll(l.server)
		if err != nil || !bytes.Equal(got, data) {
			l.Fatalf("read %d of %d bytes: %v", len(got), len(data), err)
		}
	})
}

func TestCutStopsOneDirectionUntilHealed(t *testing.T) {
	withLink(t, func(l link) {
		l.net.Cut("a", "b")
		l.write(l.client, "up")
		l.write(l.server, "down")
		l.read(l.client, "down", nil)
		l.read(l.server, "", os.ErrDeadlineExceeded)
		l.dial("b:1", context.DeadlineExceeded)
		l.net.Heal("a", "b")
		l.read(l.server, "up", nil)
	})
}

func TestKilledHostClosesAndRefuses(t *testing.T) {
	withLink(t, func(l link) {
		l.write(l.server, "last")
		l.b.Kill()
		l.read(l.client, "last", nil)
		l.read(l.client, "", io.EOF)
		_, err := l.client.Write([]byte("x"))
		l.is(err, syscall.EPIPE)
		l.dial("b:1", syscall.ECONNREFUSED)
		l.net.Host("b")
		_, err = l.b.Listen(":1")
		l.is(err, syscall.ENETDOWN)
	})
}

func TestPoweredOffHostIsSilentUntilItReturns(t *testing.T) {
	withLink(t, func(l link) {
		l.write(l.server, "lost")
		l.b.PowerOff()
		l.write(l.client, "x")
		l.read(l.client, "", os.ErrDeadlineExceeded)
		l.dial("b:1", context.DeadlineExceeded)
		l.net.Host("b")
		_, err := l.client.Write([]byte("x"))
		l.is(err, syscall.ECONNRESET)
	})
}

func TestNewIPIsFoundByNameOnly(t *testing.T) {
	withLink(t, func(l link) {
		old := l.b.IP()
		l.b.NewIP()
		l.dial(old+":1", context.DeadlineExceeded)
		l.dial("b:1", nil)
		l.dial(l.b.IP()+":1", nil)
		_, err := l.client.Read(make([]byte, 1))
		l.is(err, syscall.ETIMEDOUT)
	})
}

func TestPausedHostAcceptsButDoesNotAnswer(t *testing.T) {
	withLink(t, func(l link) {
		l.b.Pause()
		go func() { _, _ = io.Copy(l.server, l.server) }()
		l.dial("b:1", nil)
		l.write(l.client, "echo")
		l.read(l.client, "", os.ErrDeadlineExceeded)
		l.b.Resume()
		l.read(l.client, "echo", nil)
		l.net.Reset("a", "b")
		l.read(l.client, "", syscall.ECONNRESET)
	})
}

func TestRulesHoldDropAndReset(t *testing.T) {
	verdicts := map[string]simnet.Verdict{"hold": simnet.Hold, "drop": simnet.Drop, "reset": simnet.Reset}
	filter := func(p simnet.Packet) simnet.Verdict { return verdicts[string(p.Data)] }
	withLink(t, func(l link) {
		rule := l.net.Intercept(filter)
		l.write(l.client, "hold")
		l.write(l.client, " on")
		l.a.Kill()
		l.read(l.server, "", os.ErrDeadlineExceeded)
		rule.Release()
		l.read(l.server, "hold on", nil)
		if rule.Matched() != 1 {
			l.Fatalf("matched %d packets", rule.Matched())
		}
	})
	withLink(t, func(l link) {
		l.net.Intercept(filter)
		l.write(l.client, "drop")
		l.write(l.client, "more")
		l.read(l.server, "", os.ErrDeadlineExceeded)
		_, err := l.server.Write([]byte("reset"))
		l.is(err, syscall.ECONNRESET)
	})
}
