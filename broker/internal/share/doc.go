// Package share delivers records to share groups (KIP-932) from the partitions that this broker leads. It serves ShareFetch
// and ShareAcknowledge, as Kafka's SharePartitionManager does. Membership is the business of package group.
//
// Read request.go first. A request belongs to a session, which is one member's use of this broker. The session has an entry
// for each of its partitions. The entries of all of a group's members meet in one partition, whose sharestate.Window says
// which records are locked and by whom. The group's coordinator stores snapshots of that window (store.go).
//
// # Dead letters
//
// A record that is rejected or out of deliveries is dead. If the group has a dead-letter topic (KIP-1191), letters.go writes a
// letter for it exactly once, in three steps:
//
//  1. It commits a snapshot with a batch: some dead records, their target, a producer ID and a number.
//  2. It sends their letters to the target, as one batch of a numbered producer (package storage/producer).
//  3. It finishes the records, which the next snapshot says.
//
// A new leader cannot know whether step 2 happened, so it repeats it, and the target drops a number that it has had. The coordinator
// reminds that leader of the letters, in case no consumer comes.
//
// Invariants:
//   - An acknowledgement succeeds only once a snapshot that includes it is committed.
//   - A session gets records from a partition only after a snapshot taken since it joined is committed. So the
//     start offset is never chosen twice, and a window that a reset has outdated serves no new member.
//   - Locks last no longer than their session, or than the leader epoch. They are not stored, so delivery is at least once.
//   - A batch of letters is sent only once it is committed, and the next is opened only once the target has committed it.
//   - A reply has each batch of the log at most once, whole or as an excerpt, since clients pass over offsets that they have seen.
//
// Lock order: session.requestLock, partition.readLock, Manager.mu, partition.mu, session.mu. The first two are one-slot
// channels, and are held across reads of the log.
package share
