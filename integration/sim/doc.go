// Package sim tests whole clusters on a fake disk and network, under virtual
// time. Its tests need the build tag synctests.
//
// Each test starts real brokers, breaks something, heals the cluster, reads
// every replica and hands the result to package history. A seed repeats the
// faults of a random schedule but not the order in which goroutines run, so a
// failure keeps the brokers' logs.
//
// See docs/fault-testing.md.
//
// This package is not a supported API.
package sim
