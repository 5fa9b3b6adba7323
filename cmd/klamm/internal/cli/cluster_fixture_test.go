package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// testCluster is three voters and a fourth node that can join them. Nodes 3 and 4 share a rack.
type testCluster struct {
	*brokertest.Cluster
	t *testing.T
	// checkFlags are added to each check of the cluster's health.
	checkFlags string
}

// newTestCluster starts no node.
func newTestCluster(t *testing.T, opts ...brokertest.Option) *testCluster {
	defaults := []brokertest.Option{
		brokertest.Nodes(3),
		brokertest.ExtraNodes(1),
		brokertest.Set("offsets.topic.num.partitions", "1"),
		brokertest.Set("transaction.state.log.num.partitions", "1"),
		brokertest.Set("group.initial.rebalance.delay.ms", "0"),
		brokertest.Set("broker.session.timeout.ms", "60000"), // A loaded machine must fence nobody.
	}
	c := &testCluster{Cluster: brokertest.New(t, append(defaults, opts...)...), t: t}
	for id := int32(1); id <= 4; id++ {
		c.Node(id).Config().Settings["broker.rack"] = fmt.Sprint("rack", min(id, 3))
	}
	return c
}

func (c *testCluster) shell(ids ...int32) shell {
	var addrs []string
	for _, id := range ids {
		addrs = append(addrs, c.Node(id).Addr())
	}
	return newShell(c.t, addrs...)
}

// awaitHealth asks each of the nodes, since one may hear the news later than another.
func (c *testCluster) awaitHealth(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		eventually(c.t, "the cluster is healthy", func() bool {
			r := c.shell(id).run(c.t.Context(), "cluster status --check "+c.checkFlags)
			return r.status == 0 && strings.Count(r.out, " up ") == len(ids) && strings.Count(r.out, " voter ") == 2
		})
	}
}
