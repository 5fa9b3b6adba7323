// Package txn is the transaction coordinator (KIP-98). It owns producer IDs, the state of each transactional ID in
// __transaction_state, the sending of markers, and the check that a write belongs to an open transaction (KIP-890).
//
// Read state.go first: it has the states of a transaction, which is a two-phase commit.
//
//	Empty or Complete  --AddPartitionsToTxn-->  Ongoing
//	Ongoing  --EndTxn, a timeout or a new producer-->  PrepareCommit or PrepareAbort
//	Prepare  --a marker is committed on every partition-->  CompleteCommit or CompleteAbort
//
// Two protocols are served side by side. In the older one, a producer adds partitions itself and keeps its epoch from one
// transaction to the next. With transaction.version 2 (KIP-890), a partition's leader adds it at the first write, and every
// transaction ends in a new epoch, so that a late write cannot slip into the next one.
//
// Invariants:
//   - Each change of state is committed to the log before anyone hears of it. The Prepare record is the
//     decision, and EndTxn is answered once that is committed.
//   - Markers leave only once their Prepare record is committed, and whoever loads a Prepare sends them again.
//   - An unknown outcome gets a retriable error, never a definite one.
//   - A producer ID is handed out once, and epoch 32767 never: it is kept for markers.
//
// A shard's state is guarded by package coord, which runs one operation at a time. The mutexes here guard memory only.
// Lock order: a shard's lock, Coordinator.linksMu, then those of package link. producerIDs.mu is a leaf.
package txn
