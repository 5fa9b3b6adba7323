// Package integration tests Klamm from outside, with franz-go: brokers in the test's own process, where the race
// detector sees them, and the real binary, where signals and exit codes matter.
package integration
