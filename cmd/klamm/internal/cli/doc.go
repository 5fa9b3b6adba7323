// Package cli holds the commands that operate a cluster, such as topic, produce, consume, group, schedule, cluster, user, acl and log.
//
// Most commands are ordinary Kafka clients, built on franz-go (kgo, kadm and kmsg), and know only what the protocol tells them.
// The offline ones (log, cluster recover and cluster rejoin) work on the files of a stopped broker.
//
// Every command keeps these rules:
//   - Results go to standard output, as tables or, with --json, as JSON. Progress and remarks go to standard error.
//   - Whatever came from a broker or a file reaches a terminal only through escape, since it may hold control sequences.
//   - A position or a limit that the user gave is obeyed, refused, or replaced with a remark. It is never replaced in silence.
//   - Text input may have a byte-order mark, be UTF-16, or end its lines in CRLF.
//   - Each exchange with the cluster ends within --timeout.
//   - A command that changes the metadata returns once the live brokers know of the change, so the next command sees it.
//
// A command runs on one goroutine, apart from kgo's callbacks and requests that go to all brokers at once. No mutex is taken
// while another is held.
//
// Read command.go first, and then topic.go as an example of a command.
package cli
