package liveness

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

func TestWitnessCountsOnlyTheTimeInWhichItListened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Witness
		listen := func(pings int) {
			for range pings {
				time.Sleep(pingInterval)
				w.Heard(peer.Identity{NodeID: 1})
			}
		}
		want := func(when string, silence time.Duration) {
			if got := w.Silence(2); got != silence {
				t.Fatalf("%s the silence is %v, want %v", when, got, silence)
			}
		}

		w.Heard(peer.Identity{NodeID: 2})
		listen(2)
		want("at first", 2*pingInterval)
		time.Sleep(time.Second)
		want("on waking", 0)
		listen(3)
		want("after a pause", 2*pingInterval)
	})
}

func TestOnlyAGrantRestoresTheContact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := NewBrokerLease(testTimeout)
		pingFor := func(witness int32) bool {
			for range SilenceLimit(testTimeout) / pingInterval {
				time.Sleep(pingInterval)
				lease.NotePingAnswered(witness, time.Now())
			}
			return lease.Valid()
		}
		grant := func() { lease.Extend(time.Now(), time.Hour) }

		grant()
		if !pingFor(9) {
			t.Fatal("a broker without witnesses has lost its lease before its session")
		}
		lease.ProposeWitnesses([]int32{1, 2})
		grant()
		if !pingFor(1) {
			t.Fatal("a witness's answers have not kept the lease")
		}
		lease.ProposeWitnesses([]int32{1, 3})
		if pingFor(3) {
			t.Fatal("a node that the controller may not know as a witness has kept the lease")
		}
		if pingFor(1) {
			t.Fatal("a witness has restored the lease")
		}
		grant()
		lease.SetWitnesses([]int32{1, 3})
		if !pingFor(3) {
			t.Fatal("a grant has not restored the lease")
		}
	})
}

func TestHeartbeatOverrulesTheWitnesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leases := NewLeases(testTimeout)
		broker := &image.Broker{ID: 2, Epoch: 1, Incarnation: [16]byte{1}}
		since := time.Now()
		time.Sleep(time.Millisecond)

		leases.MarkUnheard(broker, since)
		if !leases.Renew(broker, &rpc.Heartbeat{}) || leases.Revoke(broker, Link{}) != "" {
			t.Fatal("a heartbeat between the answers and the revocation has not kept the lease")
		}
		leases.MarkUnheard(broker, since)
		if leases.Revoke(broker, Link{}) != "" {
			t.Fatal("a heartbeat during the inquiry has not kept the lease")
		}
		leases.MarkUnheard(broker, time.Now())
		if leases.Revoke(broker, Link{}) == "" || leases.Renew(broker, &rpc.Heartbeat{}) || leases.Revoke(broker, Link{}) == "" {
			t.Fatal("an unheard broker has kept its lease, or a late heartbeat has revived it")
		}
	})
}
