// Package storage keeps partition logs on disk: segments, indexes, leader
// epochs, producer state, recovery, retention and compaction. The files are
// described in docs/storage-format.md.
//
// # Invariants
//
//   - A log's segments tile its offsets: each begins where the one before ends.
//     Only compaction, here or on a leader, leaves offsets without a batch.
//   - The checkpoint describes a prefix of each log, all of it synced. A fault
//     inside that prefix is damage; past it, a torn tail.
//   - Files are cut, replaced or removed only after a checkpoint that no longer
//     needs them is durable.
//   - A batch is served only if it was written or found intact within trustMs.
//   - Memory changes only after the write that it describes has succeeded.
//   - After a failed sync nothing more is written or reported as synced.
//
// # Locks
//
// The order is Store.upkeep, Log.gate, Log.syncing, Log.mu, and then Store.mu or
// the file cache's mutex. The first three are one-slot channels, held across
// I/O, as is the reserve's, which may be taken under any of them; the mutexes
// guard memory only. Readers take no channel: they copy a segment's description,
// pin its file, and start over if the log changed.
//
// A Store runs three goroutines, however many logs it has: one flushes and
// applies retention, one compacts, and one scrubs.
//
// This package is not a supported API.
package storage
