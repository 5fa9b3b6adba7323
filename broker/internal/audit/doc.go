// Package audit records who has logged in, what was refused and what was changed, in the topic __audit_log.
//
// Read event.go first, and then log.go. Whoever serves a request asks Log.Admit before it and calls Log.Record after it. Events wait
// in a bounded queue, where repeats fold into one, and one goroutine writes them (writer.go). A nil *Log is the audit log turned off,
// and all its methods may be called.
//
// These invariants hold:
//   - No request waits for the topic. While that cannot be written the queue fills, and then audit.failure.policy applies.
//   - Each queued event is written once, however often its batch is sent, unless the process ends first.
//   - An event that is dropped is counted, and the count is written to the topic as soon as that is possible.
//   - Refusals and failed requests cannot fill the queue, so a client without rights stops nobody else (noise.go).
//   - An Event has no field for a request's body. It names a request's error by its code, since the text may repeat a secret.
//
// The only mutex is Log.mu, under which nothing else is called.
package audit
