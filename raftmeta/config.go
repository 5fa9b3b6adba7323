package raftmeta

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/balancer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// Peer is one of the cluster's first voters.
type Peer = config.Voter

// Config is what a Node needs from its broker.
type Config struct {
	NodeID      int32
	DirectoryID [16]byte
	// ClusterID is the one recorded in the data directory, or empty. If it is empty, SetClusterID is called to record it before
	// Register returns.
	ClusterID    string
	SetClusterID func(string) error
	// RaiseFormatLevel, if set, is called before metadata of that level is stored.
	RaiseFormatLevel func(format.Level) error
	// PreviousBrokerEpoch is the epoch in which the broker last stopped cleanly, or -1. It tells the controller that the
	// broker's logs have lost nothing (KIP-966).
	PreviousBrokerEpoch int64

	// Peers lists the first voters. A node that is not listed joins through them.
	Peers []Peer
	// PeerListen is the address to bind. It defaults to the node's entry in Peers. With neither, the node is alone and opens
	// no port.
	PeerListen string
	// PeerHost is the host under which the others reach a node that is not in Peers. It defaults to the one in PeerListen.
	PeerHost string
	// Secret is what each node must prove that it knows before another listens to it.
	Secret string
	// OtherSecrets are accepted too from the nodes that dial this one.
	OtherSecrets []string

	Endpoints []image.Endpoint
	Rack      string
	Settings  *config.Broker       // These are the static ones.
	Features  []image.FeatureRange // Nil means those of this build.

	// ActedOn is the feed of the images that the broker has acted on. Nil stands for the node's own.
	ActedOn *image.Feed
	// Usage, if set, reports on some of the broker's replicas, or on all if none is named. It returns nil while it cannot.
	Usage func([]image.PartitionRef) *balancer.Usage

	// Dir holds Raft's files, unless Stores is set. The node never closes Stores.
	Dir    string
	Stores raftstore.Stores
	// WithReserve, if set, runs each write to the stores, and runs it again if it could make room on a full disk.
	WithReserve func(write func() error) error

	Listen func(addr string) (net.Listener, error)
	Dial   func(ctx context.Context, addr string) (net.Conn, error)

	// Clock is compared with the other brokers' clocks, and is told the result. Nil means the system's.
	Clock *clock.Clock

	Log zerolog.Logger
	// Fatal is called once, when the node has stopped working for good. It must not wait for Close, which is still to be called.
	Fatal func(error)
}

// complete checks the addresses, and fills in the defaults.
func (c *Config) complete() error {
	seeds := rpc.Seeds(c.Peers)
	if err := seeds.Validate(); err != nil {
		return err
	}
	c.PeerListen = cmp.Or(c.PeerListen, seeds.Addr(c.NodeID))
	if c.PeerListen == "" && len(seeds) > 0 {
		return fmt.Errorf("node %d is not listed in --peers, so it needs --peer-listen", c.NodeID)
	}

	if c.Features == nil {
		c.Features = image.SupportedFeatures()
	}
	if c.Clock == nil {
		c.Clock = clock.New(nil)
	}
	return nil
}
