package announce

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

func TestBrokerThatLacksAnAnnouncedIndexIsBehindAndThenStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed := image.NewFeed()
		forwarder := rpc.NewForwarder(rpc.NewPeers(t.Context(), rpc.Config{}), nil, nil)
		receiver := NewReceiver(ReceiverConfig{Forwarder: forwarder, Applied: feed, ActedOn: feed, Serving: func() bool { return true }})

		began := time.Now()
		receiver.Receive(t.Context(), 1)
		receiver.Receive(t.Context(), 2) // A broker that is behind already answers at once.
		if took := time.Since(began); took != applyTimeout || !receiver.Behind() || receiver.Stuck() {
			t.Fatalf("it answered after %v, and Behind is %t and Stuck %t", took, receiver.Behind(), receiver.Stuck())
		}
		time.Sleep(stuckAfter)
		if !receiver.Stuck() {
			t.Fatal("it is not stuck, although nothing is delivered")
		}
	})
}
