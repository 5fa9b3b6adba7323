// Package sourcecheck reads a running Kafka, and reports what a mirror or an adoption would not carry over to Klamm. It is the
// logic of klamm mirror check. Read check.go first. It is not a supported API.
//
// # Invariants
//
//   - It sends only requests that read, and creates no topic.
//   - Settings and quotas are judged by the code that a broker judges them with.
//   - Whatever could not be read is a finding of its own, so an empty report means that nothing was found, and not that nothing
//     was seen.
//
// The package takes no locks.
package sourcecheck
