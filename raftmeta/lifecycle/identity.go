package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// These are the values of raftstore.KeyRejoining. With either, the node must never found a cluster.
const (
	rejoinFinished = 1
	rejoinUnderWay = 2 // The partitions' logs may still be those of the old copy.
)

// IdentityConfig is what the data directory and the settings say of a node.
type IdentityConfig struct {
	Self   rpc.Server
	Seeds  rpc.Seeds
	Stores *raftstore.Guarded
	Dir    string // It is named in errors.

	RecordedClusterID   string // It is the ID in the data directory's klamm.meta, or "".
	ConfiguredClusterID string // It is the cluster.id setting, or "".

	Fail func(error) // It stops the node.
}

// Identity is what a node's stores say of the node itself: its cluster, and what recoveries and rejoins have left to heed.
type Identity struct {
	ctx context.Context // It ends when the node stops.
	cfg IdentityConfig

	clusterID atomic.Pointer[string] // It is nil until the ID is durable.
	joining   chan struct{}          // It is held while the ID is being stored.

	lost      []string    // These are the names of the servers that a recovery gave up.
	rejoining bool        // The data directory was an old copy, and has been given a new ID.
	restored  atomic.Bool // The replicas in that copy have yet to catch up.

	adoption [16]byte // It is the digest of the metadata that the node took from Kafka, or zeros.
}

// LoadIdentity reads the node's identity, and fails if the node must not start on these stores.
func LoadIdentity(ctx context.Context, cfg IdentityConfig) (*Identity, error) {
	var failure error
	lookup := func(key string) []byte {
		value, err := raftstore.Lookup(cfg.Stores, key)
		failure = cmp.Or(failure, err)
		return value
	}
	stored, refusal := lookup(raftstore.KeyIdentity), lookup(raftstore.KeyRefusal)
	lost, rejoining := lookup(raftstore.KeyLost), lookup(raftstore.KeyRejoining)
	adoption := lookup(raftstore.KeyAdoption)
	if failure != nil {
		return nil, fmt.Errorf("read the metadata store: %w", failure)
	}

	id := &Identity{ctx: ctx, cfg: cfg, joining: make(chan struct{}, 1), lost: strings.Fields(string(lost)), rejoining: len(rejoining) > 0}
	copy(id.adoption[:], adoption)
	id.restored.Store(slices.Equal(rejoining, []byte{rejoinUnderWay}))
	if err := id.loadClusterID(stored); err != nil {
		return nil, err
	}
	if id.rejoining && cfg.Stores.LastStored() == 0 && len(cfg.Seeds) == 0 {
		return nil, errors.New("this node is to rejoin a cluster, so it needs --peers")
	}
	if refusal != nil {
		return nil, withRejoinAdvice(errors.New(string(refusal)))
	}
	return id, nil
}

// loadClusterID checks that Raft's store and the rest of the data directory belong together. A node with its old name and a
// new store would vote as if it had promised nothing.
func (id *Identity) loadClusterID(stored []byte) error {
	cfg := &id.cfg
	name, clusterID := decodeIdentity(stored)
	otherThanRecorded := cfg.RecordedClusterID != "" && cfg.RecordedClusterID != clusterID
	switch {
	case name == "" && cfg.RecordedClusterID != "":
		return fmt.Errorf("the metadata in %s is missing, but the data directory has been in use; "+
			"restore it, or empty the whole data directory to rejoin a cluster", cfg.Dir)
	case name == "":
		return nil
	case name != cfg.Self.Name() || otherThanRecorded:
		return fmt.Errorf("the metadata in %s comes from another data directory", cfg.Dir)
	case cfg.ConfiguredClusterID != "" && cfg.ConfiguredClusterID != clusterID:
		return fmt.Errorf("%w: cluster.id is %q, but the data directory belongs to cluster %q",
			peer.ErrCluster, cfg.ConfiguredClusterID, clusterID)
	}
	id.clusterID.Store(&clusterID)
	return nil
}

// encodeIdentity returns the value of raftstore.KeyIdentity.
func encodeIdentity(self rpc.Server, clusterID string) []byte {
	return []byte(self.Name() + " " + clusterID)
}

func decodeIdentity(stored []byte) (serverName, clusterID string) {
	serverName, clusterID, _ = strings.Cut(string(stored), " ")
	return serverName, clusterID
}

// ClusterID returns the cluster's ID, or "" if the node has yet to join one.
func (id *Identity) ClusterID() string {
	if clusterID := id.clusterID.Load(); clusterID != nil {
		return *clusterID
	}
	return ""
}

// ExpectedClusterID is ClusterID, or the cluster.id setting until the node has joined. Handshakes are checked against it.
func (id *Identity) ExpectedClusterID() string {
	return cmp.Or(id.ClusterID(), id.cfg.ConfiguredClusterID)
}

// JoinCluster binds the node to a cluster for good, and fails if it belongs to another.
func (id *Identity) JoinCluster(clusterID string) error {
	select {
	case id.joining <- struct{}{}:
		defer func() { <-id.joining }()
	case <-id.ctx.Done():
		return context.Cause(id.ctx)
	}

	if id.ClusterID() == "" {
		if err := id.cfg.Stores.Set([]byte(raftstore.KeyIdentity), encodeIdentity(id.cfg.Self, clusterID)); err != nil {
			return err
		}
		id.clusterID.Store(&clusterID)
	}
	if id.ClusterID() != clusterID {
		return peer.ErrCluster
	}
	return nil
}

// StopForGood stops the node, and keeps it from starting on these files again. The cause is stored, because the peer that
// knew better may be down at the next start.
func (id *Identity) StopForGood(cause error) {
	if id.ctx.Err() != nil {
		return
	}
	// A write that fails has stopped the node by itself.
	if err := id.cfg.Stores.Set([]byte(raftstore.KeyRefusal), []byte(cause.Error())); err == nil {
		id.cfg.Fail(withRejoinAdvice(cause))
	}
}

func withRejoinAdvice(cause error) error {
	return fmt.Errorf("%w; run klamm cluster rejoin on its data directory, and start it again", cause)
}

// FinishRejoin records that the broker's replicas have caught up. Until then, each start counts as the first on a restored
// disk, so that the controller takes none of those replicas for complete.
func (id *Identity) FinishRejoin() {
	if id.restored.CompareAndSwap(true, false) {
		_ = id.cfg.Stores.Set([]byte(raftstore.KeyRejoining), []byte{rejoinFinished}) // A failure has stopped the node.
	}
}
