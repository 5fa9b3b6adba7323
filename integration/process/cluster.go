package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Cluster is a set of brokers, Klamm's or Kafka's, and the directory that holds their files.
type Cluster struct {
	Dir     string
	Nodes   []*Node // Nodes[i] has the ID i+1.
	network Network
	ports   []*Port
}

// Network says where nodes listen. The zero value is plain text on loopback.
type Network struct {
	Host            string   // Clients and peers connect to this IP address. The HTTP port is always on loopback.
	SecureProtocols []string // Each, such as SSL, gets a further listener of that name. The caller gives the settings that it needs.
}

// Allocate gives each of count nodes its addresses on loopback and its paths, in a new directory under parent
// ("" is the temporary directory). The caller fills in each node's Command and Probe.
func Allocate(parent string, count int) (*Cluster, error) { return Network{}.Allocate(parent, count) }

// Allocate is the function Allocate, for this network.
func (network Network) Allocate(parent string, count int) (*Cluster, error) {
	dir, err := os.MkdirTemp(parent, "cluster-")
	if err != nil {
		return nil, err
	}
	network.Host = cmp.Or(network.Host, loopback)
	c := &Cluster{Dir: dir, network: network}
	for range count {
		if _, err := c.AllocateNode(); err != nil {
			_ = c.Close()
			return nil, err
		}
	}
	return c, nil
}

// AllocateNode adds a node as Allocate does.
func (c *Cluster) AllocateNode() (*Node, error) {
	var errs []error
	reserveAddr := func(host string) string {
		port, err := reservePortOn(host)
		if err != nil {
			errs = append(errs, err)
			return ""
		}
		c.ports = append(c.ports, port)
		return port.Addr
	}

	id := len(c.Nodes) + 1
	n := &Node{
		ID:          int32(id),
		Addr:        reserveAddr(c.network.Host),
		HTTPAddr:    reserveAddr(loopback),
		PeerAddr:    reserveAddr(c.network.Host),
		SecureAddrs: map[string]string{},
		DataDir:     filepath.Join(c.Dir, fmt.Sprintf("data-%d", id)),
		LogPath:     filepath.Join(c.Dir, fmt.Sprintf("node-%d.out", id)),
	}
	for _, protocol := range c.network.SecureProtocols {
		n.SecureAddrs[protocol] = reserveAddr(c.network.Host)
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	c.Nodes = append(c.Nodes, n)
	return n, nil
}

// Start launches every node that is not running, and only then waits until all are ready, since that takes a majority.
func (c *Cluster) Start(ctx context.Context) error {
	for _, n := range c.Nodes {
		if n.Running() {
			continue
		}
		if err := n.Launch(); err != nil {
			return err
		}
	}

	for _, n := range c.Nodes {
		if err := n.WaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Node returns the node with that broker ID.
func (c *Cluster) Node(id int32) *Node { return c.Nodes[id-1] }

// Addrs lists the nodes' client addresses.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		addrs[i] = n.Addr
	}
	return addrs
}

// Bootstrap is Addrs as a value for bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs(), ",") }

// Voters lists the nodes as Klamm's --peers and Kafka's controller.quorum.voters do.
func (c *Cluster) Voters() string {
	voters := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		voters[i] = fmt.Sprintf("%d@%s", n.ID, n.PeerAddr)
	}
	return strings.Join(voters, ",")
}

// Logs is the end of every node's output.
func (c *Cluster) Logs() string {
	var b strings.Builder
	for _, n := range c.Nodes {
		fmt.Fprintf(&b, "--- node %d (%s)\n%s\n", n.ID, n.Addr, n.Log())
	}
	return b.String()
}

// Close kills every node and deletes the directory.
func (c *Cluster) Close() error {
	for _, n := range c.Nodes {
		if n.Child != nil {
			n.Kill()
		}
	}
	for _, p := range c.ports {
		p.Release()
	}
	return os.RemoveAll(c.Dir)
}

// StartFor starts the cluster for the length of a test, and prints its logs if the test fails.
func (c *Cluster) StartFor(t testing.TB) {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Logs())
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	if err := c.Start(ctx); err != nil {
		t.Fatal(err)
	}
}
