// Package group is the group coordinator. It owns committed offsets and the membership of groups, and keeps both in
// __consumer_offsets, in Kafka's record formats.
//
// Read group.go first: it has the group, and the groupProtocol interface that each type of group implements. Then:
//   - classic*.go: the classic protocol of JoinGroup and SyncGroup, in which one of the members assigns.
//   - consumer*.go: the consumer protocol of KIP-848, in which the coordinator assigns.
//   - migrate*.go: how a live group moves between those two.
//   - share*.go: share groups (KIP-932), and the stored state of their partitions.
//   - offset*.go: commits, plain and transactional, and their expiry.
//   - record*.go and replay.go: the records, and how a new coordinator loads them.
//   - memory.go and evict.go: the limits on groups and on their memory.
//
// Invariants:
//   - Every change to lasting state puts its records in the same operation, so replaying the log gives the
//     same state. A classic rebalance in progress is not lasting: a new coordinator starts from the last
//     generation whose assignment was stored.
//   - A request is checked in full before it changes anything.
//   - In a consumer group a partition has at most one owner, and changes hands only after that owner has
//     confirmed its release or has been removed.
//   - A group that has a member, or an offset in an open transaction, is never evicted.
//
// The package takes no locks. All state belongs to a shard of package coord, which runs one operation or timer at a time.
// Byte slices are cloned on the way in and never changed afterwards, so responses may share them.
package group
