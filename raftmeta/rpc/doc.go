// Package rpc connects the nodes of a cluster to each other, and carries requests to the controller.
//
// Peers knows where the other nodes are, and dials them. Port takes their connections and sorts them by channel. Forwarder
// finds the controller and repeats a request until it is decided. The handshake itself is in package protocol/peer.
//
// Invariants:
//   - Every request is safe to repeat, since its sender cannot know whether a lost reply followed a commit.
//   - A server's address is looked up at each dial and is never part of its name, so a node can move freely.
//   - Once the node has stopped, nothing more is written to a Raft or control connection.
//
// Each mutex guards memory only, and none is held while another is taken.
//
// Read messages.go first, and then forward.go. This package is not a supported API.
package rpc
