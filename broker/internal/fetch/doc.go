// Package fetch serves Fetch requests, from consumers and from followers alike. It keeps fetch sessions (KIP-227), shares a
// reply's bytes among the partitions, and waits until there is enough to send. What a reader may see of a partition, and what a
// follower's fetch means for replication, is for package replica to decide. Read fetch.go first.
//
// Each partition of a session is an entry, which watches that partition for as long as the session lives. A change marks the
// entry dirty and wakes the waiting fetch. So nothing polls, and a fetch costs what has changed and not what is idle.
//
// Invariants:
//   - A session belongs to at most one Fetch, from its start until Finish. Only that Fetch touches its entries.
//   - An entry watches its partition before it is first read, so no change is missed.
//   - An entry stays active while reading it again would yield something. Any other has to be marked dirty to be read.
//   - A Fetch that waits holds no records, and so no file. Only a follower's session may, for a slow read (slow_read.go).
//
// Lock order: a partition's lock, then session.mu or session.stateMu. Only session.stateMu is taken under sessionCache.mu.
// No mutex is held across I/O.
package fetch
