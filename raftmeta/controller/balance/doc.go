// Package balance plans where replicas and leaders should go, for `klamm cluster rebalance` and `klamm cluster drain`. It only
// plans: the caller carries the moves out as reassignments. It is not a supported API.
//
// A plan meets these aims, each as far as the ones before it allow:
//  1. Each partition spans as many racks as it can.
//  2. Brokers hold equal numbers of replicas, in that the sum of their squares is the least possible.
//  3. The fewest replicas are copied.
//  4. Brokers lead equal numbers of partitions, with the fewest changes of leader.
//
// Among equal choices it prefers those that spread each topic, and then those that move small partitions.
//
// The package does no I/O and takes no locks, and equal inputs give equal plans. Read balance.go first. It states the
// problem, and flow.go solves it, once for the replicas and once for the leaders.
package balance
