package clientfaults

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// patience is the longest wait; only a failing test uses it up.
const patience = time.Minute

// conn is a client connection that neither negotiates versions nor retries.
type conn struct {
	*testing.T
	socket net.Conn
}

// start runs a lone broker for a parallel test, and connects to it.
func start(t *testing.T, opts ...brokertest.Option) (*brokertest.Cluster, conn) {
	t.Helper()
	t.Parallel()
	opts = append(opts, brokertest.Set("offsets.topic.num.partitions", "1"), brokertest.Set("transaction.state.log.num.partitions", "1"))
	cluster := brokertest.Start(t, opts...)
	return cluster, dial(t, cluster.Addr())
}

func dial(t *testing.T, addr string) conn {
	t.Helper()
	socket, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	return conn{t, socket}
}

func (c conn) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// ok expects that none of the error codes is set.
func (c conn) ok(codes ...int16) {
	c.Helper()
	for _, code := range codes {
		c.must(kerr.ErrorForCode(code))
	}
}

func (c conn) refused(code int16, want *kerr.Error) {
	c.Helper()
	if code != want.Code {
		c.Fatalf("got %v, want %s", kerr.ErrorForCode(code), want.Message)
	}
}

func (c conn) write(frame []byte) {
	c.Helper()
	c.must(c.socket.SetDeadline(time.Now().Add(patience)))
	_, err := c.socket.Write(frame)
	c.must(err)
}

// read returns the next frame without its size.
func (c conn) read() []byte {
	c.Helper()
	var size uint32
	c.must(binary.Read(c.socket, binary.BigEndian, &size))
	frame := make([]byte, size)
	_, err := io.ReadFull(c.socket, frame)
	c.must(err)
	return frame
}

func (c conn) send(version int16, req kmsg.Request) {
	c.Helper()
	req.SetVersion(version)
	c.write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, 1))
}

// receive decodes a reply as strictly as any client does. kmsg forgives trailing bytes and a null
// where none is allowed, so what it decoded must also encode to the bytes that came.
func receive[R kmsg.Response](c conn, req kmsg.Request) R {
	c.Helper()
	r, resp := kbin.Reader{Src: c.read()}, req.ResponseKind()
	r.Int32()
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&r)
	}
	c.must(resp.ReadFrom(r.Src))
	if again := resp.AppendTo(nil); !bytes.Equal(again, r.Src) {
		c.Fatalf("the %s v%d reply is\n%x, want\n%x", kmsg.NameForKey(req.Key()), req.GetVersion(), r.Src, again)
	}
	return resp.(R)
}

func ask[R kmsg.Response](c conn, version int16, req kmsg.Request) R {
	c.Helper()
	c.send(version, req)
	return receive[R](c, req)
}

func (c conn) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}
