package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (c *cluster) changeRemote(from int32, change RemoteChange) error {
	records, err := ChangeRemote(c.img, c.member(from), &change)
	c.commit(records, nil)
	return err
}

func (c *cluster) pointerTo(sequence, start, end int64) *PointerChange {
	return &PointerChange{c.ref(), image.RemotePointer{
		Mode: image.RemoteTiered, Sequence: sequence, Start: start, End: end, LeaderEpoch: c.p().LeaderEpoch,
	}}
}

func (c *cluster) wantRemote(offsets string) {
	c.t.Helper()
	pointer := c.img.Topic("t").Pointer(0)
	c.equal([]int64{pointer.Start, pointer.End}, offsets)
}

func TestOnlyTheLeadersNextPointerCounts(t *testing.T) {
	c := newCluster(t, 3).withPartition(1, 2, 3)
	first := RemoteChange{Pointer: c.pointerTo(1, 0, 10)}
	c.is(c.changeRemote(1, first), kerr.PolicyViolation)
	bucket := RemoteChange{Bucket: &image.Bucket{Revision: 1, State: image.BucketOwned, Snapshots: make([]image.KeptSnapshot, 1)}}
	c.is(c.changeRemote(1, bucket), nil)
	c.is(c.changeRemote(2, bucket), kerr.InvalidUpdateVersion)

	c.is(c.changeRemote(2, first), kerr.NotLeaderForPartition)
	c.is(c.changeRemote(1, first), nil)
	c.is(c.changeRemote(1, first), kerr.InvalidUpdateVersion)
	c.is(c.changeRemote(1, RemoteChange{Pointer: c.pointerTo(3, 0, 20)}), kerr.InvalidUpdateVersion)

	// A start that rises during an upload neither voids it nor is undone by it.
	upload := RemoteChange{Pointer: c.pointerTo(2, 0, 20)}
	c.is(c.changeRemote(1, RemoteChange{Start: c.pointerTo(1, 4, 10)}), nil)
	c.is(c.changeRemote(1, upload), nil)
	c.wantRemote("[4 20]")

	// The same broker in a later epoch is another leader.
	stale := RemoteChange{Pointer: c.pointerTo(3, 4, 30)}
	c.is(c.changeRemote(1, RemoteChange{Downloaded: c.pointerTo(0, 0, 0)}), nil)
	c.is(c.changeRemote(1, stale), kerr.NotLeaderForPartition)

	c.is(c.changeRemote(1, RemoteChange{Start: c.pointerTo(2, 2, 20)}), nil)
	c.wantRemote("[4 20]")
	c.is(c.changeRemote(1, RemoteChange{Start: c.pointerTo(2, 25, 20)}), nil)
	c.wantRemote("[25 25]")
}
