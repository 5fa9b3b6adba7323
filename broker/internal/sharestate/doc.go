// Package sharestate is the state machine of one share group on one partition, which KIP-932 calls a share-partition: which
// records are available, locked or finished, and how often each has been delivered. It has no clock, lock or I/O. Package share
// runs it on the partition's leader, and package group stores its snapshots. Read window.go first.
//
// In the KIP's words, a locked record is Acquired, and a finished one is Acknowledged or Archived. Nothing depends on which.
//
//	available  --Acquire-->  locked
//	locked  --accepted, rejected, or released after the last delivery-->  finished
//	locked  --released, or its lock runs out-->  available
//
// Invariants:
//   - Every offset below Start is finished, and the one at Start is not.
//   - No offset from End on has been delivered.
//   - A record has at most one lock, and a finished record stays finished.
package sharestate
