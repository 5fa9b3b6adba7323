package raftmeta

import (
	"sync"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// leases is what one controller remembers of brokers' heartbeats. They are
// recorded outside its loop, so a slow commit makes no broker look silent.
type leases struct {
	timeout time.Duration

	mu      sync.Mutex
	brokers map[int32]*lease
	ranAt   time.Time // when this process was last seen to be running
}

type lease struct {
	epoch    int64
	end      time.Time
	heard    time.Time // the last heartbeat; zero if this controller has had none
	unfenced time.Time
	revoked  bool // the broker is being fenced, or has been
	seed     bool

	// clockOrigin is when this node started, by the clock in the last heartbeat; zero if that had no time.
	clockOrigin time.Time
	clockHeard  time.Time
}

func newLeases(timeout time.Duration) *leases {
	return &leases{timeout: timeout, brokers: map[int32]*lease{}, ranAt: time.Now()}
}

// with runs f on the broker's lease. A broker new to this controller gets a whole one.
func (ls *leases) with(b *image.Broker, f func(*lease)) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.brokers[b.ID]
	if l == nil || l.epoch != b.Epoch {
		fresh := &lease{epoch: b.Epoch, end: time.Now().Add(ls.timeout)}
		if l == nil || l.epoch < b.Epoch { // else the caller's image is behind
			ls.brokers[b.ID] = fresh
		}
		l = fresh
	}
	f(l)
}

func (ls *leases) get(b *image.Broker) (l lease) {
	ls.with(b, func(held *lease) { l = *held })
	return l
}

// inherit counts the previous controller's lease from when it was last heard.
// Its own ran from its last contact with the quorum, so the election was part
// of it. It keeps enough to find the new controller.
func (ls *leases) inherit(b *image.Broker, heard time.Time) {
	if !heard.IsZero() {
		left := max(ls.timeout+pingInterval-time.Since(heard), ls.timeout/3)
		ls.with(b, func(l *lease) { l.end = time.Now().Add(left) })
	}
}

// renew records a heartbeat, and reports whether the broker may count on its lease.
func (ls *leases) renew(b *image.Broker, seed bool) (granted bool) {
	ls.with(b, func(l *lease) {
		l.heard, l.end, l.seed = time.Now(), time.Now().Add(ls.timeout), seed
		granted = !l.revoked && !b.Fenced
	})
	return granted
}

func (ls *leases) restore(b *image.Broker) {
	ls.with(b, func(l *lease) { l.unfenced, l.end, l.revoked = time.Now(), time.Now().Add(ls.timeout), false })
}

// forgivePause gives back the time since its last call, if that is so long that the whole process must have stood
// still and could not have heard anyone.
func (ls *leases) forgivePause() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	gap := time.Since(ls.ranAt)
	ls.ranAt = time.Now()
	if gap <= 3*patrolInterval {
		return
	}
	for _, l := range ls.brokers {
		l.end = time.Now().Add(min(time.Until(l.end)+gap, ls.timeout))
	}
}

// watchForPauses runs beside the controller's loop, so that a slow commit is not taken for a pause.
func (l *leadership) watchForPauses() {
	for {
		changed := l.changed.next()
		l.leases.forgivePause()
		var tick <-chan time.Time
		if len(l.members()) > 1 {
			tick = time.After(patrolInterval)
		}
		select {
		case <-tick:
		case <-changed:
		case <-l.ended:
			return
		}
	}
}

// revoke ends the lease of a broker that is dead or silent, and says which.
func (ls *leases) revoke(b *image.Broker, to link) (reason string) {
	ls.with(b, func(l *lease) {
		if to.dead == b.Incarnation && to.diedAt.After(l.unfenced) {
			reason = "its process has ended"
		} else if !time.Now().Before(l.end) {
			reason = "its heartbeats have stopped"
		}
		l.revoked = reason != ""
	})
	return reason
}

// patrol fences the brokers that are dead or silent.
func (l *leadership) patrol(img *image.Image) ([]image.Record, error) {
	l.leases.forgivePause() // after a pause, the patrol may be the first to run
	d := draft{image: img}
	for _, b := range img.Brokers() {
		if b.Fenced || b.Incarnation == l.incarnation {
			continue
		}
		reason := l.leases.revoke(b, l.peers.link(server{NodeID: b.ID, DirectoryID: b.DirectoryID}))
		if reason == "" {
			continue
		}
		l.log.Info().Int32("broker", b.ID).Msg("fencing a broker: " + reason)
		err := d.add(func(img *image.Image) ([]image.Record, error) {
			return controller.Fence(img, controller.Member{ID: b.ID, Epoch: b.Epoch})
		})
		if err != nil {
			return nil, err
		}
	}
	return d.records, nil
}

// grant returns the lease that a broker may count on. It runs from the last
// contact with the quorum, since a successor may have been elected after that.
func (l *leadership) grant() time.Duration {
	return max(0, l.leases.timeout-l.transport.sinceQuorum(l.term))
}
