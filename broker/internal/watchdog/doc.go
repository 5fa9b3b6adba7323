// Package watchdog tells whether a broker's disk can be counted on. Kafka takes a failed log directory offline until a restart
// (KIP-112). Klamm instead calls the broker sick, has its partitions led elsewhere, and takes it back when the disk works again.
//
// The watchdog stands between the store and the file system (fs.go), and so sees every operation that fails or hangs. One such
// operation makes the broker sick. A sick broker has little left to do, so probes then repeat what failed (probe.go), and the
// broker is well again once nothing has failed for a while.
//
// Invariants:
//   - Of the two goroutines, the one that reports does no I/O, so a disk that hangs cannot stop it.
//   - An operation that succeeds costs a few atomic instructions, and takes no lock (stopwatch.go).
//   - The reporting goroutine runs no timer while the disk is idle and well.
//
// The one mutex guards memory only, and is never held with another.
//
// Read watchdog.go first.
package watchdog
