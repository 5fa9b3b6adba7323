package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/magiconair/properties"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/process"
)

// Options describes a Kafka cluster whose nodes are each broker and controller. The zero value is one node.
type Options struct {
	Nodes    int
	Release  string            // If it is empty, Version is used.
	Settings map[string]string // They override Kafka's defaults. Internal topics already fit the cluster's size.
	JVMFlags []string          // If it is nil, QuickFlags are used.
	Dir      string            // The cluster's directory is made in it, or else in the temporary directory.
	Network  process.Network
}

// New installs Kafka, formats a cluster and starts nothing. The caller closes it.
// After SIGTERM a node exits with status 143, as any JVM does.
func New(ctx context.Context, o Options) (*process.Cluster, error) {
	dist, err := InstallRelease(ctx, cmp.Or(o.Release, Version))
	if err != nil {
		return nil, err
	}
	if o.JVMFlags == nil {
		o.JVMFlags = QuickFlags()
	}
	c, err := o.Network.Allocate(o.Dir, max(o.Nodes, 1))
	if err != nil {
		return nil, err
	}

	// Kafka wants 16 bytes in base64. The last character holds only two bits of them, so it cannot be just any.
	clusterID := rand.Text()[:21] + "A"
	for _, n := range c.Nodes {
		file := filepath.Join(c.Dir, fmt.Sprintf("server-%d.properties", n.ID))
		err = WriteProperties(file, settings(c, n, o.Settings))
		if err == nil {
			_, err = dist.Tool(ctx, "kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", file)
		}
		if err != nil {
			_ = c.Close()
			return nil, err
		}
		n.HTTPAddr = ""
		n.Command = dist.Command(o.JVMFlags, "kafka.Kafka", file)
		n.Probe = func(ctx context.Context) error { return checkUnfenced(ctx, n) }
	}
	return c, nil
}

// Start runs a Kafka cluster for the length of a test.
func Start(t testing.TB, o Options) *process.Cluster {
	t.Helper()
	c, err := New(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	c.StartFor(t)
	return c
}

// settings are one node's server.properties. Kafka's defaults for the internal topics need three brokers, so they are fitted to the size.
func settings(c *process.Cluster, n *process.Node, overrides map[string]string) map[string]string {
	replicas, minISR := fmt.Sprint(min(len(c.Nodes), 3)), "1"
	if len(c.Nodes) >= 3 {
		minISR = "2"
	}
	s := map[string]string{
		"process.roles":                            "broker,controller",
		"node.id":                                  fmt.Sprint(n.ID),
		"controller.quorum.voters":                 c.Voters(),
		"controller.listener.names":                "CONTROLLER",
		"listeners":                                n.ClientListeners() + ",CONTROLLER://" + n.PeerAddr,
		"advertised.listeners":                     n.ClientListeners(),
		"log.dirs":                                 n.DataDir,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"transaction.state.log.min.isr":            minISR,
		"share.coordinator.state.topic.replication.factor": replicas,
		"share.coordinator.state.topic.min.isr":            minISR,
	}
	maps.Copy(s, overrides)
	return s
}

// WriteProperties writes a Java properties file.
func WriteProperties(path string, settings map[string]string) error {
	p := properties.NewProperties()
	p.DisableExpansion = true
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		p.MustSet(key, settings[key])
	}

	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if _, err := p.Write(f, properties.ISO_8859_1); err != nil {
		_ = f.Close()
		return err
	}
	return f.Close()
}

// checkUnfenced succeeds once the node is unfenced, which is when Metadata names it.
func checkUnfenced(ctx context.Context, n *process.Node) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.Addr), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()

	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == n.ID }) {
		return fmt.Errorf("broker %d is still fenced", n.ID)
	}
	return nil
}
