package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

var (
	errJoining  = errors.New("waiting to register with the controller")
	errFenced   = errors.New("fenced: the controller has not heard from this broker")
	errStopping = errors.New("stopping")
	// errWaitingToStop does not give the reason, which names a topic, because /readyz needs no login.
	errWaitingToStop = errors.New("stopping: serving on until that is safe")
)

// WaitReady blocks until the broker serves clients and its replicas have caught
// up. In a cluster that takes a quorum of the voters.
func (b *Broker) WaitReady(ctx context.Context) error {
	select {
	case <-b.caughtUp:
		return nil
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	case <-ctx.Done():
		return errors.Join(ctx.Err(), b.checkMembership())
	}
}

// checkReadiness returns why the broker is not ready, or nil. WaitReady asks less, since a sick broker serves what it can.
func (b *Broker) checkReadiness() error {
	if isClosed(b.serving) && !b.stopping.Load() {
		if sickness := b.meta.Sickness(); sickness != image.Well {
			return fmt.Errorf("sick: %s", sickness)
		}
	}
	return b.checkMembership()
}

// checkMembership returns why the broker is not a full member of the cluster, or nil. Catching up counts only
// once: a follower that lags later on still serves what it leads.
func (b *Broker) checkMembership() error {
	if b.stopping.Load() {
		return errStopping
	}
	if b.stopRequestedAt.Load() != nil {
		return errWaitingToStop
	}
	if !isClosed(b.serving) {
		return errJoining
	}
	if !b.images.Current().Broker(b.static.NodeID).Active() {
		return errFenced
	}
	if isClosed(b.caughtUp) {
		return nil
	}
	if n := b.replicas.Load().Behind(); n > 0 {
		return fmt.Errorf("catching up: %d replicas are not in sync yet", n)
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// healthHandler answers 200 while probe returns nil, and otherwise 503 with the reason.
func healthHandler(probe func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := probe(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
