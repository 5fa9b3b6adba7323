package server

import (
	"testing"
	"time"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestChangeOfOneQuotaLeavesOtherAccountsAlone(t *testing.T) {
	var s Server
	img := image.Empty()
	set := func(user string, rate int64) {
		entity := image.QuotaEntity{User: image.EntityName{Kind: image.EntityNamed, Name: user}}
		next, err := img.With(&image.QuotaRecord{Entity: entity, ProducerByteRate: rate})
		if err != nil {
			t.Fatal(err)
		}
		s.UpdateQuotas(img, next, 0)
		img = next
	}
	expectDebt := func(user string, bytes int, want time.Duration) {
		t.Helper()
		if got := s.quotas.Load().find(user, "", true).charge(bytes, 0); got != want {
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
	if a := s.quotas.Load().find("bob", "", true); a != nil {
		t.Errorf("a quota that was removed still has the rate %d", a.bytesPerSecond)
	}
}
