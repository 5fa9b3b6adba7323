// Package vfs is the seam between Klamm and the disk. OS is the real file system. Mem is a fake one that can fill up, fail,
// stall and lose power, on which the tests and the fault simulator run whole brokers. Read vfs.go first. It is not a supported
// API.
//
// # Invariants
//
//   - Nothing is durable until it is synced. A file's bytes need a sync of the file, and its name needs a sync of its
//     directory. Mem promises no more than that, although real file systems often give more.
//   - An operation is atomic only where its comment says so. A write that fails may have written a part.
//
// # Locks
//
// The real file system takes none. Mem has one mutex, which is never held while a hook runs.
package vfs
