package liveness

import (
	"sync"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	// CheckInterval is how often a controller that has other brokers must call ForgivePause, and look for leases to revoke.
	CheckInterval = 100 * time.Millisecond
	// maxOrdinaryGap is the longest time between two calls of ForgivePause that is not taken for a pause of the process.
	maxOrdinaryGap = 3 * CheckInterval
)

// Leases is what one controller remembers of the brokers' heartbeats. None of it is in the log, so a new controller starts
// with a whole lease for everyone. Heartbeats are recorded outside the controller's loop, so a slow commit makes no broker
// look silent.
type Leases struct {
	timeout time.Duration // It is broker.session.timeout.ms.
	created time.Time

	mu      sync.Mutex // It guards the fields below.
	brokers map[int32]*lease
	ranAt   time.Time // It is when this process was last seen to be running.
}

// lease belongs to one registration of one broker.
type lease struct {
	epoch      int64
	end        time.Time
	heardAt    time.Time // It is the time of the last heartbeat, and is zero if this controller has had none.
	unfencedAt time.Time
	revoked    bool // The broker is being fenced, or has been.
	seed       bool // The last heartbeat said that the broker's own --peers lists it.

	witnesses *rpc.Witnesses // They are from the last heartbeat.
	unheard   bool           // They have all confirmed its silence, and it has not been granted anything since.

	// clockOrigin is when the Leases were created, by the clock in the last heartbeat. Two brokers' origins differ by as
	// much as their clocks do, whenever each was heard. It is zero if the heartbeat gave no time.
	clockOrigin  time.Time
	clockHeardAt time.Time
}

// NewLeases returns the leases of a controller that has just been elected.
func NewLeases(timeout time.Duration) *Leases {
	return &Leases{timeout: timeout, created: time.Now(), brokers: map[int32]*lease{}, ranAt: time.Now()}
}

// update runs change on the broker's lease, under the lock. A registration that is new to this controller gets a whole lease.
func (ls *Leases) update(broker *image.Broker, change func(*lease)) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	held := ls.brokers[broker.ID]
	if held != nil && held.epoch == broker.Epoch {
		change(held)
		return
	}

	fresh := &lease{epoch: broker.Epoch, end: time.Now().Add(ls.timeout)}
	// A caller whose image is behind names an older registration, which must not displace the newer one's lease.
	if held == nil || held.epoch < broker.Epoch {
		ls.brokers[broker.ID] = fresh
	}
	change(fresh)
}

func (ls *Leases) get(broker *image.Broker) (copied lease) {
	ls.update(broker, func(l *lease) { copied = *l })
	return copied
}

// LastHeartbeat returns when the broker's last heartbeat came, which is zero if none has come to this controller, and whether
// it said that the broker's own --peers lists the broker.
func (ls *Leases) LastHeartbeat(broker *image.Broker) (at time.Time, seed bool) {
	held := ls.get(broker)
	return held.heardAt, held.seed
}

// ShortenForPreviousController counts the previous controller's lease from when it last answered a ping, so that its
// partitions do not wait for an election and then for a whole lease.
//
// That is safe because it counted its own lease from its last contact with a majority. It is still left a third of a lease,
// so that it can find the new controller if it is alive.
func (ls *Leases) ShortenForPreviousController(broker *image.Broker, link Link) {
	if link.LastHeard.IsZero() {
		return
	}
	// It may have been in contact for up to one pingInterval after the last ping that it answered.
	left := max(ls.timeout+pingInterval-time.Since(link.LastHeard), ls.timeout/3)
	ls.update(broker, func(l *lease) { l.end = time.Now().Add(left) })
}

// Renew records a heartbeat, and reports whether the broker may count on its lease. Once Revoke has chosen a broker, it may
// not, even though the fencing is yet to be committed.
func (ls *Leases) Renew(broker *image.Broker, heartbeat *rpc.Heartbeat) (granted bool) {
	ls.update(broker, func(l *lease) {
		l.heardAt = time.Now()
		l.end = l.heardAt.Add(ls.timeout)
		l.seed = heartbeat.Seed
		l.witnesses = heartbeat.Witnesses
		l.unheard = l.unheard && l.revoked
		granted = !l.revoked && !broker.Fenced
	})
	return granted
}

// Reinstate gives a whole lease to a broker that is being unfenced.
func (ls *Leases) Reinstate(broker *image.Broker) {
	ls.update(broker, func(l *lease) {
		l.unfencedAt = time.Now()
		l.end = l.unfencedAt.Add(ls.timeout)
		l.revoked = false
		l.unheard = false
	})
}

// Witnesses returns those that the broker has named to this controller, or nil.
func (ls *Leases) Witnesses(broker *image.Broker) *rpc.Witnesses { return ls.get(broker).witnesses }

// MarkUnheard has the broker's lease revoked, since its witnesses heard nothing from it for its limit after the given time. It
// does nothing if this controller has given the broker a lease since then.
func (ls *Leases) MarkUnheard(broker *image.Broker, since time.Time) {
	ls.update(broker, func(l *lease) {
		if !l.heardAt.After(since) && !l.unfencedAt.After(since) {
			l.unheard = true
		}
	})
}

// Grant returns how long a broker may count on the lease that it has just renewed. The time since a majority last answered
// this controller is taken off, since a successor may have been elected, and begun its own count, at any moment after that.
func (ls *Leases) Grant(sinceMajorityAnswered time.Duration) time.Duration {
	return max(0, ls.timeout-sinceMajorityAnswered)
}

// Revoke ends the lease of a broker that is dead or silent, and says which. It returns "" for any other broker.
func (ls *Leases) Revoke(broker *image.Broker, link Link) (reason string) {
	ls.update(broker, func(l *lease) {
		// A broker that has asked to be unfenced since it was taken for dead is evidently alive.
		dead := link.DeadIncarnation == broker.Incarnation && link.DiedAt.After(l.unfencedAt)
		switch {
		case dead:
			reason = "its process has ended"
		case l.unheard:
			reason = "no voter hears it"
		case !time.Now().Before(l.end):
			reason = "its heartbeats have stopped"
		}
		l.revoked = reason != ""
	})
	return reason
}

// ForgivePause is told that the process is running at now. If it was last told so long ago that the whole process must have
// stood still, no heartbeat could be heard in that time, and the time is given back to every lease.
func (ls *Leases) ForgivePause(now time.Time) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	gap := now.Sub(ls.ranAt)
	ls.ranAt = now
	if gap <= maxOrdinaryGap {
		return
	}
	for _, l := range ls.brokers {
		l.end = now.Add(min(l.end.Sub(now)+gap, ls.timeout))
	}
}
