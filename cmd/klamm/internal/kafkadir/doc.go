// Package kafkadir reads the data directory of a stopped Apache Kafka in KRaft mode: whose it is, its partitions' logs, and its
// copy of the cluster's metadata. Package adopt decides what becomes of them. Read dir.go first, and then metadata.go. It is not
// a supported API.
//
// # Invariants
//
//   - Every file is opened for reading only, and none is created.
//   - What is not understood is an error that says what to do. Only tagged fields, which are optional by design, are passed over.
//   - A log is read through one buffer, so memory grows with the number of files and not with their size.
//
// # Locks
//
// The package takes none. It only asks whether Kafka holds its own.
package kafkadir
