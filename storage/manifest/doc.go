// Package manifest defines the files that say what a data directory holds: whose it is, which logs it has, how much of each
// is durable, and whether the broker stopped cleanly. The store and the offline tools both read them through this package,
// and so reach the same judgement. Read checkpoint.go first, and then log_state.go. docs/storage-format.md describes the
// bytes. It is not a supported API.
//
// # Invariants
//
//   - Every file has a checksum, or can be compared with one that has.
//   - At format level 1, the first release can read all that is written, or ignores it. An upgraded cluster can roll back.
//
// # Locks
//
// The package turns values into bytes and back. It does no I/O and takes no locks.
package manifest

// The names of the files. All but the last are at the top of the data directory.
const (
	IdentityFile   = "klamm.meta"
	CheckpointFile = "checkpoint"
	CleanStopFile  = "clean-stop"
	// FrameFilePrefix and a number make the name of the file that says how far the checkpoint has been synced.
	FrameFilePrefix = CheckpointFile + ".frame."
	// TopicIDFile is in each partition's directory.
	TopicIDFile = "partition.metadata"
)
