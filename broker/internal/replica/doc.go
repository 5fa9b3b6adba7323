// Package replica owns the partitions that this broker hosts: their roles, high watermarks and in-sync replica sets (ISRs),
// and everything that waits on them. It follows Kafka's replication protocol. Read partition.go first.
//
// # How an acks=all write is committed
//
//  1. Package produce validates the batch and hands it over. It is held back while a follower is too far behind (backpressure.go).
//  2. The leader checks that it leads and that the ISR has min.insync.replicas members, appends the batch to its log, and wakes
//     the followers' waiting fetches (append.go). Package produce gets a Write, which names the leader epoch and the batch's end.
//  3. Package fetch reads the batch (read.go) and sends it to each follower. There, package fetcher has it appended (follow.go),
//     and fetches again from the new end. That fetch offset is the only acknowledgement that a follower ever gives.
//  4. The leader records the offset (progress.go), and raises the high watermark to the lowest end in the ISR (watermark.go).
//  5. The Write is settled once the high watermark has passed it in the same leader epoch (write.go), and the reply goes out.
//     Followers get the new high watermark in the reply to that fetch, which waits up to 50 ms for more records to carry.
//
// A follower that lags holds all of this up until the controller has taken it out of the ISR, at the leader's request (isr.go).
//
// # How a leader is replaced
//
//  1. The controller elects a replica that has every committed record, and raises the leader epoch, as the comment of package
//     raftmeta tells. The replicas learn of it from the metadata (reconcile.go), and each changes its role (partition.go).
//  2. The old leader, if it still runs, fails its waiting Writes. Until it hears, it can commit nothing that the new leader lacks:
//     its high watermark still waits for that replica, and the controller refuses to shrink an ISR for a past epoch.
//  3. The new leader keeps its whole log, and notes where its epoch starts. Its high watermark may be behind the old leader's
//     until the followers have fetched, so until then it does not tell clients where the log ends (offsets.go).
//  4. Each follower sends the epoch of its last batch with its fetch. If the logs differ, the leader answers with where that epoch
//     ends in its own log (read.go), and the follower cuts its log back to there (follow.go).
//
// # Invariants
//
//   - A leader's high watermark is at most the lowest log end over the ISR and any proposed addition to it. It stands still while
//     the ISR is below min.insync.replicas. So every replica that a clean election may choose holds every committed record.
//   - A write is acknowledged only in the leader epoch that appended it.
//   - A log is cut only by leader epoch, never to a high watermark (KIP-101).
//   - Only a leader decides what retention deletes. A follower's log start follows the leader's.
//   - A partition has no goroutine or timer of its own while it is idle.
//
// # Lock order
//
// Manager.reconciling, then Partition.gate, then Partition.mu. Under those comes any one of a queue's or a send window's
// mutex, the log's own lock, and the locks that a Subscriber, an Extension or Fetchers takes. Two partitions are never
// locked at once. The first two locks are channels, and are held across I/O. No mutex is.
package replica
