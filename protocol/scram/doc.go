// Package scram is the server's side of SCRAM (RFC 5802) as Kafka speaks it: with no channel binding, and with names and
// passwords taken as they are. It is not a supported API.
//
// A login is Begin, Exchange.Challenge and Exchange.Verify, in that order. The server stores only the keys from Hash.Keys,
// and never sees the password. An Exchange is for one goroutine, and the package takes no locks.
//
// It exists because general libraries refuse librdkafka before 2.6.1, which repeats its own nonce in its last message.
package scram
