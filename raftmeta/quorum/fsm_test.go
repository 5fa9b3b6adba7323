package quorum

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// A voter that missed a growth may catch up by snapshot and then become the controller. Unless it knows how large the quorum
// has been, it leaves the place of a removed voter empty.
func TestInstalledSnapshotTellsHowManyVotersThereWere(t *testing.T) {
	stores, err := raftstore.Guard(raftstore.NewMemStores(), func(err error) { t.Error(err) }, func() {})
	if err != nil {
		t.Fatal(err)
	}
	q := &Quorum{cfg: Config{Stores: stores, Images: image.NewFeed(), Changed: new(notify.Signal)}}
	var members []Member
	for id := range int32(5) {
		members = append(members, Member{rpc.Server{NodeID: id}, true})
	}
	_, transport := raft.NewInmemTransport("")
	sink, err := stores.Create(raft.SnapshotVersionMax, 10, 1, ConfigurationOf(members), 9, transport)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(image.Empty().WriteSnapshot(sink), sink.Close()); err != nil {
		t.Fatal(err)
	}
	_, source, err := stores.Open(sink.ID())
	if err != nil {
		t.Fatal(err)
	}

	if err := (&fsm{quorum: q}).Restore(source); err != nil || q.progress.get().MostVoters != 5 {
		t.Errorf("the node knows of %d voters (%v), want 5", q.progress.get().MostVoters, err)
	}
}
