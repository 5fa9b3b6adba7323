package peer

import (
	"cmp"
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
	// Forwarded carries the Kafka protocol for a user of the console, with that user's rights. See user.go.
	Forwarded
)

// Identity is what a node says of itself.
type Identity struct {
	ClusterID   string // It is empty until the node has joined a cluster.
	NodeID      int32
	DirectoryID [16]byte // It changes when the node's disk is replaced.
	Incarnation [16]byte // It changes at every start.
	Addr        string   // It is where the node's peer port is reached.

	// Term and LastIndex are Raft's, at the time of the handshake. A release that does not say is taken to have the
	// highest there are.
	Term, LastIndex uint64
	// CommittedIndex and CommittedTerm are those of the last entry that the node knows to be committed, or 0.
	CommittedIndex, CommittedTerm uint64
	// Seen is how far this node knows the other side of the handshake to have got.
	Seen Progress
}

// Progress is how far a node is known to have got. The node can never again have a lower term, or a shorter log.
type Progress struct {
	DirectoryID, Incarnation [16]byte // They are those of the process that reported it last.
	Term, Index              uint64
}

// OldCopyError refuses a node that has less than its peer knows it to have had.
type OldCopyError struct {
	NodeID, Witness int32
	Term, LastIndex uint64
	Seen            Progress
}

func (e *OldCopyError) Error() string {
	return fmt.Sprintf("%v: node %d is at term %d and index %d of the metadata log, but node %d has seen it at term %d and index %d",
		ErrOldCopy, e.NodeID, e.Term, e.LastIndex, e.Witness, e.Seen.Term, e.Seen.Index)
}

// Unwrap makes the error an ErrOldCopy.
func (*OldCopyError) Unwrap() error { return ErrOldCopy }

// checkProgress refuses a node that has less than the witness has seen an earlier process of it to have. A process is not held
// to its own reports, which may be newer than what it said in this handshake.
func checkProgress(id, witness Identity) error {
	seen := witness.Seen
	earlierRun := seen.DirectoryID == id.DirectoryID && seen.Incarnation != id.Incarnation
	if earlierRun && (id.Term < seen.Term || id.LastIndex < seen.Index) {
		return &OldCopyError{NodeID: id.NodeID, Witness: witness.NodeID, Term: id.Term, LastIndex: id.LastIndex, Seen: seen}
	}
	return nil
}

// Target is the node that a dialer means to reach.
type Target struct {
	NodeID      int32
	DirectoryID [16]byte // Zero accepts any.
}

// These are the reasons for which a handshake is refused. Both sides get the same one.
var (
	ErrSecret    = errors.New("wrong cluster.secret")
	ErrCluster   = errors.New("wrong cluster ID")
	ErrServer    = errors.New("wrong server")
	ErrDuplicate = errors.New("duplicate node ID")
	ErrOldCopy   = errors.New("the data directory is an old copy")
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
	carriesKafka := h.channel == Kafka || h.channel == Forwarded
	switch {
	case h.channel < Raft || h.channel > Forwarded:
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
	// An empty node learns its cluster from the leader that connects for Raft, so only the dialer needs one for that channel.
	case dialer.ClusterID == "" && (h.channel == Raft || carriesKafka):
		return fmt.Errorf("%w: node %d has not joined a cluster yet", ErrServer, dialer.NodeID)
	case listener.ClusterID == "" && carriesKafka:
		return fmt.Errorf("%w: node %d has not joined a cluster yet", ErrServer, listener.NodeID)
	}
	return cmp.Or(checkProgress(dialer, listener), checkProgress(listener, dialer))
}
