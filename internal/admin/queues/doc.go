// Package queues is what the CLI and the console do with share groups beyond Kafka's own tools: it counts their records by state
// (describe.go), and redrives their dead letters (redrive.go). It works through a client, and so with its user's rights. It is not a
// supported API.
//
// Invariant: the copies of some letters, and the offsets after those letters, are committed in one transaction. So a redrive that is
// interrupted or run twice repeats nothing, and one that starts while another runs fences that one.
//
// The package has no state and no locks.
package queues
