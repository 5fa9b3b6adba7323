package audit

import (
	"net/netip"
	"time"

	"github.com/klamm-mq/klamm/internal/ocsf"
)

// Noise is the events that a client can cause at will with few rights or none, such as failed logins. Since a full queue stops
// everybody's logins and changes, noise never gets the queue's last quarter. It is also rationed by address, to spare the disk.

const (
	// These bound the different events of one type that an address can cause in a noiseWindow. Further ones are only counted.
	maxFailedLoginsPerAddress = 300
	maxNoisePerAddress        = 1000

	noiseWindow = time.Minute
	// maxNoiseSources bounds the addresses that are remembered. The events of further ones are only counted.
	maxNoiseSources = 10_000
)

// noiseBudget counts the noise that has been queued with its names since a moment.
type noiseBudget struct {
	since time.Time
	spent map[noiseSource]int
}

type noiseSource struct {
	eventType Type
	address   netip.Addr
}

// isNoise leaves out the work of super users, who are served even while the queue is full and so must be recorded in full.
func (l *Log) isNoise(e *Event) bool {
	if e.isRefusal() {
		return true
	}
	cameToNothing := e.Status == ocsf.StatusFailure && (e.Type == Management || e.Type == Describe)
	return (cameToNothing || e.Routine) && !l.isSuperUser(e.Principal)
}

// spend reports whether the event may keep its names, and counts it if so.
func (b *noiseBudget) spend(e *Event) bool {
	if time.Since(b.since) >= noiseWindow {
		b.since, b.spent = time.Now(), map[noiseSource]int{}
	}
	limit := maxNoisePerAddress
	if e.isFailedLogin() {
		limit = maxFailedLoginsPerAddress
	}

	source := noiseSource{e.Type, e.Address}
	spent, isKnown := b.spent[source]
	if spent >= limit || !isKnown && len(b.spent) >= maxNoiseSources {
		return false
	}
	b.spent[source]++
	return true
}

// withoutNames keeps only what a client cannot vary at will, so that the event folds with its like.
func withoutNames(e Event) Event {
	bare := Event{
		Type: e.Type, Actor: Actor{Principal: e.Principal, Address: e.Address, Listener: e.Listener}, Operation: "Various",
		Status: e.Status, Reason: "too many different events to list", isSummary: true,
	}
	if e.isFailedLogin() {
		bare.Principal, bare.Operation = "", Logon
	}
	return bare
}
