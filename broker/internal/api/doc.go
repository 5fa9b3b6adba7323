// Package api serves Kafka's APIs. For each request it decodes, authorizes, calls the package that owns the job, and
// encodes the answer. It holds no state and no locks.
//
// Read table.go first. It has one row for each API, and is all that the server dispatches on and ApiVersions advertises.
// Each API then has one file, named after it, with its handler, its guard, its refusal and its line in the change log.
// The guard says what the API requires of its caller (guard.go).
//
// These invariants hold:
//   - On a broker with an authorizer, every client's request passes its guard before its handler runs, a super user's
//     too, and every check is a call of Handlers.Authorize. Only other brokers, on the peer port, are not checked.
//   - On a broker without one, no guard is installed, so authorization costs nothing.
//   - No client's request is judged by metadata that is known to lack an acknowledged change (stale.go).
//
// # Adding an API
//
// CONTRIBUTING.md has the steps. These are the choices on the way:
//   - Copy heartbeat.go, or delete_groups.go if the request lists things that are allowed one by one, or unregister_broker.go if
//     the controller decides it.
//   - Make the row with serve, and give it those of the options in table.go that apply, such as changesMetadata and logs.
//   - For a call that Kafka has no API for, define it in package private, and make its row with servePrivate.
//   - The audit log takes it for a change unless its name begins with Describe or List, or its row has auditedAs (audit.go).
//   - If the handler describes a thing anew each time that a request names it, add a case to repeats.go.
//
// Neither a handler nor a guard need set its response's version. The server gives it that of the request.
package api
