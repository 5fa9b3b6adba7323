// Package raftmeta keeps the cluster's metadata in one Raft log, and runs the controller on whichever node leads that log. It
// is what KRaft is to Kafka. A lone broker is a cluster of one voter, on the same code.
//
// Node is what a broker uses. It joins these parts, of which each imports only later ones:
//   - announce keeps clients from seeing old metadata after a change has been acknowledged.
//   - balancer decides when replicas should move, and keeps such a plan going.
//   - lifecycle forms the cluster, holds the broker's session, and refuses old copies of a data directory.
//   - liveness tells which nodes are dead, silent or sick.
//   - quorum runs Raft, its elections and its changes of members.
//   - rpc connects the nodes, and takes requests to the controller.
//   - raftstore keeps Raft's files.
//   - controller makes the decisions, as pure functions, and image holds their result.
//
// This package itself has the active controller: the loop that commits those decisions (active_controller.go).
//
// # How a dead leader is replaced
//
// Say that a broker dies which leads some partitions, and is the controller too.
//
//  1. The other nodes notice. If the process has ended, their probe connections to it close and their redials are refused,
//     which takes milliseconds (liveness.Links). If it has only fallen silent, they wait for timeouts.
//  2. The surviving voters elect a new controller: at once if the old one is known to be dead (quorum.Quorum.ElectSuccessor),
//     and otherwise when Raft's election timeout runs out. This step is not needed if another node was the controller.
//  3. The new controller commits a barrier, so that its image holds all that its predecessor committed (takeOffice).
//  4. It revokes the broker's lease: at once if the broker is known to be dead, and otherwise when no heartbeat has come for
//     broker.session.timeout.ms (fenceLostBrokers), or no voter has heard it for a quarter of that (witnesses.go).
//     A broker that is only cut off has seen its own lease end before that.
//  5. It commits one entry that fences the broker, takes it out of every ISR, and gives each of its partitions to another
//     replica in a new leader epoch (controller.Fence). A partition that has no other complete replica is left without a leader.
//  6. Every node applies that entry, and publishes a new image (Node.Images). Its broker takes the new roles from it
//     (broker/run.go), and the comment of package replica tells how the logs then come to agree.
//  7. Clients learn the new leaders from their next Metadata request, or from the error to a Produce or Fetch (KIP-951).
//
// A clean stop does the same without the waiting (Node.HandOver).
//
// # Invariants
//
//   - Only Raft's state machine writes the image.
//   - The controller decides, commits and replies one batch at a time.
//   - Every request to the controller is safe to repeat.
//   - A node that has failed says nothing more to Raft's peers.
//
// The mutexes of this package and its parts guard memory only.
//
// Read node.go first, and then active_controller.go. This package is not a supported API.
package raftmeta
