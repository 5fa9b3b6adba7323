// Package balancer is the controller's part that decides when replicas should move. It asks the brokers what they hold, has package
// balance make a plan of that, and keeps the plan going. It is not a supported API.
//
// A Balancer lives for one term of one controller. A running plan is in the metadata, and the next controller takes it up. What
// is lost with the controller is only previews, traffic rates, and how long a broker has been down or a plan has stood still.
//
// # Invariants
//
//   - Nothing slow runs in the controller's loop. Planning happens on a request's goroutine or on this package's own, and only
//     its result is proposed. Each move is checked against the metadata again when it begins.
//   - Brokers are asked for their sizes and never send them unasked, and none of that enters the Raft log. Without a plan and
//     without auto.balance.enable, the package sends nothing and runs no goroutine.
//   - At most one plan is made at a time, and at most one runs.
//
// Balancer.mu guards memory only, and no other lock is taken under it. Read balancer.go first, then preview.go and auto.go.
package balancer
