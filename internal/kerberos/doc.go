// Package kerberos speaks both sides of SASL/GSSAPI (RFC 4752) with Kerberos 5 (RFC 4120 and RFC 4121). It is not a supported API.
//
// The gokrb5 library supplies the ciphers, the messages and a client of the KDC. This package adds what that lacks: the answer that
// mutual authentication needs, the last exchange of SASL, a bounded replay cache, and Kafka's rules for names. Read acceptor.go first.
//
// These invariants hold:
//   - Only AES is accepted, for tickets and for session keys. No security layer is offered, since that is the job of TLS.
//   - The broker's side never asks a KDC, so one that is down stops nobody who has a ticket.
//   - A client's name comes from inside its ticket, and never from what the client wrote itself.
//   - No error holds a key.
//
// The only mutex is ReplayCache.mu, under which nothing else is called.
package kerberos
