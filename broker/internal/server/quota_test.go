package server

import (
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestChangeOfOneQuotaLeavesOtherAccountsAlone(t *testing.T) {
	s := New(Options{})
	img := image.Empty()
	set := func(user string, rate int64) {
		entity := image.QuotaEntity{User: image.EntityName{Kind: image.EntityNamed, Name: user}}
		next, err := img.With(&image.QuotaRecord{Entity: entity, ProducerByteRate: rate})
		if err != nil {
			t.Fatal(err)
		}
		s.UpdateQuotas(img, next)
		img = next
	}
	expectDebt := func(user string, bytes int64, want time.Duration) {
		t.Helper()
		if got := s.quotas.Load().find(image.ProducerByteRate, user, "").charge(bytes, 0); got != want {
			t.Errorf("%s is %v over its quota, want %v", user, got, want)
		}
	}
	set("alice", 100)
	set("bob", 100)
	expectDebt("alice", 500, 5*time.Second)
	expectDebt("bob", 500, 5*time.Second)
	set("bob", 1000)
	expectDebt("alice", 0, 5*time.Second)
	expectDebt("bob", 1000, time.Second)
	set("bob", 0)
	if a := s.quotas.Load().find(image.ProducerByteRate, "bob", ""); a != nil {
		t.Errorf("a quota that was removed still has the rate %v", a.perSecond)
	}
}

// Each round begins with a paid account and a sweep that is due, so the sweep races with the charges.
func TestASweepLosesNoCharge(t *testing.T) {
	const clients = 8
	all := &quotas{}
	for round := range time.Duration(500) {
		now := (round + 1) * 2 * sweepInterval
		charge := func(bytes int64) time.Duration {
			return (&account{quotas: all, key: 1, perSecond: 1, maxExcess: maxThrottle}).charge(bytes, now)
		}
		var running sync.WaitGroup
		for range clients {
			running.Go(func() { charge(1) })
		}
		running.Wait()
		if debt, count := charge(0), all.accountCount.Load(); debt != clients*time.Second || count != 1 {
			t.Fatalf("the debt is %v, and %d accounts are counted", debt, count)
		}
	}
}
