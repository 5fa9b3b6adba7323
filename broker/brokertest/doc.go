// Package brokertest runs real Klamm brokers inside a Go test, on free loopback
// ports and a temporary directory. They stop when the test ends.
//
//	c := brokertest.Start(t)
//	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
//
// [Start] is enough for most tests. To give nodes different settings, to start
// only some of them, or to expect a start to fail, make the cluster with [New]
// and use [Node.Config], [Cluster.StartNodes] and [Node.TryStart].
//
// A node keeps its addresses for the whole test, so clients find it again after
// a restart. Calls that start or stop a node must not overlap for that node.
package brokertest
