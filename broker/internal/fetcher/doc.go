// Package fetcher copies the partitions that this broker follows from their leaders. It runs one fetcher for each leader, with
// one goroutine, one connection and one fetch session. It moves bytes and decides when to try again. What a reply means for a
// log is for package replica to decide. Read fetcher.go first.
//
// Invariants:
//   - A fetch offset acknowledges all that lies before it, so it is sent only after any fsync that flush.messages asks for.
//   - A partition is fetched in one leader epoch. In the next it starts afresh, even under the same leader.
//   - A partition that fails is paused by itself, and does not hold up the others.
//   - After any error of a whole request, the next one starts a new session.
//
// Lock order: a partition's lock, then Pool.mu or a fetcher's mu. No mutex is held across I/O.
package fetcher
