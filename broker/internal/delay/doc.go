// Package delay is what delayed topics and schedules need of a partition's replicas. It is a replica.Extension, so that
// replication knows nothing of either. Package schedule delivers a schedule's records, and package storage keeps the state that
// is copied here. Read delay.go first.
//
// A delay (delivery.delay.ms) is one more bound on what consumers may read, beside the high watermark. Readers move that bound
// as they look, so a partition that nobody reads has no timer.
//
// Invariants:
//   - Only a leader takes the delay from the topic's settings. A follower takes it from the replies that bring the records,
//     however old its own metadata is. So a new leader knows either what was due when the delay last changed, or the delay before
//     that change. In neither case does it hide what its predecessor showed.
//   - A follower raises a schedule's floor only when it holds the records that justify it.
//   - A partition with no delay and no schedule sends no tags, and its reads cost one atomic load.
//
// Lock order: a partition's lock, then extension.mu. Nothing is locked under the latter.
package delay
