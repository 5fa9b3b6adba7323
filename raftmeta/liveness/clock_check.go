package liveness

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	// maxClockRoundTrip keeps the delay of a heartbeat from being taken for skew.
	maxClockRoundTrip = maxClockSkew / 4
	// clockGracePeriod lets brokers whose clocks were stepped together all be heard before one of them counts as sick.
	clockGracePeriod = time.Second
	// firstVerdictPoll keeps brokers that start together from waiting a whole heartbeat for each other's time.
	firstVerdictPoll = 10 * time.Millisecond
)

// ClockCheck runs on each broker, and acts on the controller's verdicts on that broker's clock. A clock that the majority
// has not confirmed deletes and delivers nothing (TestSteppedClockDeletesAndDeliversNothing), and one that goes on
// disagreeing makes the broker sick.
type ClockCheck struct {
	wall   *clock.Clock
	health *Health
	log    zerolog.Logger

	// Only the goroutine that sends the heartbeats uses these.
	alone         bool      // There is no other broker, so the clock follows every step.
	everConfirmed bool      // The clock has been trusted at some time since the start.
	disputedSince time.Time // It is zero unless the last verdict showed a disagreement.
}

// NewClockCheck returns a ClockCheck that reports a wrong clock to brokerHealth.
func NewClockCheck(wall *clock.Clock, brokerHealth *Health, log zerolog.Logger) *ClockCheck {
	return &ClockCheck{wall: wall, health: brokerHealth, log: log}
}

// Read returns the time to put into a heartbeat. It is the system's, right or wrong.
func (c *ClockCheck) Read() clock.Reading { return c.wall.Read() }

// HeartbeatInterval shortens the usual interval while the clock waits to be confirmed.
func (c *ClockCheck) HeartbeatInterval(usual time.Duration) time.Duration {
	if c.wall.Trusted() {
		return usual
	}
	return min(usual, clock.RecheckInterval)
}

// AwaitFirstVerdict asks for heartbeats until the clock is trusted, for clockGracePeriod at most. A starting broker that led
// before then would hide delayed records that its predecessor has shown.
func (c *ClockCheck) AwaitFirstVerdict(ctx context.Context) {
	began := time.Now()
	for !c.wall.Trusted() && time.Since(began) < clockGracePeriod {
		c.health.urgent.Fire()
		if !retry.Sleep(ctx, nil, firstVerdictPoll) {
			return
		}
	}
}

// SetAlone has the clock follow every step for as long as there is no other broker to ask.
func (c *ClockCheck) SetAlone(alone bool) {
	switch {
	case alone:
		c.wall.Follow()
		c.everConfirmed = true
		c.disputedSince = time.Time{}
		c.setWrong(false, 0)
	case c.alone:
		// A second broker has joined. The present time stays trusted, but the next step needs to be confirmed.
		c.wall.Confirm(c.wall.Read())
	}
	c.alone = alone
}

// ApplyVerdict acts on the answer to a heartbeat that carried the reading, and took so long to be answered.
func (c *ClockCheck) ApplyVerdict(reading clock.Reading, roundTrip time.Duration, verdict *rpc.ClockVerdict) {
	if roundTrip > maxClockRoundTrip {
		return
	}
	if verdict == nil {
		// A controller of the first release compares no clocks. The time at the start is believed, and no step after it.
		verdict = &rpc.ClockVerdict{Right: !c.everConfirmed}
	}
	switch {
	case verdict.Right:
		c.wall.Confirm(reading)
		c.everConfirmed = true
	case verdict.Wrong:
		c.wall.Doubt()
	}

	disagrees := verdict.Wrong || verdict.Ahead.Abs() > maxClockSkew
	if c.wall.Trusted() || !disagrees {
		c.disputedSince = time.Time{}
		c.setWrong(false, 0)
		return
	}
	c.noteDispute(reading, verdict)
}

// noteDispute acts on a verdict by which this broker's clock is far from the others'.
func (c *ClockCheck) noteDispute(reading clock.Reading, verdict *rpc.ClockVerdict) {
	if c.disputedSince.IsZero() {
		c.disputedSince = time.Now()
	}
	lasting := time.Since(c.disputedSince) >= clockGracePeriod

	// The clock counts on from the time before a step. That is more exact than any time that comes over the network, so it
	// is replaced only if it too is far from the majority's.
	majorityTime := reading.Time.Add(-verdict.Ahead)
	farOff := c.wall.Now().Sub(majorityTime).Abs() > maxClockSkew
	certain := verdict.Wrong && (lasting || !c.everConfirmed)
	if farOff && certain {
		c.wall.Correct(reading, verdict.Ahead)
	}
	if lasting {
		c.setWrong(true, verdict.Ahead)
	}
}

// setWrong logs a change in the clock's health, and has it sent to the controller at once.
func (c *ClockCheck) setWrong(wrong bool, ahead time.Duration) {
	if c.health.wrongClock.Swap(wrong) == wrong {
		return
	}
	if wrong {
		c.log.Error().Str("ahead", ahead.Round(time.Second).String()).Msg("this broker's clock disagrees with the other brokers'; " +
			"it hands over what they can take, and deletes and delivers nothing by time")
	} else {
		c.log.Info().Msg("this broker's clock agrees with the other brokers' again")
	}
	c.health.urgent.Fire()
}
