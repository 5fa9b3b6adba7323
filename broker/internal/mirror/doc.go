// Package mirror copies topics from another cluster, Kafka or Klamm, with their offsets, and makes them writable when asked.
// docs/mirrors.md describes it for users. Read manager.go first, and then fetcher.go.
//
// # Who does what
//
// Every broker has a runner for each mirror that has work left. The metadata holds all that outlasts a change of leader.
//
//   - The leader of a mirrored partition finds the source's leader (route.go), fetches from it as a consumer does (fetcher.go), and
//     appends the batches unchanged (copy.go). What it finds out goes to the controller (report.go).
//   - The broker that is the controller copies new topics, partitions and settings (sync_topics.go), and ACLs (sync_acls.go).
//   - Each group's coordinator copies the group's offsets (sync_groups.go).
//   - The broker that an operator asks checks the request against the source (admin.go, promote.go), and the controller decides it.
//     After a failover it has the coordinators raise the offsets that the logs' starts have passed (failover.go).
//
// # Invariants
//
//   - A mirrored log holds only batches that the source had committed, with the source's offsets and leader epochs. Those epochs are
//     below the partition's own.
//   - A log is never cut because of its source. It loses records only below the source's start, and by compaction.
//   - A topic fails only on what more than one look at the source has shown, since only an operator can end a failure.
//   - A copied group offset is never above the partition's high watermark, and never replaces one that a client committed here.
//   - Clients may write to a partition only once its abort markers and its producer reset are committed, and synced on its leader.
//   - Without a mirror that has work left, there is no goroutine, timer or connection.
//
// # Lock order
//
// runner.syncing, then source.connecting, then one of Manager.mu, runner.mu and throttle.mu. Under runner.mu come a replica's locks
// for memory. The first two are channels, and are held across I/O.
package mirror
