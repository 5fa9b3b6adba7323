// Package quorum runs Raft for the metadata log: it elects the controller, replicates what the controller appends, and
// applies it to the image.
//
// The algorithm is that of hashicorp/raft. This package supplies its state machine and transport, and adds four things:
//   - An election starts at once when the leader's process is known to have ended, without waiting for a timeout, and a
//     leader whose disk hangs has another voter take over (election.go).
//   - A newcomer is an observer, and gets a vote only once it has caught up (membership.go, promotion.go).
//   - The leader knows when a majority last answered it, which bounds the leases that it may grant (transport.go).
//   - The node remembers the last entry that it knew to be committed, and how far the others had got (progress.go).
//
// Invariants:
//   - Only the state machine writes the image.
//   - Members change one at a time, as in section 4.1 of Ongaro's thesis, and only through a Leadership.
//   - No callback from Raft blocks, since most run on Raft's main goroutine.
//
// Each mutex guards memory only, and none is held while another is taken.
//
// Read quorum.go first, and then election.go. This package is not a supported API.
package quorum
