package brokertest

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/broker"
)

// readyTimeout is far above the milliseconds that a start takes on an idle machine.
const readyTimeout = time.Minute

// Node is one broker. It keeps its addresses and its data across restarts.
type Node struct {
	cluster *Cluster
	id      int32
	config  broker.Config
	broker  *broker.Broker // It is nil while the node is stopped.

	clientPort, httpPort, peerPort *port
	ports                          []*port // These are the three above, and the registry's if there is one.
	conns                          connSet // These are the connections that CutOff closes.
}

// Addr returns the host:port for Kafka clients.
func (n *Node) Addr() string { return n.clientPort.addr }

// HTTPAddr returns the host:port of the HTTP listener.
func (n *Node) HTTPAddr() string { return n.httpPort.addr }

// RegistryURL returns the URL of the node's schema registry, which needs the option Registry.
func (n *Node) RegistryURL() string {
	if n.config.Registry == "" {
		n.cluster.t.Helper()
		n.cluster.t.Fatalf("brokertest: node %d has no schema registry; add the option brokertest.Registry()", n.id)
	}
	return "http://" + n.config.Registry
}

// DataDir returns the node's data directory.
func (n *Node) DataDir() string { return n.config.DataDir }

// Config returns the configuration for the node's next start, which a test may
// change while the node is stopped:
//
//	n.Config().Settings["broker.rack"] = "east"
//	n.Config().DataDir = restoredBackup
//
// Addr, HTTPAddr and CutOff know only the addresses that the node was given at
// first. If you replace those, ask Broker where the node listens.
func (n *Node) Config() *broker.Config { return &n.config }

// Broker returns the running broker, or nil while the node is stopped. Stop it
// through the node.
func (n *Node) Broker() *broker.Broker { return n.broker }

// Start starts a stopped node and waits until it has caught up.
func (n *Node) Start() {
	n.cluster.t.Helper()
	n.cluster.StartNodes(n.id)
}

// TryStart is Start for a test that expects it to fail, as with a bad setting
// or a damaged directory. It returns the error and lets the test go on.
func (n *Node) TryStart() error {
	if err := n.startBroker(); err != nil {
		return err
	}
	return n.waitReady()
}

// Stop stops the node cleanly, as SIGTERM would.
func (n *Node) Stop() {
	n.cluster.t.Helper()
	b := n.detachBroker()
	if b == nil {
		return
	}
	if err := b.Close(); err != nil {
		n.cluster.t.Errorf("brokertest: stop node %d: %v", n.id, err)
	}
}

// Kill stops the node at once, as kill -9 would.
func (n *Node) Kill() {
	if b := n.detachBroker(); b != nil {
		b.Abort()
	}
}

// Restart is Stop and then Start.
func (n *Node) Restart() {
	n.cluster.t.Helper()
	n.Stop()
	n.Start()
}

// CutOff parts the node from clients and from the other nodes. It keeps running.
func (n *Node) CutOff() { n.setCutOff(true) }

// Reconnect ends CutOff.
func (n *Node) Reconnect() { n.setCutOff(false) }

func (n *Node) setCutOff(cutOff bool) {
	n.conns.setCutOff(cutOff)
	for _, p := range n.ports {
		if err := p.updateSocket(); err != nil {
			n.cluster.t.Errorf("brokertest: reconnect node %d: %v", n.id, err)
		}
	}
}

// startBroker does nothing if the node is running.
func (n *Node) startBroker() error {
	if n.broker != nil {
		return nil
	}
	b, err := broker.Start(n.config)
	if err != nil {
		return fmt.Errorf("brokertest: start node %d: %w", n.id, err)
	}
	n.broker = b
	return nil
}

func (n *Node) waitReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
	defer cancel()
	if err := n.broker.WaitReady(ctx); err != nil {
		return fmt.Errorf("brokertest: node %d is not ready: %w", n.id, err)
	}
	return nil
}

// detachBroker marks the node as stopped, and returns the broker that the caller must stop, or nil. A broker that has already
// ended with an error of its own fails the test.
func (n *Node) detachBroker() *broker.Broker {
	b := n.broker
	if b == nil {
		return nil
	}
	n.broker = nil

	select {
	case err := <-b.Failed():
		n.cluster.t.Errorf("brokertest: node %d failed: %v", n.id, err)
	default:
	}
	return b
}
