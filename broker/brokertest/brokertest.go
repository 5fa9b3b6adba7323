// Package brokertest runs real Klamm brokers inside a Go test, on free loopback
// ports and a temporary directory. They stop when the test ends.
//
//	c := brokertest.Start(t)
//	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
package brokertest

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker"
)

// readyTimeout is far above the milliseconds that a start takes on an idle machine.
const readyTimeout = time.Minute

// TB is the part of testing.TB that this package uses.
type TB interface {
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Helper()
	Logf(format string, args ...any)
	TempDir() string
}

// An Option changes what Start runs.
type Option func(*options)

type options struct {
	nodes    int
	settings map[string]string
}

// Nodes runs a cluster of n voters, with the IDs 1 to n.
func Nodes(n int) Option { return func(o *options) { o.nodes = n } }

// Set gives every node a setting, under Kafka's name for it.
func Set(name, value string) Option { return func(o *options) { o.settings[name] = value } }

// Cluster is one broker or several.
type Cluster struct {
	t     TB
	nodes []*Node
}

// Start runs one broker, or as many as Nodes says, and returns once they are
// ready. If the test fails, their logs are added to its output.
func Start(t TB, opts ...Option) *Cluster {
	t.Helper()
	o := options{nodes: 1, settings: make(map[string]string)}
	o.settings["cluster.secret"] = rand.Text() // A cluster with logins or ACLs needs one.
	for _, opt := range opts {
		opt(&o)
	}
	if o.nodes < 1 {
		t.Fatalf("brokertest: a cluster needs at least one node, not %d", o.nodes)
	}
	c, dir, logs := &Cluster{t: t}, t.TempDir(), new(logBuffer)
	t.Cleanup(func() {
		c.close()
		if t.Failed() {
			t.Logf("broker logs:\n%s", logs)
		}
	})
	var peers []string
	for id := int32(1); int(id) <= o.nodes; id++ {
		n := &Node{c: c, id: id}
		c.nodes = append(c.nodes, n)
		n.clientPort, n.httpPort, n.peerPort = n.newPort(&n.links), n.newPort(nil), n.newPort(&n.links)
		peers = append(peers, fmt.Sprintf("%d@%s", id, n.peerPort.addr))
	}
	for _, n := range c.nodes {
		n.config = broker.Config{
			DataDir: filepath.Join(dir, fmt.Sprint("node", n.id)), NodeID: n.id, Listen: n.Addr(), HTTP: n.HTTPAddr(),
			Settings: maps.Clone(o.settings), Env: broker.Env{Listen: n.listen, Dial: n.dial},
			Logger: zerolog.New(logs).Level(zerolog.InfoLevel).With().Timestamp().Int32("node", n.id).Logger(),
		}
		if o.nodes > 1 {
			n.config.Peers = strings.Join(peers, ",")
		}
	}
	c.Start()
	return c
}

// Addr returns the first node's address, as host:port.
func (c *Cluster) Addr() string { return c.nodes[0].Addr() }

// Addrs returns every node's address.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addrs[i] = n.Addr()
	}
	return addrs
}

// Node returns the node with the given ID, counting from 1.
func (c *Cluster) Node(id int32) *Node { return c.nodes[id-1] }

// Start starts every node that is stopped, and waits until all are ready. Use
// it, and not Node.Start, when a majority is down.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, n := range c.nodes {
		n.launch()
	}
	for _, n := range c.nodes {
		n.waitReady()
	}
}

func (c *Cluster) close() {
	var stops sync.WaitGroup
	for _, n := range c.nodes {
		stops.Go(n.Kill)
	}
	stops.Wait()
	for _, n := range c.nodes {
		for _, p := range n.ports {
			p.release()
		}
	}
}

// Node is one broker. It keeps its addresses and its data across restarts.
type Node struct {
	c      *Cluster
	id     int32
	config broker.Config
	broker *broker.Broker // nil while stopped

	clientPort, httpPort, peerPort *port
	ports                          []*port
	links                          links
}

// Addr returns the host:port for Kafka clients.
func (n *Node) Addr() string { return n.clientPort.addr }

// HTTPAddr returns the host:port of the HTTP listener.
func (n *Node) HTTPAddr() string { return n.httpPort.addr }

// DataDir returns the node's data directory.
func (n *Node) DataDir() string { return n.config.DataDir }

// Start starts a stopped node and waits until it has caught up.
func (n *Node) Start() {
	n.c.t.Helper()
	n.launch()
	n.waitReady()
}

// Stop stops the node cleanly, as SIGTERM would.
func (n *Node) Stop() {
	n.c.t.Helper()
	if b := n.take(); b != nil {
		if err := b.Close(); err != nil {
			n.c.t.Errorf("brokertest: stop node %d: %v", n.id, err)
		}
	}
}

// Kill stops the node at once, as kill -9 would.
func (n *Node) Kill() {
	if b := n.take(); b != nil {
		b.Abort()
	}
}

// Restart is Stop and then Start.
func (n *Node) Restart() {
	n.c.t.Helper()
	n.Stop()
	n.Start()
}

// CutOff parts the node from clients and from the other nodes. It keeps running.
func (n *Node) CutOff() { n.cut(true) }

// Reconnect ends CutOff.
func (n *Node) Reconnect() { n.cut(false) }

func (n *Node) cut(down bool) {
	n.links.cut(down)
	for _, p := range n.ports {
		if err := p.update(); err != nil {
			n.c.t.Errorf("brokertest: reconnect node %d: %v", n.id, err)
		}
	}
}

func (n *Node) take() *broker.Broker {
	b := n.broker
	if n.broker = nil; b != nil {
		select {
		case err := <-b.Failed():
			n.c.t.Errorf("brokertest: node %d failed: %v", n.id, err)
		default:
		}
	}
	return b
}

func (n *Node) launch() {
	n.c.t.Helper()
	if n.broker != nil {
		return
	}
	var err error
	if n.broker, err = broker.Start(n.config); err != nil {
		n.c.t.Fatalf("brokertest: start node %d: %v", n.id, err)
	}
}

func (n *Node) waitReady() {
	n.c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
	defer cancel()
	if err := n.broker.WaitReady(ctx); err != nil {
		n.c.t.Fatalf("brokertest: node %d is not ready: %v", n.id, err)
	}
}

// logBuffer keeps the newest log lines.
type logBuffer struct {
	mu    sync.Mutex
	lines []string
}

const maxLogLines = 500

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines[max(0, len(b.lines)-maxLogLines):], string(line))
	return len(line), nil
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Join(b.lines, "")
}
