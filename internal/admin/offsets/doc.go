// Package offsets finds the offsets that a user means, and moves a group to them. The CLI and the console share it. It is a client:
// it works through kgo with its caller's rights, and has no state and no locks. Read position.go first.
package offsets
