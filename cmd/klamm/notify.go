package main

import (
	"context"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker"
)

// notify tells systemd of a change of state, as sd_notify(3) describes. It does nothing unless NOTIFY_SOCKET is set.
func notify(log zerolog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn().Err(err).Msg("cannot reach the service manager at NOTIFY_SOCKET")
	}
}

// notifyWhenReady ends the unit's start only when the replicas have caught up, so that restarting one broker after another with
// systemctl never takes two copies of a partition out of the ISR. It returns early if the broker stops.
func notifyWhenReady(log zerolog.Logger, b *broker.Broker) {
	notify(log, "STATUS=Joining the cluster and catching up; klamm ready says what is missing")
	if b.WaitReady(context.Background()) == nil {
		// The status is cleared, since it would go on saying "ready" of a broker that has fallen sick.
		notify(log, daemon.SdNotifyReady+"\nSTATUS=")
	}
}
