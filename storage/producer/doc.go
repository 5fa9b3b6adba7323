// Package producer keeps what a log's batches say about their producers, and decides from that whether a new batch may
// follow. This is what makes producers idempotent and transactions atomic (KIP-98), and what Kafka calls the producer state
// manager. Read table.go first, and then validator.go. It is not a supported API.
//
// # Invariants
//
//   - A Table follows from the batches alone, so every replica reaches the same one. Only expiry, and the times that it
//     goes by, are a broker's own.
//   - A batch changes the Table only after it has been written. Until then, a Validator works on copies.
//   - A producer with an open transaction never expires, because the last stable offset depends on it.
//
// # Locks
//
// The package does no I/O, reads no clock and takes no locks. The log's mutex guards a Table and its Verifications.
package producer
