package brokertest

import (
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker"
)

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

// An Option changes what Start and New set up.
type Option func(*options)

type options struct {
	voters     int
	extraNodes int
	registry   bool
	settings   map[string]string
}

// Nodes runs a cluster of n voters, with the IDs 1 to n.
func Nodes(n int) Option { return func(o *options) { o.voters = n } }

// ExtraNodes adds n nodes that are not among the first voters, and join the
// cluster through them. Their IDs follow the voters'.
func ExtraNodes(n int) Option { return func(o *options) { o.extraNodes = n } }

// Registry gives every node a port for the schema registry. See RegistryURL.
func Registry() Option { return func(o *options) { o.registry = true } }

// Set gives every node a setting, under Kafka's name for it.
func Set(name, value string) Option { return func(o *options) { o.settings[name] = value } }

// Cluster is one broker or several.
type Cluster struct {
	t     TB
	nodes []*Node // The brokers' goroutines read it, so it does not change after New.
}

// Start runs one broker, or as many as Nodes says, and returns once they are
// ready. If the test fails, their logs are added to its output.
func Start(t TB, opts ...Option) *Cluster {
	t.Helper()
	c := New(t, opts...)
	c.Start()
	return c
}

// New sets up a cluster as Start does, but leaves its nodes stopped. They have
// their addresses already.
func New(t TB, opts ...Option) *Cluster {
	t.Helper()
	o := options{voters: 1, settings: make(map[string]string)}
	o.settings["cluster.secret"] = rand.Text() // A cluster with logins or ACLs needs one.
	for _, opt := range opts {
		opt(&o)
	}
	if o.voters < 1 {
		t.Fatalf("brokertest: a cluster needs at least one node, not %d", o.voters)
	}
	if o.extraNodes < 0 {
		t.Fatalf("brokertest: a cluster cannot have %d extra nodes", o.extraNodes)
	}

	// Cleanups run last to first, so the brokers stop before their directory is removed.
	c, dir, logs := &Cluster{t: t}, t.TempDir(), new(logBuffer)
	t.Cleanup(func() {
		c.close()
		if t.Failed() {
			t.Logf("broker logs:\n%s", logs)
		}
	})

	for id := int32(1); int(id) <= o.voters+o.extraNodes; id++ {
		n := &Node{cluster: c, id: id}
		c.nodes = append(c.nodes, n)
		n.reservePorts()
		n.config = broker.Config{
			DataDir:  filepath.Join(dir, fmt.Sprint("node", id)),
			NodeID:   id,
			Listen:   n.Addr(),
			HTTP:     n.HTTPAddr(),
			Settings: maps.Clone(o.settings),
			Logger:   zerolog.New(logs).Level(zerolog.InfoLevel).With().Timestamp().Int32("node", id).Logger(),
			Env:      broker.Env{Listen: n.listen, Dial: n.dial},
		}
		if o.registry {
			n.config.Registry = n.reservePort(&n.conns).addr
		}
	}
	if len(c.nodes) > 1 {
		c.setPeers(o.voters)
	}
	return c
}

// setPeers tells every node where the first voters are.
func (c *Cluster) setPeers(voters int) {
	var peers []string
	for _, n := range c.nodes[:voters] {
		peers = append(peers, fmt.Sprintf("%d@%s", n.id, n.peerPort.addr))
	}
	for _, n := range c.nodes {
		n.config.Peers = strings.Join(peers, ",")
	}

	// The other nodes do not find their own peer address in that list.
	for _, n := range c.nodes[voters:] {
		n.config.PeerListen = n.peerPort.addr
	}
}

// Addr returns the first node's address, as host:port.
func (c *Cluster) Addr() string { return c.nodes[0].Addr() }

// RegistryURL returns the URL of the first node's schema registry.
func (c *Cluster) RegistryURL() string { return c.nodes[0].RegistryURL() }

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
	c.startTogether(c.nodes)
}

// StartNodes is Start for the nodes with the given IDs only.
func (c *Cluster) StartNodes(ids ...int32) {
	c.t.Helper()
	nodes := make([]*Node, len(ids))
	for i, id := range ids {
		nodes[i] = c.Node(id)
	}
	c.startTogether(nodes)
}

// startTogether starts all the nodes before it waits for any, since none is ready until a majority of the voters runs.
func (c *Cluster) startTogether(nodes []*Node) {
	c.t.Helper()
	for _, n := range nodes {
		if err := n.startBroker(); err != nil {
			c.t.Fatalf("%v", err)
		}
	}
	for _, n := range nodes {
		if err := n.waitReady(); err != nil {
			c.t.Fatalf("%v", err)
		}
	}
}

// Stop stops every node cleanly, and all at once.
func (c *Cluster) Stop() { c.eachConcurrently((*Node).Stop) }

func (c *Cluster) eachConcurrently(do func(*Node)) {
	var calls sync.WaitGroup
	for _, n := range c.nodes {
		calls.Go(func() { do(n) })
	}
	calls.Wait()
}

func (c *Cluster) close() {
	c.eachConcurrently((*Node).Kill)
	for _, n := range c.nodes {
		for _, p := range n.ports {
			p.release()
		}
	}
}

const maxLogLines = 500

// logBuffer keeps the newest log lines of all the nodes. The logger writes one line in each call.
type logBuffer struct {
	mu    sync.Mutex
	lines []string
}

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
