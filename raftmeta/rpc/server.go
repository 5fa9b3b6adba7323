package rpc

import (
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Server names a member of the quorum by its node ID and the ID of its data directory, as in KIP-853. A node that has lost
// its disk is therefore another server, and nobody counts on the votes and entries that it has forgotten.
//
// A zero DirectoryID stands for whichever server has the node ID.
type Server peer.Target

// ServerOf returns the server that a process runs as.
func ServerOf(id peer.Identity) Server { return Server{NodeID: id.NodeID, DirectoryID: id.DirectoryID} }

// ServerOfBroker returns the server that a broker has registered from.
func ServerOfBroker(b *image.Broker) Server { return Server{NodeID: b.ID, DirectoryID: b.DirectoryID} }

// Name returns the form in which the server is stored in Raft's log.
func (s Server) Name() string { return fmt.Sprintf("%d/%x", s.NodeID, s.DirectoryID) }

// ParseServer is the inverse of Name.
func ParseServer[T ~string](name T) (s Server, ok bool) {
	node, directory, _ := strings.Cut(string(name), "/")
	id, err := strconv.ParseInt(node, 10, 32)
	if err != nil || len(directory) != hex.EncodedLen(len(s.DirectoryID)) {
		return s, false
	}
	s.NodeID = int32(id)
	_, err = hex.Decode(s.DirectoryID[:], []byte(directory))
	return s, err == nil
}

// Seeds are the nodes in --peers. They are the first voters of a new cluster, and a node finds the others through them.
type Seeds []config.Voter

// Addr returns the node's address, or "" if it is not a seed.
func (s Seeds) Addr(nodeID int32) string {
	for _, seed := range s {
		if seed.ID == nodeID {
			return seed.Addr
		}
	}
	return ""
}

// Contains reports whether the node is a seed.
func (s Seeds) Contains(nodeID int32) bool { return s.Addr(nodeID) != "" }

// IDs returns the seeds' node IDs, sorted.
func (s Seeds) IDs() []int32 {
	ids := make([]int32, len(s))
	for i, seed := range s {
		ids[i] = seed.ID
	}
	slices.Sort(ids)
	return ids
}

// Validate fails unless each seed has an ID of its own, and an address of its own that other nodes can dial.
func (s Seeds) Validate() error {
	for i, seed := range s {
		host, port, err := net.SplitHostPort(seed.Addr)
		if err != nil {
			return fmt.Errorf("peer %d: %w", seed.ID, err)
		}
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return fmt.Errorf("peer %d: %q is not a port", seed.ID, port)
		}
		if host == "" || net.ParseIP(host).IsUnspecified() {
			return fmt.Errorf("peer %d: %q is not an address at which others can reach it", seed.ID, seed.Addr)
		}

		for _, earlier := range s[:i] {
			if earlier.ID == seed.ID {
				return fmt.Errorf("duplicate node ID %d among the peers", seed.ID)
			}
			if earlier.Addr == seed.Addr {
				return fmt.Errorf("peers %d and %d have the same address, %q", earlier.ID, seed.ID, seed.Addr)
			}
		}
	}
	return nil
}
