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
		return errors.Join(ctx.Err(), b.standing())
	}
}

// readiness returns why the broker is not ready, or nil. WaitReady asks less, since a sick broker serves what it can.
func (b *Broker) readiness() error {
	if isClosed(b.serving) && !b.stopping.Load() {
		if s := b.meta.Sickness(); s != image.Well {
			return fmt.Errorf("sick: %s", s)
		}
	}
	return b.standing()
}

// standing returns why the broker is not a full member of the cluster, or nil. Catching up counts only
// once: a follower that lags later on still serves what it leads.
func (b *Broker) standing() error {
	if b.stopping.Load() {
		return errStopping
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

func check(probe func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := probe(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
