// Package auth establishes who a client is, by TLS certificate or SASL, and decides what it may do, by Kafka's ACLs.
//
// Read authorizer.go first. Authorizer.Authorize is the one place where access is decided: for the Kafka APIs, the HTTP
// routes and the peer port, and for super users as for everyone else.
//
// login.go holds the SASL state of a connection. It knows mechanisms only through the Mechanism interface. To add one,
// implement that interface in a file of its own, as plain.go, scram.go, oauthbearer.go and gssapi.go do, and add it to realm.go.
// token.go verifies an issuer's tokens, for SASL and HTTP alike, with the keys that issuer_keys.go keeps fresh.
// tls.go loads and reloads a listener's certificates, and tls_socket.go does the I/O under a TLS connection.
//
// These invariants hold:
//   - Until the first metadata has been applied, only super users are allowed anything.
//   - A failed login does not tell whether the user exists.
//   - No error holds a password, a key or a token.
//
// Nothing else is called under the two mutexes, Authorizer.mu and issuerKeys.mu. Decisions take the first only shortly after a change.
// Users and certificates are immutable values that are replaced whole.
package auth
