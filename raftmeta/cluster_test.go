package raftmeta

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// patience bounds every wait, in virtual time.
const patience = 30 * time.Second

// cluster is nodes on a fake network, inside a synctest bubble.
type cluster struct {
	*testing.T
	net   *simnet.Network
	peers []Peer
	nodes map[int32]*testNode // the running ones
	all   []*testNode
}

// disk is what outlives a process.
type disk struct {
	id        [16]byte
	clusterID string
	stores    *raftstore.MemStores
}

func newDisk() *disk { return &disk{id: randomID(), stores: raftstore.NewMemStores()} }

type testNode struct {
	*Node
	disk   *disk
	host   *simnet.Host
	joined chan struct{} // closed once Register and Unfence have returned
	err    error         // theirs
	fatal  chan error
	logs   lockedBuffer
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func hostName(id int32) string { return fmt.Sprintf("n%d", id) }

func seeds(count int32) (peers []Peer) {
	for id := int32(1); id <= count; id++ {
		peers = append(peers, Peer{ID: id, Addr: hostName(id) + ":9093"})
	}
	return peers
}

// simulate runs a test with nothing started yet.
func simulate(t *testing.T, voters int32, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, net: simnet.New(), peers: seeds(voters), nodes: map[int32]*testNode{}}
		defer c.close()
		test(c)
	})
}

// threeNodes runs a test on a cluster that is up.
func threeNodes(t *testing.T, test func(*cluster)) {
	simulate(t, 3, func(c *cluster) {
		c.startAll(1, 2, 3)
		test(c)
	})
}

func (c *cluster) close() {
	for _, n := range c.all {
		n.host.Kill()
		if err := n.Close(); err != nil {
			c.Errorf("close node %d: %v", n.self.NodeID, err)
		}
		<-n.joined
		if len(n.fatal) > 0 {
			c.Errorf("node %d failed: %v", n.self.NodeID, <-n.fatal)
		}
	}
	for _, n := range c.all {
		if c.Failed() {
			c.Logf("log of node %d on %s:\n%s", n.self.NodeID, n.host.Name(), &n.logs)
		}
	}
}

func (c *cluster) config(id int32, d *disk, host *simnet.Host) Config {
	return Config{
		NodeID: id, DirectoryID: d.id, ClusterID: d.clusterID, PreviousBrokerEpoch: -1,
		SetClusterID: func(id string) error { d.clusterID = id; return nil },
		Peers:        c.peers, Secret: "secret", Settings: config.Defaults(), Stores: d.stores,
		Listen: host.Listen, Dial: host.Dial,
	}
}

// launch starts a process, which registers and unfences itself as a broker would.
func (c *cluster) launch(id int32, d *disk, host string, edits ...func(*Config)) *testNode {
	c.Helper()
	n := &testNode{disk: d, host: c.net.Host(host), joined: make(chan struct{}), fatal: make(chan error, 1)}
	cfg := c.config(id, d, n.host)
	cfg.Log = zerolog.New(&n.logs).With().Timestamp().Logger()
	cfg.Fatal = func(err error) { n.fatal <- err }
	for _, edit := range edits {
		edit(&cfg)
	}
	var err error
	n.Node, err = Open(cfg)
	if err != nil {
		c.Fatal(err)
	}
	c.all = append(c.all, n)
	go func() {
		defer close(n.joined)
		_, n.err = n.Register(context.Background())
		if n.err == nil {
			n.err = n.Unfence(context.Background())
		}
	}()
	return n
}

func (c *cluster) start(id int32, d *disk, edits ...func(*Config)) *testNode {
	c.Helper()
	c.nodes[id] = c.launch(id, d, hostName(id), edits...)
	return c.nodes[id]
}

func (c *cluster) startAll(ids ...int32) {
	c.Helper()
	for _, id := range ids {
		c.start(id, newDisk())
	}
	c.settle()
}

func listenOn(addr string) func(*Config) { return func(cfg *Config) { cfg.PeerListen = addr } }

// end stops a process in the given way, and returns its disk as of that instant.
func (c *cluster) end(id int32, how func(*simnet.Host)) *disk {
	n := c.nodes[id]
	delete(c.nodes, id)
	synctest.Wait()
	how(n.host)
	stores := n.disk.stores.Clone()
	n.cancel(ErrClosed)
	<-n.joined
	return &disk{id: n.disk.id, clusterID: n.disk.clusterID, stores: stores}
}

