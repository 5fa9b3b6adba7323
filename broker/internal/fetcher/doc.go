// Package fetcher copies the partitions that this broker follows from their leaders. It spreads each leader's partitions over
// num.replica.fetchers fetchers (team.go), each with one goroutine, one connection and one fetch session. It moves bytes and
// decides when to try again. What a reply means for a log is for package replica to decide. Read fetcher.go first.
//
// Invariants:
//   - A fetch offset acknowledges all that lies before it, so it is sent only after any fsync that flush.messages asks for.
//   - A partition is fetched in one leader epoch. In the next it starts afresh, even under the same leader.
//   - A partition moves to another of its leader's fetchers only when the first can no longer touch it. A late reply could
//     otherwise cut records that the second has acknowledged.
//   - A partition that fails is paused by itself, and one whose disk is slow gets a fetcher of its own (slow.go). Neither holds
//     up the others. A slow read on the leader is for package fetch to leave out of the reply.
//   - After any error of a whole request, the next one starts a new session.
//
// Lock order: a partition's lock, then Pool.mu, then a fetcher's mu. No mutex is held across I/O.
package fetcher
