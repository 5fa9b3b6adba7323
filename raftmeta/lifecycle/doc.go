// Package lifecycle takes a node into its cluster, keeps it there and takes it out again.
//
// In the order of a node's life:
//   - Identity checks that the stored metadata belongs to this data directory, and binds the node to one cluster.
//   - Formation founds the cluster on the first start, or lets a node with a history stand for election.
//   - OldCopyGuard stops a node whose data directory has gone back in time, before it can undo anything.
//   - Session registers the broker, sends its heartbeats, and hands its work over before a clean stop.
//   - Stored, Verify and Rejoin work on a stopped node, for the commands that follow a loss.
//
// Invariants:
//   - A node's cluster ID is durable before Raft stores anything of that cluster, and never changes.
//   - A cluster has one founder, and so one first entry.
//   - A node that has less than it once had stops, and does not start on those files again until it has been rejoined.
//
// Session.mu is the only mutex. It guards memory only, and no lock of this package is taken under it.
//
// Read session.go first, and then heartbeat.go. This package is not a supported API.
package lifecycle