func (c *cluster) kill(id int32) *disk { return c.end(id, (*simnet.Host).Kill) }

// until waits for a condition, and returns how much virtual time that took.
func (c *cluster) until(what string, ok func() bool) time.Duration {
	c.Helper()
	began := time.Now()
	for synctest.Wait(); !ok(); synctest.Wait() {
		if time.Since(began) > patience {
			c.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return time.Since(began)
}

func (c *cluster) within(limit time.Duration, what string, ok func() bool) {
	c.Helper()
	if took := c.until(what, ok); took > limit {
		c.Fatalf("it took %v until %s, want at most %v", took, what, limit)
	}
}

func (n *testNode) done() bool {
	select {
	case <-n.joined:
		return true
	default:
		return false
	}
}

func (n *testNode) image() *image.Image { return n.Images().Current() }

func (n *testNode) snapshot() string {
	var buf strings.Builder
	if err := n.image().WriteSnapshot(&buf); err != nil {
		panic(err)
	}
	return buf.String()
}

// settle waits until every running node is serving, the voters and the others watch each other, and all hold the same metadata.
func (c *cluster) settle() {
	c.Helper()
	c.until("the running nodes agree", func() bool {
		for id, n := range c.nodes {
			if n.done() && n.err != nil {
				c.Fatalf("node %d: %v", id, n.err)
			}
			if !n.done() || !n.image().Broker(id).Active() || !n.LeaseValid() || c.nodes[n.ControllerID()] == nil {
				return false
			}
			for _, other := range c.nodes {
				linked := n.links.Up(other.self) || !n.quorum.IsVoter(n.self) && !n.quorum.IsVoter(other.self)
				if other != n && (other.image().Index() != n.image().Index() || !linked) {
					return false
				}
			}
		}
		return true
	})
	snapshots := map[string]bool{}
	for _, n := range c.nodes {
		snapshots[n.snapshot()] = true
		if len(snapshots) > 1 {
			c.Fatalf("the nodes differ at index %d", n.image().Index())
		}
	}
}

// roles returns the controller and then the other running nodes, by ID.
func (c *cluster) roles() (controller int32, others []int32) {
	c.settle()
	others = slices.Sorted(maps.Keys(c.nodes))
	controller = c.nodes[others[0]].ControllerID()
	return controller, slices.DeleteFunc(others, func(id int32) bool { return id == controller })
}

// failure waits for a process to give up, whether at registration or later.
func (c *cluster) failure(n *testNode) error {
	c.Helper()
	c.until("the node gives up", func() bool { return len(n.fatal) > 0 || n.done() && n.err != nil })
	if len(n.fatal) > 0 {
		return <-n.fatal
	}
	return n.err
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	c.Cleanup(cancel)
	return ctx
}

func createTopic(ctx context.Context, n *Node, name string, replicas int16) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.TimeoutMillis = 7, 30_000
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, 3, replicas
	req.Topics = append(req.Topics, topic)
	resp, index, err := n.Admin(ctx, req)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode); err != nil {
		return err
	}
	return n.forwarder.AwaitIndex(ctx, n.Images(), index)
}

// create makes a topic with the default replication factor, through one node.
func (c *cluster) create(through int32, name string) *image.Topic {
	c.Helper()
	if err := createTopic(c.ctx(), c.nodes[through].Node, name, -1); err != nil {
		c.Fatalf("create %s through node %d: %v", name, through, err)
	}
	topic := c.nodes[through].image().Topic(name)
	if topic == nil {
		c.Fatalf("node %d does not show %s at the index that Admin returned", through, name)
	}
	return topic
}

func (c *cluster) fenced(id int32) func() bool {
	return func() bool {
		for other, n := range c.nodes {
			if other != id && !n.image().Broker(id).Fenced {
				return false
			}
		}
		return true
	}
}

// awaitVoters waits until Raft's voters are exactly those running nodes.
func (c *cluster) awaitVoters(ids ...int32) {
	c.Helper()
	var want []rpc.Server
	for _, id := range ids {
		want = append(want, c.nodes[id].self)
	}
	c.until(fmt.Sprintf("the voters are %v", ids), func() bool {
		for _, n := range c.nodes {
			if !slices.Equal(n.quorum.Voters(), want) || !slices.Equal(n.image().Voters(), ids) {
				return false
			}
		}
		return true
	})
}
