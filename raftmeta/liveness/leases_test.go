package liveness

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const testTimeout = 3 * time.Second

// runFor passes time in a process that does not stand still.
func runFor(leases *Leases, d time.Duration) {
	for range d / CheckInterval {
		time.Sleep(CheckInterval)
		leases.ForgivePause(time.Now())
	}
}

func TestLeaseEndsAfterSilenceButNotAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leases := NewLeases(testTimeout)
		broker := &image.Broker{ID: 2, Epoch: 1, Incarnation: [16]byte{1}}
		leases.Renew(broker, &rpc.Heartbeat{})
		runFor(leases, testTimeout-time.Second)
		time.Sleep(time.Minute)
		leases.ForgivePause(time.Now())
		if reason := leases.Revoke(broker, Link{}); reason != "" {
			t.Fatalf("after a pause of the controller, %s", reason)
		}

		runFor(leases, time.Second)
		if leases.Revoke(broker, Link{}) == "" || leases.Renew(broker, &rpc.Heartbeat{}) {
			t.Fatal("the lease has outlived its timeout, or a late heartbeat has revived it")
		}
		leases.Reinstate(broker)
		if !leases.Renew(broker, &rpc.Heartbeat{}) {
			t.Fatal("an unfenced broker gets no lease")
		}
	})
}

func TestOnlyARefusalOrAnotherProcessProvesDeath(t *testing.T) {
	link := Link{Addr: "a:1", Incarnation: [16]byte{1}}
	for name, test := range map[string]struct {
		dialed   string
		answered byte
		err      error
		dead     bool
	}{
		"the same process answers": {"a:1", 1, nil, false},
		"another process answers":  {"b:1", 2, nil, true},
		"refused":                  {"a:1", 0, syscall.ECONNREFUSED, true},
		"refused elsewhere":        {"b:1", 0, syscall.ECONNREFUSED, false},
		"another node is there":    {"a:1", 0, peer.ErrServer, true},
		"silence":                  {"a:1", 0, context.DeadlineExceeded, false},
	} {
		if dead := link.provenDeadBy(test.dialed, peer.Identity{Incarnation: [16]byte{test.answered}}, test.err); dead != test.dead {
			t.Errorf("%s: dead is %t", name, dead)
		}
	}
}

func TestBrokerLeaseCountsFromTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := NewBrokerLease(testTimeout)
		sentAt := time.Now()
		time.Sleep(time.Second)
		lease.Extend(sentAt, testTimeout)
		lease.Extend(sentAt, time.Millisecond) // A shorter grant takes nothing away.
		validAtFirst := lease.Valid()
		time.Sleep(testTimeout - time.Second)
		if !validAtFirst || lease.Valid() {
			t.Fatalf("the lease is valid at first: %t, and at its end: %t", validAtFirst, lease.Valid())
		}
	})
}
