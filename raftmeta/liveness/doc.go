// Package liveness tells which nodes are running, and which are fit to lead partitions.
//
// A node is found to be gone in one of two ways:
//   - Its process ends. Each voter keeps a probe connection open to it, sees that close, and has its redial refused.
//     That is proof of death, and takes milliseconds (links.go).
//   - It falls silent, as after a power cut, a freeze or a cut in the network. Silence proves nothing, so the controller waits
//     until the broker's lease has run out, as in KIP-631 (leases.go). That takes a session timeout if only the controller
//     misses the broker, and a quarter of it if all the voters do (witness.go).
//
// The controller then fences the broker, which moves its partitions' leaderships to other in-sync replicas. A broker that
// still runs may be sick instead, and says so in its heartbeats: its disk fails (health.go), or its clock disagrees with
// the others' (clock_compare.go on the controller, clock_check.go on the broker).
//
// Invariants:
//   - A broker's own count of its lease (broker_lease.go) ends before the controller's does, so a broker that was fenced for
//     silence has already stopped counting on its leaderships.
//   - Leases use the monotonic clock. No wall clock, right or wrong, shortens or lengthens one.
//
// Each mutex guards memory only, and none is held while another is taken.
//
// Read links.go first, then leases.go and witness.go. This package is not a supported API.
package liveness
