package liveness

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// maxClockSkew is how far a broker's clock may be from those of the majority.
const maxClockSkew = 5 * time.Second

// CompareClock runs on the controller. It records the time in a broker's heartbeat, and compares it with the other brokers'.
// The controller's own clock counts no more than any other. The verdict is nil if the heartbeat gave no time.
func (ls *Leases) CompareClock(img *image.Image, from *image.Broker, nowMs int64) *rpc.ClockVerdict {
	var origin time.Time
	if nowMs != 0 {
		origin = time.UnixMilli(nowMs).Add(-time.Since(ls.created))
	}
	ls.update(from, func(l *lease) {
		l.clockOrigin = origin
		l.clockHeardAt = time.Now()
	})
	if nowMs == 0 {
		return nil
	}

	var ahead []time.Duration
	clocks := 1
	for _, id := range img.Members() {
		if id == from.ID {
			continue
		}
		broker := img.Broker(id)
		var other lease
		if broker != nil {
			other = ls.get(broker)
		}

		heard := time.Since(other.clockHeardAt) < ls.timeout
		switch {
		case heard && other.clockOrigin.IsZero():
			// It runs a release that sends no time, so it can never be part of a majority.
		case heard:
			clocks++
			ahead = append(ahead, origin.Sub(other.clockOrigin))
		case broker.Active() || slices.Contains(img.Voters(), id):
			// It counts although it is silent, or a new controller would take the first clock that it hears for the majority.
			clocks++
		}
	}
	return new(compareClocks(ahead, clocks))
}

// compareClocks judges one of so many clocks by how far it is ahead of each other one that was heard. Those that are too far
// behind it and too far ahead of it are counted apart, so the median clock is right even where no two agree.
func compareClocks(ahead []time.Duration, clocks int) rpc.ClockVerdict {
	var earlier, later int
	for _, lead := range ahead {
		if lead > maxClockSkew {
			earlier++
		} else if lead < -maxClockSkew {
			later++
		}
	}

	heard := len(ahead) + 1
	against := max(earlier, later)
	verdict := rpc.ClockVerdict{Right: heard-against > clocks/2, Wrong: against > clocks/2}
	if len(ahead) > 0 {
		slices.Sort(ahead)
		verdict.Ahead = ahead[(len(ahead)-1)/2]
	}
	return verdict
}
