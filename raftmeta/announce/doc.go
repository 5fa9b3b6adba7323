// Package announce keeps clients from seeing old metadata on one broker after another has acknowledged a change.
//
// Before a broker acknowledges a change to a client, it announces the change's index to the other brokers (send.go). Each
// answers once it has acted on that index. One that is too slow for that answers all the same, and is behind until it has
// caught up: it holds its clients' requests back (receive.go). Either way, no client sees the old state on a broker that
// has answered.
//
// A broker that is cut off hears no announcement. So before it does what cannot be undone, such as deleting by retention,
// a broker asks the controller for its index and waits for that image (catch_up.go).
//
// Each mutex guards memory only, and none is held while another of this package is taken.
//
// Read send.go first. This package is not a supported API.
package announce
