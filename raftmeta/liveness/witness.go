package liveness

import (
	"sync"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
)

// One node that hears nothing from a broker cannot tell whether the fault is the broker's, the link's or its own, and so the
// controller waits for a whole session. But a broker also pings each voter, and names those voters in its heartbeats as its
// witnesses. If none of them has heard it during one and the same stretch of time, the fault is the broker's, and the
// controller fences it much sooner.
//
// That is safe because the broker got no answer to anything that reached a witness in that stretch. Its contact has
// therefore ended, and only the controller's grant restores it (broker_lease.go).

const (
	// MinWitnesses keeps the controller from being the only one.
	MinWitnesses = 2
	// minSilenceLimit lets a broker miss two pings to every witness.
	minSilenceLimit = 3 * pingInterval
	// maxListeningGap is the longest that a running voter goes without hearing from anyone, since the others ping it.
	maxListeningGap = pingInterval * 3 / 2
	// maxHeardNodes bounds what a Witness remembers.
	maxHeardNodes = 4096
)

// SilenceLimit returns for how long all of a broker's witnesses must have heard nothing. It follows the session timeout, so
// that one setting makes a cluster more patient in both ways.
func SilenceLimit(sessionTimeout time.Duration) time.Duration {
	return max(sessionTimeout/4, minSilenceLimit)
}

// Witness remembers when this node last heard from each of the others.
type Witness struct {
	mu    sync.Mutex // It guards the fields below.
	nodes map[int32]hearing
	// heardAnyAt is when the last message came from any node. listeningSince is the end of the last long gap between two, in
	// which this node may have stood still or been cut off. No silence before that is held against anyone.
	heardAnyAt, listeningSince time.Time
}

type hearing struct {
	incarnation [16]byte
	at          time.Time
}

// Heard records a ping or a request from another node. It must be called before that is answered.
func (w *Witness) Heard(from peer.Identity) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if w.nodes == nil || len(w.nodes) == maxHeardNodes {
		w.nodes = map[int32]hearing{}
		w.listeningSince = now
	}
	if now.Sub(w.heardAnyAt) > maxListeningGap {
		w.listeningSince = now
	}
	w.heardAnyAt = now
	w.nodes[from.NodeID] = hearing{from.Incarnation, now}
}

// Silence returns for how long this node has been listening and has heard nothing from the other.
func (w *Witness) Silence(nodeID int32) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if now.Sub(w.heardAnyAt) > maxListeningGap {
		return 0
	}
	return min(now.Sub(w.nodes[nodeID].at), now.Sub(w.listeningSince))
}

// Silences returns the Silence of each of the nodes.
func (w *Witness) Silences(nodeIDs []int32) map[int32]time.Duration {
	silences := map[int32]time.Duration{}
	for _, id := range nodeIDs {
		silences[id] = w.Silence(id)
	}
	return silences
}

// hearsPingsOf reports whether that process is so regularly heard that there is no need to ping it.
func (w *Witness) hearsPingsOf(nodeID int32, incarnation [16]byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.nodes[nodeID]
	return last.incarnation == incarnation && time.Since(last.at) < 2*pingInterval
}
