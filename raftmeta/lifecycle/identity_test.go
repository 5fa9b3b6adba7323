package lifecycle

import (
	"errors"
	"testing"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

func TestIdentityOutlastsARestartAndSoDoesARefusal(t *testing.T) {
	var failure error
	stores, err := raftstore.Guard(raftstore.NewMemStores(), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	cfg := IdentityConfig{Self: rpc.Server{NodeID: 1}, Stores: stores, Fail: func(err error) { failure = err }}
	first, err := LoadIdentity(t.Context(), cfg)
	if err != nil || first.JoinCluster("ours") != nil {
		t.Fatalf("an empty node cannot join (%v)", err)
	}

	second, err := LoadIdentity(t.Context(), cfg)
	if err != nil || second.ClusterID() != "ours" || !errors.Is(second.JoinCluster("theirs"), peer.ErrCluster) {
		t.Fatalf("the node has forgotten its cluster (%v)", err)
	}

	second.StopForGood(peer.ErrOldCopy)
	_, err = LoadIdentity(t.Context(), cfg)
	if !errors.Is(failure, peer.ErrOldCopy) || err == nil || err.Error() != failure.Error() {
		t.Fatalf("the node stopped with %v, and the next start gave %v", failure, err)
	}
}

func TestTermsNeverFallAlongOneLog(t *testing.T) {
	committed := rpc.Position{Index: 5, Term: 3}
	for other, want := range map[rpc.Position]bool{
		{}: true, {Index: 4, Term: 2}: true, {Index: 5, Term: 3}: true, {Index: 9, Term: 3}: true, {Index: 6, Term: 4}: true,
		{Index: 4, Term: 4}: false, {Index: 5, Term: 2}: false, {Index: 5, Term: 4}: false, {Index: 6, Term: 2}: false,
	} {
		if got := inOneLog(other, committed); got != want {
			t.Errorf("%+v beside %+v gives %t", other, committed, got)
		}
	}
}
