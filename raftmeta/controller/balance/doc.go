// Package balance plans where replicas and leaders should go. It only plans: package balancer gathers its input, and the
// controller carries the moves out as reassignments. It is not a supported API.
//
// A plan is made in three steps:
//  1. Every partition leaves the brokers that must be emptied, gets enough replicas and spans as many racks as it can
//     (constraints.go).
//  2. Replicas move until the brokers' bytes, write rates and numbers of replicas are within a tolerance of each other (even.go).
//  3. The brokers get equal numbers of preferred leaders, and then of leaders' traffic. That copies nothing (leaders.go).
//
// The three measures of step 2 can conflict, so they are weighed in one sum of squares, in which bytes count most. Every move
// lowers that sum. So plans that follow each other on unchanged sizes can never go round in a circle.
//
// The package does no I/O and takes no locks, and equal inputs give equal plans. Read balance.go first.
package balance
