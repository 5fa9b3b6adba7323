// Package schedule delivers the records of a schedule, which is a topic with schedule.target.topic, to that target when they are
// due. Kafka has nothing like it. docs/delays.md has the promises to users, and docs/storage-format.md the bytes.
//
// A client's record is a timer, which names its time in a header, or a cancellation. A record with a schedule-id replaces or
// cancels the earlier one with that ID. A timer is undecided while its transaction is open, then pending, and finished once it has
// been fired, replaced or cancelled.
//
// # The log is the only state
//
// The leader of each partition runs a runner, which replays the committed log into a state: an index of where the pending records
// are and when they are due. The runner never changes that state by a decision. It appends the decision to the same log, as a
// control record, and acts when it reads the record back. So a new leader that replays the log arrives where the old one was.
//
// Whatever finishes a record comes after it in the log. A replay may therefore start anywhere up to the oldest record that is still
// needed. That offset is the floor, and retention stops there.
//
// While a new leader replays a long log, an early runner delivers what is due, from a state that has only the near timers.
//
// # Firing
//
// A delivery has three steps:
//
//  1. The runner appends a firing, which lists the offsets of records that are due, and waits for it to commit.
//  2. It sends those records to the target as one batch, whose producer sequence is the firing's offset.
//  3. The next firing, which may be empty, says that this delivery is complete.
//
// A new leader cannot know whether step 2 happened, so it repeats the last delivery. The target's log drops a sequence that it has
// had, as it does for any idempotent producer (KIP-98). That makes delivery exactly-once without a transaction.
//
// # Repeating timers
//
// A firing does not finish a timer with a deliver-every or deliver-cron, but stores its next time. So the one record that decides on
// a delivery also moves the timer on, and no failover can do one without the other. The timer keeps its offset and its order, and is
// cancelled, replaced and copied like any other.
//
// # Copies
//
// A log can only lose its first segments, so one timer that is a year off would keep a year of finished records on disk. When a
// first part of the log is at least half finished, the runner copies its pending records to the end. Replaying a copy finishes the
// original, and the floor rises.
//
// # Order
//
// Within a partition, the later of two records with one ID wins. But clients hash keys differently and partitions get added, so the
// two may lie in different partitions, whose offsets cannot be compared. So each batch with IDs gets an order, in a control record
// just before it. An order is a Lamport timestamp (Lamport, "Time, Clocks, and the Ordering of Events in a Distributed System"): a
// batch that is sent after another was acknowledged has the higher one, whatever any clock says.
//
// # Notices
//
// Once such a batch is committed, the leader's notifier sends a notice, with the order and the IDs, to the schedule's other
// partitions. One that has a record with such an ID and a lower order appends the notice to its log, which finishes that record.
// The write is acknowledged only when every partition with a leader has answered.
//
// A partition without a leader is told later: the sender keeps the notice in its outbox, which is rebuilt from the log and holds
// the floor down. In return, a new leader fires no record with an ID until it has heard from every other partition.
//
// Orders and notices exist only in a schedule of several partitions, and need format level 2.
//
// # Invariants
//
//   - Which records are pending changes only by committed batches, the runner's own included.
//   - A runner decides nothing until it has applied all that it, or an earlier leader, has written.
//   - A runner reads the clock before the log, so it sees every cancellation that was acknowledged before a record's time.
//
// # Reading order
//
// Start with state.go and runner.go. Then firing.go, repeat.go and copies.go have the runner's jobs, control.go its records, and
// replay.go its reading. early.go and horizon.go have the early runner. order.go, notice.go, notifier.go and receive.go have the
// protocol between partitions. validator.go is the path of a client's write, list.go and trace.go answer the tools, and manager.go
// starts and stops the runners. index.go, id_table.go, sweep.go, entry.go and page.go are data structures only.
//
// # Lock order
//
// runner.stateLock, the log's locks, Manager.mu, runner.mu. Only stateLock, which is a channel, is held across I/O. The package's
// other mutexes are leaves.
package schedule
