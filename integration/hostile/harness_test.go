//go:build hostile

package hostile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/process"
)

const (
	memoryCap = 512 << 20
	// patience is the longest wait; only a failing test uses it up.
	patience = 4 * time.Minute

	normalTopic, targetTopic = "normal", "target"
)

// target is a broker with a normal client at work on it.
type target struct {
	*testing.T
	node    *process.Node
	tlsAddr string
	crowded bool // Other loads run too, so a large request may be shed while it waits for memory.
	client  *kgo.Client
	trips   atomic.Int64
	times   roundTripTimes
}

// start gives the broker the memory limit that it would take from a cgroup with the cap. The cap itself is checked
// against the kernel's peak figure, so the test needs no privileges.
func start(t *testing.T) *target {
	port := must(process.ReservePort())
	t.Cleanup(port.Release)
	cluster := must(process.New(process.Options{
		Settings: map[string]string{"ssl.keystore.location": keystore(t), "auto.create.topics.enable": "false"},
	}))
	node := cluster.Node(1)
	node.Env = []string{fmt.Sprint("GOMEMLIMIT=", memoryCap/4*3), "KLAMM_LISTENERS=PLAINTEXT://" + node.Addr + ",SSL://" + port.Addr}
	flag := slices.Index(node.Command, "--listen") // it would win over the listeners
	node.Command = slices.Delete(node.Command, flag, flag+2)
	cluster.StartFor(t)
	b := &target{T: t, node: node, tlsAddr: port.Addr}
	b.client = must(kgo.NewClient(kgo.SeedBrokers(node.Addr), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression())))
	t.Cleanup(b.client.Close)
	created, err := kadm.NewClient(b.client).CreateTopics(t.Context(), 1, 1, nil, normalTopic, targetTopic)
	if err != nil || created.Error() != nil {
		t.Fatal(err, created.Error())
	}
	b.startNormalClient()
	return b
}

// expectServed waits for several more round trips.
func (b *target) expectServed() {
	for want := b.trips.Load() + 5; b.trips.Load() < want && !b.Failed(); time.Sleep(10 * time.Millisecond) {
		if !b.node.Running() {
			b.Error("the broker has ended")
		}
	}
}

func (b *target) expectWithinCap() {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", b.node.Pid())))), "VmHWM:")
	var kib int
	must(fmt.Sscan(rest, &kib))
	b.Logf("peak memory %d MiB", kib>>10)
	if kib<<10 > memoryCap {
		b.Error("the broker went past the cap")
	}
}

// dial returns a connection that stays open until the test ends.
func (b *target) dial(addr string) *net.TCPConn {
	conn := must(net.DialTimeout("tcp", addr, patience)).(*net.TCPConn)
	b.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

// exchange sends a frame on a new connection. It returns the size of the reply and its start, or 0 if the broker hangs up.
func (b *target) exchange(frame []byte) (size int64, head []byte) {
	conn := b.dial(b.node.Addr)
	defer conn.Close()
	var prefix uint32
	_, err := conn.Write(frame)
	if err == nil {
		err = binary.Read(conn, binary.BigEndian, &prefix)
	}
	head = make([]byte, min(prefix, 4096))
	if err == nil {
		_, err = io.ReadFull(conn, head)
	}
	if err == nil {
		_, err = io.CopyN(io.Discard, conn, int64(prefix)-int64(len(head)))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		b.Errorf("no answer and no refusal: %v", err)
	}
	if err != nil {
		return 0, nil
	}
	return int64(prefix), head
}

// together runs f on n goroutines, and waits for them.
func together(n int, f func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { f(i) })
	}
	running.Wait()
}

func frame(req kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, req, 1) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
