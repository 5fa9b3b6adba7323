package fetcher

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlySilenceEndsARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		follower, leader := net.Pipe()
		defer leader.Close()
		conn := silenceLimitedConn{follower, leaderSilence}
		const size = 10
		go func() {
			for range size {
				time.Sleep(leaderSilence - time.Second)
				_, _ = leader.Write([]byte{1})
			}
		}()
		if _, err := io.ReadFull(conn, make([]byte, size)); err != nil {
			t.Fatalf("a slow reply: %v", err)
		}
		began := time.Now()
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) != leaderSilence {
			t.Fatalf("got %v after %v of silence", err, time.Since(began))
		}
	})
}
