// Package history records what clients did and saw, and checks it against the logs that a healed cluster holds. It is not a
// supported API.
//
// The checks follow Jepsen's Kafka workload. Every write has a unique ID, and is acknowledged, refused or in doubt. An acknowledged
// write must be in the log exactly once, a refused one must not, and one in doubt may be either. Once any consumer has seen a record,
// it must stay where it was seen. Gaps in offsets and interleaved transactions are legal.
//
// A client records each operation before it sends it, and again when it has the answer. A counter, History.clock, orders these events,
// so a check can tell that one operation ended before another began. The wall clock is used only for delays and schedules.
//
// Recording is safe for concurrent use. One mutex, History.mu, guards the history and everything that it has handed out.
//
// Read history.go first, and then Check in check.go, which calls the rules in the other files.
package history
