package link

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func neverStale(*image.Image) bool { return false }

// Each item is the error that its one partition gets.
func TestCallsThatPileUpShareARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tasks Tasks
		defer tasks.Close()
		release := make(chan struct{})
		sizes := make(chan int, 2*MaxConnections)
		l := New(t.Context(), &tasks, nil, func(_ context.Context, _ *protocol.Client, items []error) ([]error, error) {
			sizes <- len(items)
			<-release
			return items, nil
		})
		for range MaxConnections {
			l.Send(nil, 1)
			synctest.Wait()
			<-sizes
		}

		images := image.NewFeed()
		refused, taken, withdrawn := l.Send(kerr.NotLeaderForPartition, 1), l.Send(nil, 1), l.Send(nil, 1)
		got := withdrawn.Wait(t.Context(), images, func(*image.Image) bool { return true })
		close(release)
		got = slices.Concat(got, refused.Wait(t.Context(), images, neverStale), taken.Wait(t.Context(), images, neverStale))

		size := <-sizes
		if want := []error{kerr.NetworkException, kerr.NotLeaderForPartition, nil}; !slices.Equal(got, want) || size != 2 {
			t.Fatalf("got %v from a request of %d calls, want %v from one of 2", got, size, want)
		}
	})
}

func TestOnlyAnIdleConnectionGetsASecondTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tasks Tasks
		defer tasks.Close()
		outcomes := []error{io.EOF, nil, io.EOF, nil}
		l := New(t.Context(), &tasks, nil, func(context.Context, *protocol.Client, []int) ([]error, error) {
			err := outcomes[0]
			outcomes = outcomes[1:]
			return []error{nil}, err
		})
		for i, want := range []error{kerr.NetworkException, nil, nil} {
			if err := l.Send(i, 1).Wait(t.Context(), image.NewFeed(), neverStale)[0]; !errors.Is(err, want) {
				t.Fatalf("call %d got %v, want %v", i, err, want)
			}
		}
	})
}

func TestOneHangingConnectionEndsAllIdleOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tasks Tasks
		defer tasks.Close()
		dead := []*protocol.Client{protocol.NewClient(nil, "test"), protocol.NewClient(nil, "test")}
		l := New(t.Context(), &tasks, nil, func(ctx context.Context, client *protocol.Client, _ []int) ([]error, error) {
			if slices.Contains(dead, client) {
				<-ctx.Done()
			}
			return []error{nil}, ctx.Err()
		})
		l.idle = slices.Clone(dead)
		for i, want := range []error{kerr.NetworkException, nil} {
			if err := l.Send(i, 1).Wait(t.Context(), image.NewFeed(), neverStale)[0]; !errors.Is(err, want) {
				t.Fatalf("call %d got %v, want %v", i, err, want)
			}
		}
	})
}

// answerHeartbeats answers each request on conn with one error code.
func answerHeartbeats(conn net.Conn, code int16) {
	for {
		var size uint32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		request := make([]byte, size)
		if _, err := io.ReadFull(conn, request); err != nil {
			return
		}
		correlationID := request[4:8]
		_, _ = conn.Write(binary.BigEndian.AppendUint16(slices.Concat([]byte{0, 0, 0, 6}, correlationID), uint16(code)))
	}
}

func TestClientsKeepOneConnectionToEachBroker(t *testing.T) {
	var brokers sync.WaitGroup
	defer brokers.Wait()
	var dialled []int32
	clients := NewClients(func(_ context.Context, broker int32) (net.Conn, error) {
		dialled = append(dialled, broker)
		near, far := net.Pipe()
		brokers.Go(func() { answerHeartbeats(far, int16(broker)) })
		return near, nil
	}, "test")
	defer clients.HangUp()
	ask := func(broker int32) {
		resp, err := Request[*kmsg.HeartbeatResponse](t.Context(), clients, broker, &kmsg.HeartbeatRequest{})
		if err != nil || int32(resp.ErrorCode) != broker {
			t.Fatalf("broker %d answered %+v: %v", broker, resp, err)
		}
	}

	ask(1)
	ask(2)
	ask(1)
	clients.HangUp()
	ask(1)
	if want := []int32{1, 2, 1}; !slices.Equal(dialled, want) {
		t.Fatalf("dialled %v, want %v", dialled, want)
	}
}
