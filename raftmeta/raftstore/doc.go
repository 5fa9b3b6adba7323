// Package raftstore keeps Raft's log, votes and snapshots, and refuses files that are not what was last written.
//
// Raft is safe only while no node forgets a vote or an entry (figure 2 of the Raft paper), and bolt has no checksum for
// its data. So the files are checked in three ways:
//   - A seal in raft.db holds a checksum of the whole file, and those of the snapshots (seal.go, snapshots.go).
//   - Each log entry has a checksum of its own, for damage that comes while the node runs (bolt_log.go).
//   - A mark outside Raft's directory counts the writes, and so shows a raft.db that has gone back (write_mark.go).
//
// A running node uses Disk or MemStores, always through Guarded. The commands that work on a stopped node use offline.go.
//
// Invariants:
//   - Every write but SaveProgress is atomic, and durable when it returns.
//   - After a write has failed, no other is tried.
//   - The first release, which uses hashicorp/raft-boltdb, can still read and write raft.db.
//
// Lock order: Disk.sealing, then boltStore.writing. Both are one-slot channels, since they are held across I/O.
//
// Read stores.go first. This package is not a supported API.
package raftstore
