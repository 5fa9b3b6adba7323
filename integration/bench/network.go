package main

// The whole run is in a network namespace of its own, where every connection has the same congestion control. Klamm changes that of
// a connection from a loopback address (see internal/tcp), so the brokers get another address.
const (
	brokerHost        = "192.0.2.1" // RFC 5737 reserves it for examples.
	congestionControl = "bbr"
)
