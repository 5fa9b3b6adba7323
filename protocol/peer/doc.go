// Package peer authenticates the connections on the port on which brokers talk to each other. Each connection carries one
// channel: Raft, requests to the controller, liveness probes, or the Kafka protocol for a broker or for a user of its console.
// Traffic is not encrypted.
//
// Invariants:
//   - Nothing but fixed-size challenges and proofs is read from a connection until the other side has shown that it knows the
//     cluster's secret.
//   - The two sides then exchange identities, and run the same check on them. So a connection only ever joins the nodes that it
//     was meant to, and both know why one was refused.
//
// Listener.mu guards memory only, and is never held with another lock.
//
// Read handshake.go first. This package is not a supported API.
package peer
