// Package share delivers records to share groups (KIP-932) from the partitions that this broker leads. It serves ShareFetch
// and ShareAcknowledge, as Kafka's SharePartitionManager does. Membership is the business of package group.
//
// Read request.go first. A request belongs to a session, which is one member's use of this broker. The session has an entry
// for each of its partitions. The entries of all of a group's members meet in one partition, whose sharestate.Window says
// which records are locked and by whom. The group's coordinator stores snapshots of that window (store.go).
//
// Invariants:
//   - An acknowledgement succeeds only once a snapshot that includes it is committed.
//   - A session gets records from a partition only after a snapshot taken since it joined is committed. So the
//     start offset is never chosen twice, and a window that a reset has outdated serves no new member.
//   - Locks last no longer than their session, or than the leader epoch. They are not stored, so delivery is at least once.
//
// Lock order: session.requestLock, partition.readLock, Manager.mu, partition.mu, session.mu. The first two are one-slot
// channels, and are held across reads of the log.
package share
