// Package manage changes topics, users, ACLs and quotas where that takes more than one call of kadm. The CLI and the console share it.
// It is a client: it works through kgo with its caller's rights, and has no state and no locks.
package manage
