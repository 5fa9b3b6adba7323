// Package produce takes batches from their senders to the partitions that this broker leads. It serves Produce, writes
// transaction markers, and appends for the parts of the broker that write records themselves. Read request.go first.
//
// A batch goes through four steps, and an error ends its way but not that of the request's other batches:
//
//  1. validate.go checks its bytes against the topic's settings, and asks the Validator and the limit on producers.
//     For a topic that validates schemas, schemas.go checks its records too.
//  2. verify.go asks the transaction coordinator about a transaction's first batch on a partition.
//  3. Package replica appends it. That package's comment follows it from there to its commit.
//  4. The Request waits until package replica reports the write committed, if the sender asked for that.
//
// Invariants:
//   - A batch's bytes are not used after Pipeline.Produce returns, so the caller may reuse its buffer while it waits.
//   - Package replica hears of every batch that is refused here, so that the producer's next batch cannot overtake it.
//
// Lock order: producerLimit.mu, then the locks of the store and its logs. Nothing is locked under peerLinks.mu.
package produce
