package fetch

import "time"

// In a large cluster nearly every broker follows every other, and each would send an empty fetch twice a second. So a leader
// with many idle followers holds each fetch for several of its waits. Records and watermarks do not wait for that.

const (
	// idleRepliesPerWait is about how many empty replies a leader sends in one replica.fetch.wait.max.ms.
	idleRepliesPerWait = 10
	// maxIdleHold is added to a fetch's own wait. It is below the silence after which a follower hangs up.
	maxIdleHold = 8 * time.Second
)

// idleHold says how much longer a follower's fetch may be held than it asked for.
type idleHold struct {
	// wait is what the request asked for. It is 0 if the fetch must not be held for longer, because it is a consumer's, or
	// because either side has a reason for an early reply.
	wait time.Duration
	// extensions counts the waits that were added.
	extensions int64
}

// maybeHoldLonger is called when the fetch's wait is over, and may move the deadline by another wait.
func (f *Fetch) maybeHoldLonger() {
	s, hold := f.service, &f.hold
	if hold.wait == 0 || time.Duration(hold.extensions+1)*hold.wait > maxIdleHold {
		return
	}
	// The second wait leaves time for the follower's next fetch to arrive.
	if !s.replicas.MayHoldIdleFetch(f.reader.ReplicaID, 2*hold.wait) {
		return
	}
	if hold.extensions >= s.waitingFollowers.Load()/idleRepliesPerWait {
		return
	}
	hold.extensions++
	f.deadline = time.Now().Add(hold.wait)
}
