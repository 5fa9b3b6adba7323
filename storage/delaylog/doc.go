// Package delaylog is what storage needs to know of delayed topics and schedules, which docs/delays.md describes. For each log,
// it keeps how far the records have fallen due, and keeps retention and compaction away from those that nobody has had the
// chance to read. It is the log's storage.Hold, so package storage itself knows of neither feature. Read log.go first, then
// delay.go, and then retention.go. It is not a supported API.
//
// A delayed topic shows a record to consumers delivery.delay.ms after its append. A schedule holds records until each one's own
// time, and the broker then delivers them to another topic. In both, the leader decides, and its followers copy its state along
// with its batches, so that a new leader goes on where the old one stopped.
//
// # Invariants
//
//   - A record that has been due stays due, whatever happens to the clock or the setting. Only a truncation lowers Delay.Due.
//   - No record is removed before it is due, or while a schedule may still have to deliver it.
//   - retention.ms counts from the time at which a record fell due, and not from its append.
//
// # Locks
//
// The package has no lock of its own. The mutex of the storage.Log guards each Log, so that its state changes together with the
// log's offsets. An unexported method that takes a storage.LockedLog needs that mutex.
package delaylog
