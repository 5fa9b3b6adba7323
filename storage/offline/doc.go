// Package offline reads the data directory of a stopped broker, for `klamm log verify`, `klamm log dump` and the commands
// that recover a cluster. Read verify.go first. It is not a supported API.
//
// It shares the file formats with package storage, but not the code that reads a log. So it is a second opinion, and it can
// open a directory that a broker refuses.
//
// # Invariants
//
//   - Only Dir.RenewID writes. Files are opened for reading only, so the directory may be on a read-only disk.
//   - Verify judges a directory as the next start would: what that start cuts or finishes by itself is not damage.
//
// # Locks
//
// An open Dir holds the directory's file lock, which keeps a broker out. It is for one goroutine.
package offline
