// Package inspect reads the whole cluster's state for the console and the metrics: brokers' health, offsets, records, groups and
// their lag. It asks each broker, this one included, what a Kafka client would ask, so one broker can show them all. Only the
// offsets of its own partitions may come from memory. Read view.go first, then lag.go.
//
// It keeps two rules:
//
//   - What could not be found out is reported as unknown, and never as zero. A lag of 0 on an offline partition would silence the
//     very alert that should fire.
//   - Its requests have a peer's rights, so callers must decide what their user may see.
//
// A View belongs to one goroutine, and the package takes no locks.
package inspect
