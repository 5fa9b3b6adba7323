// Package adopt turns the data directories of a stopped Kafka broker into one of Klamm's. NewPlan finds what there is and every
// reason to refuse, and Plan.Run writes the directory. Read plan.go first. docs/adoption.md describes it for users. It is not a
// supported API.
//
// # Invariants
//
//   - Kafka's files are only read. A linked segment gains a name, and package storage never changes a file that has two.
//   - Nothing that Kafka had is dropped unless the plan names it and the user has agreed to its kind.
//   - The same metadata gives the same records and the same digest on every broker.
//   - Until a run has finished, no broker starts on the directory, and the next run starts it afresh.
//
// # Locks
//
// A run holds the lock of the new directory. The package has no goroutines.
package adopt
