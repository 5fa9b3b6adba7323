// Package sharestate is the state machine of one share group on one partition, which KIP-932 calls a share-partition: which
// records are available, locked or finished, and how often each has been delivered. It has no clock, lock or I/O. Package share
// runs it on the partition's leader, and package group stores its snapshots. Read window.go first.
//
// In the KIP's words, a locked record is Acquired, a dead one is Archiving (KIP-1191), and a finished one is Acknowledged or
// Archived. A record is dead if it is Rejected or Exhausted.
//
//	available  --Acquire-->  locked
//	locked  --accepted-->  finished
//	locked  --released, or its lock runs out-->  available, or first waiting if the group has a back-off
//	locked  --rejected, or released after the last delivery-->  dead
//	dead  --its letter is written, or it is dropped-->  finished
//
// Invariants:
//   - Every offset below Start is finished, and the one at Start is not.
//   - No offset from End on has been delivered.
//   - A record has at most one lock, and a finished record stays finished.
//   - Only the methods in letters.go finish a dead record.
package sharestate
