package raftmeta

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

// Peer is one of the cluster's first voters.
type Peer = config.Voter

// Config is what a Node needs from its broker.
type Config struct {
	NodeID      int32
	DirectoryID [16]byte
	// ClusterID is the one recorded in the data directory, or empty. If it is
	// empty, SetClusterID is called to record it before Register returns.
	ClusterID    string
	SetClusterID func(string) error
	// RaiseFormatLevel, if set, is called before metadata of that level is stored.
	RaiseFormatLevel func(format.Level) error
	// PreviousBrokerEpoch comes from the clean marker, and is -1 without one.
	PreviousBrokerEpoch int64

	// Peers lists the first voters. A node that is not listed joins through them.
	Peers []Peer
	// PeerListen is the address to bind. It defaults to the node's entry in
	// Peers. With neither, the node is alone and opens no port.
	PeerListen string
	Secret     string

	Endpoints []image.Endpoint
	Rack      string
	Settings  *config.Broker       // the static ones
	Features  []image.FeatureRange // nil means those of this build

	// ActedOn is the feed of the images that the broker has acted on. Nil stands for the node's own.
	ActedOn *image.Feed

	// Dir holds Raft's files, unless Stores is set. The node never closes Stores.
	Dir    string
	Stores raftstore.Stores
	// WithReserve, if set, runs each write to the stores, and again if it could make room on a full disk.
	WithReserve func(write func() error) error

	Listen func(addr string) (net.Listener, error)
	Dial   func(ctx context.Context, addr string) (net.Conn, error)

	// Clock is compared with the other brokers' clocks, and is told the result. Nil means the system's.
	Clock *clock.Clock

	Log zerolog.Logger
	// Fatal is called once, when the node has stopped working for good. It must
	// not wait for Close, which is still to be called.
	Fatal func(error)
}

// ParsePeers parses a list such as "1@kafka-1:9093,2@kafka-2:9093".
func ParsePeers(list string) ([]Peer, error) {
	if list == "" {
		return nil, nil
	}
	var peers []Peer
	for entry := range strings.SplitSeq(list, ",") {
		text, addr, found := strings.Cut(strings.TrimSpace(entry), "@")
		id, err := strconv.ParseUint(text, 10, 31)
		if !found || err != nil {
			return nil, fmt.Errorf("peer %q: want ID@HOST:PORT", entry)
		}
		peers = append(peers, Peer{ID: int32(id), Addr: addr})
	}
	return peers, checkPeers(peers)
}

func checkPeers(peers []Peer) error {
	for i, p := range peers {
		host, port, err := net.SplitHostPort(p.Addr)
		if err != nil {
			return fmt.Errorf("peer %d: %w", p.ID, err)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return fmt.Errorf("peer %d: %q is not a port", p.ID, port)
		}
		if host == "" || net.ParseIP(host).IsUnspecified() {
			return fmt.Errorf("peer %d: %q is not an address at which others can reach it", p.ID, p.Addr)
		}
		for _, earlier := range peers[:i] {
			if earlier.ID == p.ID {
				return fmt.Errorf("duplicate node ID %d among the peers", p.ID)
			}
			if earlier.Addr == p.Addr {
				return fmt.Errorf("peers %d and %d have the same address, %q", earlier.ID, p.ID, p.Addr)
			}
		}
	}
	return nil
}

// seedAddr returns the node's address in Peers, or "" if it is not listed.
func (c *Config) seedAddr(id int32) string {
	if i := slices.IndexFunc(c.Peers, func(p Peer) bool { return p.ID == id }); i >= 0 {
		return c.Peers[i].Addr
	}
	return ""
}

// seedIDs returns the IDs in Peers, sorted.
func (c *Config) seedIDs() []int32 {
	ids := make([]int32, len(c.Peers))
	for i, p := range c.Peers {
		ids[i] = p.ID
	}
	slices.Sort(ids)
	return ids
}
