// Package storage keeps partition logs on disk. A Store is one data directory, and a Log is one replica of a partition in
// it. The package decides when each file is written, synced, replaced or removed, and recovers the logs after a crash. Read
// log.go first, then append.go and read.go, and then flush.go. docs/storage-format.md describes the files. It is not a
// supported API.
//
// What can be done without knowing of a whole log is in the packages below this one:
//
//	manifest   the checkpoint, the directory's identity and the mark of a clean stop
//	cleaner    what compaction removes
//	segment    one file of batches with its indexes, and every read of it
//	filecache  the bound on open files
//	producer   sequence numbers and transactions
//	epoch      where each leader epoch began
//	frame      checksums
//	vfs        the real disk and a fake one
//
// Two packages stand above it: offline reads a stopped broker's directory, and delaylog is the Hold of delayed topics and
// schedules.
//
// # Durability
//
// As in Kafka, an append is not synced: records are safe because they are replicated. Every few seconds the store syncs the
// logs that have changed, and records their state in one checkpoint. Recovery trusts that, and reads only what came after.
//
// # Invariants
//
//   - A log's segments tile its offsets: each begins where the one before ends. Only compaction, here or on a leader, leaves
//     offsets without a batch.
//   - The checkpoint describes a prefix of each log, all of it synced. A fault inside that prefix is damage, and is reported.
//     A fault past it is a torn tail, and is cut off. TestCrashAtEveryChange shows that a crash never looks like damage.
//   - Files are cut, replaced or removed only after a checkpoint that no longer needs them is durable. The one exception is
//     retention on a disk that has no room for the checkpoint.
//   - A batch is served only if it was written or found intact within the last second.
//   - An append changes memory only after its write has succeeded.
//   - After a failed sync, nothing more is written or reported as synced.
//
// # Locks
//
// The order is Store.maintenance, Log.appendLock, Log.syncLock, Log.mu, and then Store.mu or a mutex of the file cache. The
// first three are held across I/O, and so is the reserve's lock, which may be taken under any of those three. The mutexes
// guard memory only. A reader takes only Log.mu: it copies a segment's description, reads with no lock held, and starts over
// if the log was truncated meanwhile.
//
// A Store runs three goroutines, however many logs it has. One flushes and applies retention, one compacts, and one scrubs.
package storage
