// Package simnet is an in-memory TCP network for tests. It runs on the real clock or inside a testing/synctest bubble, and starts no
// goroutine. Real sockets would stop a bubble's clock, and net.Pipe has no buffer, so it can deadlock peers that pipeline requests.
//
// A Network holds named Hosts, which listen and dial. Faults strike a link (Cut, SetLatency, Reset), a host (Pause, Kill, PowerOff,
// NewIP) or chosen writes (Intercept). Whatever the fault, a connection stays a reliable ordered stream, as in TCP: its bytes are
// delayed or it ends, and it never has a hole.
//
// Nothing moves bytes. A write queues them with their time of arrival, and the reader takes them once that time has come and no
// fault is in the way. Whoever begins or ends a fault wakes every waiting call, which then looks again.
//
// One mutex, Network.mu, guards every field that changes, in all types. It is never held while waiting or while a filter runs. A Read
// or Write takes its waiter's inUse channel before that mutex.
//
// Read network.go first, and then pipe.go.
package simnet
