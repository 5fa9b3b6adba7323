package replica

import "time"

// MayHoldIdleFetch reports whether this broker can do without a further fetch from the follower for the time d. It needs
// recent fetches for two things: to go on leading once its lease has lapsed, and to admit an idle follower to an ISR. The scans
// do the latter after a change of some broker's state.
func (m *Manager) MayHoldIdleFetch(follower int32, d time.Duration) bool {
	settled := time.Since(*m.brokersChangedAt.Load()) > 2*m.scanInterval()
	return settled && m.image.Load().Broker(follower).Active() && m.Cluster.LeaseOutlasts(d)
}
