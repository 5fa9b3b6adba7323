// Package cleaner decides what compaction removes from a log: when a pass is due, which segments it covers, and which
// records, tombstones and transaction markers go. It only reads. The log writes what is left, and swaps the segments. Read
// pass.go first, and then filter.go. It is not a supported API.
//
// As in Kafka, a pass has two phases. It first maps each key in the dirty part of the log, which no pass has covered yet, to
// its newest offset. It then filters every batch from the log's start on against that map. The first phase marks each offset
// that it supersedes, so the second has to look up only the keys of the clean part.
//
// # Invariants
//
//   - A pass ends below the last stable offset, so the outcome of every transaction that it sees is known.
//   - A tombstone or marker goes only after delete.retention.ms (KIP-534), and only once every replica has compacted past
//     it. A replica that was away would otherwise keep the deleted record, or never see the transaction end.
//   - A batch that is no longer needed for its records stays as a header if it carries a producer's state or begins a leader
//     epoch, since a new replica learns both from the batches alone.
//
// # Locks
//
// The package takes no locks. Plan is called under the log's mutex, and all else with no lock held, by one goroutine.
package cleaner
