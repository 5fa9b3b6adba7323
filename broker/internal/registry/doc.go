// Package registry is the schema registry: Confluent's REST API over the topic _schemas, in Confluent's record format.
//
// The topic has one partition, whose leader runs a coord machine. Every other broker forwards calls to that one, reads too, so an ID
// is known everywhere as soon as it is acknowledged. The machine runs only while the topic has schema.registry.store=true, and so
// never touches the topic of another registry.
//
// Read service.go first, then call.go and register.go. A call passes through:
//   - http.go, on the broker that the client reached, which knows the caller by then;
//   - service.go and forward.go, which find the leader and retry through a failover;
//   - routes.go and a handler, on the leader, which checks the caller's rights.
//
// Invariants:
//   - The state changes only by applying records, through the same function in a load and in a write.
//   - An ID is above every ID that its context has had. Before the last record with the highest ID goes, the NOOP record takes the
//     number over, so compaction frees none.
//   - Each prefix of a write's records makes sense on its own, since a long write is cut into batches.
//   - Nothing is parsed or compared as a schema under the shard's lock. A registration reads, works on what it has read, and commits
//     only if the subject, the references and the settings are as they were.
//
// Lock order: a user's turn, a core, the shard's lock. The mutexes of the connection pool and of the cache are leaves.
package registry
