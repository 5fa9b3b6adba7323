// Package peer owns the port on which brokers talk to each other. Each
// connection carries one channel: Raft, controller requests, liveness probes or
// the Kafka protocol.
//
// Nothing but fixed-size challenges and proofs is read from a connection until
// the other side has shown that it knows the cluster's secret. The two sides
// then exchange identities, so that a connection only ever joins the nodes that
// it was meant to. Traffic is not encrypted.
//
// Listener.mu guards memory only and is never held with another lock.
//
// This package is not a supported API.
package peer

import (
	"errors"
	"fmt"
)

// Channel says what a connection carries.
type Channel int8

const (
	// Raft carries the metadata log and elections.
	Raft Channel = iota + 1
	// Control carries requests to the controller.
	Control
	// Probe carries pings that show a node to be running.
	Probe
	// Kafka carries the Kafka protocol, for replication and transactions.
	Kafka
)

// Identity is what a node says of itself.
type Identity struct {
	ClusterID   string // empty until the node has joined a cluster
	NodeID      int32
	DirectoryID [16]byte // changes when the node's disk is replaced
	Incarnation [16]byte // changes at every start
	Addr        string   // where the node's peer port is reached
}

// Target is the node that a dialer means to reach.
type Target struct {
	NodeID      int32
	DirectoryID [16]byte // zero accepts any
}

// The reasons for which a handshake is refused. Both sides get the same one.
var (
	ErrSecret    = errors.New("wrong cluster.secret")
	ErrCluster   = errors.New("wrong cluster ID")
	ErrServer    = errors.New("wrong server")
	ErrDuplicate = errors.New("duplicate node ID")
	ErrProtocol  = errors.New("not Klamm's peer protocol")
)

// hello is the dialer's request.
type hello struct {
	from    Identity
	to      Target
	channel Channel
}

// check decides whether the listener may take the connection. Both sides run
// it on the same facts, so the verdict itself never crosses the network.
func (h hello) check(listener Identity) error {
	dialer := h.from
	switch {
	case h.channel < Raft || h.channel > Kafka:
		return fmt.Errorf("%w: unknown channel %d", ErrProtocol, h.channel)
	case dialer.ClusterID != "" && listener.ClusterID != "" && dialer.ClusterID != listener.ClusterID:
		return fmt.Errorf("%w: node %d belongs to cluster %q, but node %d to cluster %q",
			ErrCluster, dialer.NodeID, dialer.ClusterID, listener.NodeID, listener.ClusterID)
	case dialer.NodeID == listener.NodeID && dialer.Incarnation != listener.Incarnation:
		return fmt.Errorf("%w: the processes at %q and %q are both node %d",
			ErrDuplicate, dialer.Addr, listener.Addr, dialer.NodeID)
	case h.to.NodeID != listener.NodeID:
		return fmt.Errorf("%w: node %d dialed node %d, but reached node %d",
			ErrServer, dialer.NodeID, h.to.NodeID, listener.NodeID)
	case h.to.DirectoryID != [16]byte{} && h.to.DirectoryID != listener.DirectoryID:
		return fmt.Errorf("%w: node %d has another data directory than the one that node %d knows",
			ErrServer, listener.NodeID, dialer.NodeID)
	case dialer.ClusterID == "" && (h.channel == Raft || h.channel == Kafka):
		return fmt.Errorf("%w: node %d has not joined a cluster yet", ErrServer, dialer.NodeID)
	case listener.ClusterID == "" && h.channel == Kafka:
		return fmt.Errorf("%w: node %d has not joined a cluster yet", ErrServer, listener.NodeID)
	}
	return nil
}
