// Package protocol owns the Kafka wire format above the message bodies: frames, request and response headers, size limits,
// the errors that reach clients, and the client with which one broker talks to another. It is not a supported API.
//
// A frame is a four-byte size, a header and a body. Bodies are encoded and decoded by franz-go's kmsg, with two exceptions
// that are written by hand to avoid copying records: the Produce request (produce.go) and the Fetch response (fetch.go).
//
// A server takes each request through ParsePrefix, MaxRequestSize, CountItems and DecodeRequest, and gathers its replies
// in Responses.
//
// # Invariants
//
//   - Nothing that a client sends causes a panic, or an allocation out of proportion to the limits in limits.go.
//   - A decoded request's byte slices point into its frame, so the frame must outlive them.
//   - Every Records value given to Responses is released exactly once, whether or not it is sent.
//
// The package has no mutex. A Client holds a one-slot channel across its I/O and takes nothing else under it, so there is
// no lock order.
//
// Read request.go first, and then response.go.
package protocol
