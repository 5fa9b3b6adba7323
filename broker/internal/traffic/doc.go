// Package traffic remembers the last hour of one broker: what each client and each topic sent and received, and how far its groups
// were behind. It also adds up the answers of several brokers. Read meter.go first, and then recorder.go.
//
// Each connection counts on a Meter of its own, and each partition on counters of its own in package replica. Every 15 seconds, the
// Recorder takes what they have counted, and seals it as one step. top.go and history.go answer questions from the steps.
//
// These invariants hold:
//   - Counting a request takes no lock but that of its own connection's Meter. A connection takes the Recorder's lock once, after it
//     has closed, so that a client which reconnects for each request is counted too.
//   - Memory is bounded whatever names the clients use. Texts are cut short, and past each limit the least busy rows are added up
//     under private.Others. So sums stay right, and the busiest stay apart.
//   - A sealed step is never changed, so it may be read without a lock.
//   - What is not known is never reported as zero. Nothing is stored, so a broker knows nothing from before its start.
//
// Meter.mu and Recorder.mu guard memory only, and are never nested.
package traffic
