// Package link makes this broker's calls to other brokers, over the Kafka protocol. It offers two ways:
//
//   - A Link carries many small calls of one kind to one broker, and puts those that pile up into one request. Transaction
//     markers, share groups' state and schedules' notices travel so. Read link.go first.
//   - Clients sends plain requests, one at a time to each broker, for callers that have nothing to batch.
//
// Neither retries a call that may have arrived on a fresh connection: the caller knows whom to ask next. A Link's goroutines belong
// to a Tasks, whose owner ends them by cancelling the Link's context and closing the Tasks.
//
// The mutexes guard memory only. Lock order: Link.mu, Tasks.mu. Clients.mu is held alone.
package link
