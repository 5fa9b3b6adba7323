// Package coord runs coordinators: state machines whose state is the content of one partition of an internal topic. It owns
// loading, the order of operations, appends, timers and the wait for commit, as Kafka's CoordinatorRuntime does. Packages group,
// txn and registry are its users.
//
// Read runtime.go first. A Runtime has one runner for each partition that the broker leads. The runner loads the partition
// into a Machine, which is the user's state, and gives that a Shard, through which it writes records and sets timers.
//
// A machine changes its memory as it writes records, so memory runs ahead of the committed log. Three
// rules keep that from showing:
//   - A reply, that of a read too, is held until everything written before it is below the high watermark.
//   - A load reads to the log end, since a new leader's watermark may trail acknowledged writes, and the
//     shard serves only once the watermark covers what was read.
//   - After a failed write the machine is dropped, held replies fail, and a new machine is loaded. So a
//     machine never has to undo anything.
//
// An operation runs on its caller's goroutine, under the runner's lock. The last of those who were waiting for the lock
// appends the records of all as one batch. So a lone write changes goroutine nowhere, and concurrent ones share their
// appends. Each runner has one goroutine, for loads, timers and the watermark.
//
// Lock order: a runner's lock, then whatever its Log takes. Runtime.mu is never held together with a runner's lock.
package coord
