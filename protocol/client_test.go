package protocol

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// scriptedPeer answers a Heartbeat as its group ID says.
func scriptedPeer(conn net.Conn) {
	defer conn.Close()
	for {
		frame := make([]byte, SizeLen)
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, FrameSize(frame))...)
		_, _ = io.ReadFull(conn, frame[SizeLen:])
		_, req, _ := DecodeRequest(frame)
		id, resp := ParsePrefix(frame).CorrelationID, &kmsg.HeartbeatResponse{Version: 4, ErrorCode: 27}
		switch req.(*kmsg.HeartbeatRequest).Group {
		case "answer":
			_, _ = conn.Write(responseFrame(id, resp))
		case "wrong ID":
			_, _ = conn.Write(responseFrame(id+1, resp))
		case "negative size":
			_, _ = conn.Write([]byte{0xff, 0, 0, 0})
		case "cut off":
			_, _ = conn.Write(responseFrame(id, resp)[:7])
			return
		}
	}
}

func heartbeat(ctx context.Context, c *Client, script string) error {
	resp, err := c.Do(ctx, &kmsg.HeartbeatRequest{Version: 4, Group: script})
	if err == nil && resp.(*kmsg.HeartbeatResponse).ErrorCode != 27 {
		return errors.New("wrong reply")
	}
	return err
}

func TestClientRedialsOnlyAfterAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dials := 0
		c := NewClient(func(context.Context) (net.Conn, error) {
			dials++
			ours, theirs := net.Pipe()
			go scriptedPeer(theirs)
			return ours, nil
		}, "test")
		defer c.Close()
		for i, script := range []string{"wrong ID", "negative size", "cut off", "silence"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := errors.Join(heartbeat(ctx, c, "answer"), heartbeat(ctx, c, "answer")); err != nil || dials != i+1 {
				t.Errorf("before %q: %d dials, %v", script, dials, err)
			}
			if err := heartbeat(ctx, c, script); err == nil || errors.Is(err, context.DeadlineExceeded) != (script == "silence") {
				t.Errorf("%s: %v", script, err)
			}
			cancel()
		}
	})
}

func TestClientCloseEndsRequests(t *testing.T) {
	for name, dial := range map[string]func(context.Context) (net.Conn, error){
		"dialling": func(ctx context.Context) (net.Conn, error) { <-ctx.Done(); return nil, ctx.Err() },
		"writing":  func(context.Context) (net.Conn, error) { ours, _ := net.Pipe(); return ours, nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := NewClient(dial, "test")
			results := make(chan error)
			for range 2 {
				go func() { results <- heartbeat(t.Context(), c, "silence") }()
			}
			synctest.Wait()
			c.Close()
			for _, err := range []error{<-results, <-results, heartbeat(t.Context(), c, "answer")} {
				if !errors.Is(err, ErrClientClosed) {
					t.Errorf("%s: %v", name, err)
				}
			}
		})
	}
}
