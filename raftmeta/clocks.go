package raftmeta

import (
	"context"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// maxClockSkew is how far a broker's clock may be from those of the majority.
	maxClockSkew = 5 * time.Second
	// maxClockRoundTrip keeps a heartbeat's delay from being taken for skew.
	maxClockRoundTrip = maxClockSkew / 4
	// clockPatience lets brokers whose clocks were stepped together all be heard before one of them counts as sick.
	clockPatience = time.Second
	// firstVerdictPoll keeps brokers that start together from waiting a whole heartbeat for each other's time.
	firstVerdictPoll = 10 * time.Millisecond
)

// clockVerdict is how a heartbeat's clock compares with the other brokers'. With no majority it is neither right nor wrong.
type clockVerdict struct {
	Right, Wrong bool
	Ahead        time.Duration // of the median of the others that were heard
}

// compareClocks judges a clock by how far it is ahead of each other one that was heard. Counting those on either side
// apart makes the median right even where no two clocks agree.
func compareClocks(ahead []time.Duration, electorate int) clockVerdict {
	var v clockVerdict
	var earlier, later int
	for _, d := range ahead {
		if d > maxClockSkew {
			earlier++
		} else if d < -maxClockSkew {
			later++
		}
	}
	heard := len(ahead) + 1
	v.Right = heard-max(earlier, later) > electorate/2
	v.Wrong = max(earlier, later) > electorate/2
	if len(ahead) > 0 {
		slices.Sort(ahead)
		v.Ahead = ahead[(len(ahead)-1)/2]
	}
	return v
}

// judgeClock records a heartbeat's time and compares it. Voters and unfenced brokers count even while they are silent,
// so that a new controller does not take the first clock that it hears of for the majority.
func (l *leadership) judgeClock(img *image.Image, from *image.Broker, nowMs int64) *clockVerdict {
	var origin time.Time
	if nowMs != 0 {
		origin = time.UnixMilli(nowMs).Add(-time.Since(l.started))
	}
	l.leases.with(from, func(held *lease) { held.clockOrigin, held.clockHeard = origin, time.Now() })
	if nowMs == 0 {
		return nil
	}
	var ahead []time.Duration
	electorate := 1
	for _, id := range img.Members() {
		b := img.Broker(id)
		var other lease
		if b != nil {
			other = l.leases.get(b)
		}
		heard := time.Since(other.clockHeard) < l.leases.timeout
		switch {
		case id == from.ID:
		case heard && other.clockOrigin.IsZero(): // it runs a release that sends no time
		case heard:
			electorate++
			ahead = append(ahead, origin.Sub(other.clockOrigin))
		case b.Active() || slices.Contains(img.Voters(), id):
			electorate++
		}
	}
	return new(compareClocks(ahead, electorate))
}

// clockStanding is what the verdicts so far say of this broker's clock. Only the session's goroutine uses it.
type clockStanding struct {
	alone         bool // the clock follows every step
	confirmed     bool // at some time since the start
	disputedSince time.Time
}

// awaitClockVerdict keeps a starting broker from leading with a clock that is about to be confirmed: until then it
// would hide delayed records that its predecessor has shown.
func (n *Node) awaitClockVerdict(ctx context.Context) {
	for began := time.Now(); !n.cfg.Clock.Trusted() && time.Since(began) < clockPatience; {
		n.session.healthChanged.fire()
		if !pause(ctx, nil, firstVerdictPoll) {
			return
		}
	}
}

func (n *Node) heartbeatInterval() time.Duration {
	if n.cfg.Clock.Trusted() {
		return n.cfg.Settings.BrokerHeartbeatInterval
	}
	return min(n.cfg.Settings.BrokerHeartbeatInterval, clock.RecheckInterval)
}

// checkAlone has the clock follow every step for as long as there is no other broker to ask.
func (n *Node) checkAlone() (alone bool) {
	standing := &n.session.clock
	alone = len(n.members()) <= 1
	switch {
	case alone:
		n.cfg.Clock.Follow()
		*standing = clockStanding{confirmed: true}
		n.setWrongClock(false, 0)
	case standing.alone:
		n.cfg.Clock.Confirm(n.cfg.Clock.Read())
	}
	standing.alone = alone
	return alone
}

// heedClockVerdict acts on the answer to a reading. A controller of an older release gives none.
func (n *Node) heedClockVerdict(reading clock.Reading, v *clockVerdict) {
	wall, standing := n.cfg.Clock, &n.session.clock
	if v == nil {
		v = &clockVerdict{Right: !standing.confirmed}
	}
	switch {
	case v.Right:
		wall.Confirm(reading)
		standing.confirmed = true
	case v.Wrong:
		wall.Doubt()
	}
	if wall.Trusted() || v.Ahead.Abs() <= maxClockSkew && !v.Wrong {
		standing.disputedSince = time.Time{}
		n.setWrongClock(false, 0)
		return
	}
	if standing.disputedSince.IsZero() {
		standing.disputedSince = time.Now()
	}
	lasting := time.Since(standing.disputedSince) >= clockPatience
	// The time from before a step is more exact than any that comes over the network, so it stays while it is near enough.
	astray := wall.Now().Sub(reading.Time.Add(-v.Ahead)).Abs() > maxClockSkew
	if astray && v.Wrong && (lasting || !standing.confirmed) {
		wall.Correct(reading, v.Ahead)
	}
	if lasting {
		n.setWrongClock(true, v.Ahead)
	}
}

func (n *Node) setWrongClock(wrong bool, ahead time.Duration) {
	switch {
	case n.session.wrongClock.Swap(wrong) == wrong:
		return
	case wrong:
		n.log.Error().Str("ahead", ahead.Round(time.Second).String()).Msg("this broker's clock disagrees with the other brokers'; " +
			"it hands over what they can take, and deletes and delivers nothing by time")
	default:
		n.log.Info().Msg("this broker's clock agrees with the other brokers' again")
	}
	n.session.healthChanged.fire()
}
