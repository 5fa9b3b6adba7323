// Package tier keeps a cluster's bucket up to date. On every broker it uploads the partitions that are led there, and applies their
// retention. On the controller it also copies the metadata to the bucket, and deletes what nothing needs any more. Package remotelog
// has the objects, and package replica reads them. docs/tiering.md has the promises to users. Read manager.go first, then upload.go,
// and then snapshots.go.
//
// # Invariants
//
//   - An upload writes its objects, then a manifest, and then has the controller commit a pointer to that. Only a committed pointer
//     lets any replica delete a record from its disk.
//   - Uploads stop at the last stable offset, so the outcome of every transaction in the bucket is known.
//   - Retention only moves a pointer's start. An object is deleted once the oldest kept snapshot no longer leads to it.
//   - A snapshot's name is committed before its object is written. So a newer name in the bucket that the metadata lacks is another
//     cluster's, and this one then neither writes nor deletes there until an operator claims the bucket.
//   - After a claim, nothing from before it is deleted until an operator says that the other cluster is gone.
//   - A sweep deletes snapshots, looks for a claim, and then deletes objects. A claim is written, and then looks for the snapshots.
//   - A broker writes only once it has seen one of the cluster's snapshots in its own bucket.
//
// # Goroutines and locks
//
// A Manager exists only while tiered storage is on. It has one goroutine that looks at the partitions, one for the snapshots, one
// while it sweeps, and up to remote.log.manager.copier.thread.pool.size while there is something to upload. A partition has none.
// Manager.mu and partition.mu guard memory only, and are leaves.
package tier
