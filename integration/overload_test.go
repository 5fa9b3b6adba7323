package integration

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// floodWithoutLimit sends count acks=all requests without waiting for any reply, and calls acknowledged after each one.
func (u *user) floodWithoutLimit(addr, topic string, b batch.Batch, count int, acknowledged func()) error {
	conn, err := new(net.Dialer).DialContext(u.ctx, "tcp", addr)
	if err != nil {
		return err
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	defer conn.Close()
	deadline, _ := u.ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		return err
	}
	req := &kmsg.ProduceRequest{Version: 8, Acks: -1, TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}},
	}}
	frame := kmsg.NewRequestFormatter().AppendRequest(nil, req, 0)
	sender.Go(func() {
		for range count {
			_, _ = conn.Write(frame) // A failure shows as a missing reply.
		}
	})
	in := bufio.NewReader(conn)
	for range count {
		const correlationIDLen = 4
		prefix, err := in.Peek(protocol.SizeLen)
		if err != nil {
			return err
		}
		reply := make([]byte, protocol.SizeLen+protocol.FrameSize(prefix))
		if _, err := io.ReadFull(in, reply); err != nil {
			return err
		}
		resp := req.ResponseKind().(*kmsg.ProduceResponse)
		if err := resp.ReadFrom(reply[protocol.SizeLen+correlationIDLen:]); err != nil {
			return err
		}
		if err := kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode); err != nil {
			return err
		}
		acknowledged()
	}
	return nil
}

func (u *user) logSize(dir, topic string) (size int64) {
	for _, path := range u.segments(dir, topic, 0) {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestProducersWithNoLimitInFlightStayNearTheFollowers(t *testing.T) {
	const connections, batches, mostAhead = 16, 30, 8 << 20
	c, u := spawn(t, 3)
	u.create("t", 1)
	p := u.awaitISR("t", 3)[0]
	leader, follower := c.Node(p.Leader), c.Node(p.Leader%3+1)
	b := oneRecord(batch.NoProducer(), strings.Repeat("x", 100_000))
	errs, leads := make([]error, connections), make([]int64, connections)
	var producers sync.WaitGroup
	for i := range connections {
		producers.Go(func() {
			errs[i] = u.floodWithoutLimit(leader.Addr, "t", b, batches, func() {
				// The leader's log is measured first, so a delay in between only makes its lead look smaller.
				leads[i] = max(leads[i], u.logSize(leader.DataDir, "t")-u.logSize(follower.DataDir, "t"))
			})
		})
	}
	producers.Wait()
	u.must(errors.Join(errs...))
	for _, lead := range leads {
		if lead > mostAhead {
			t.Fatalf("the leader ran %d bytes ahead", lead)
		}
	}
	u.equal("the high watermark", u.offset(u.admin.ListEndOffsets(u.ctx, "t")), int64(connections*batches))
	u.equal("a shrunk ISR in the log", strings.Contains(c.Logs(), "shrinking the ISR"), false)
}
