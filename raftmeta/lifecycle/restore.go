package lifecycle

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// Leap returns an image with the records applied, at an index that the image's own cluster has never reached.
func Leap(img *image.Image, records []image.Record) (*image.Image, error) {
	command := image.Command{Base: img.Index(), Term: recoveryTermLeap, Records: records}
	return img.Apply(img.Index()+recoveryIndexLeap, recoveryTermLeap, command.Encode())
}

// Restore fills empty stores, so that the node starts as the only voter of a cluster with that image. The identity comes last, and
// without it a node refuses to start on a data directory that names its cluster.
func Restore(stores raftstore.Stores, self rpc.Server, img *image.Image) error {
	members := quorum.ConfigurationOf([]quorum.Member{{Server: self, Voter: true}})
	_, encoder := raft.NewInmemTransport("") // Raft wants a transport only to encode the members' addresses.
	sink, err := stores.Create(raft.SnapshotVersionMax, img.Index(), recoveryTermLeap, members, img.Index(), encoder)
	if err != nil {
		return err
	}
	if err := img.WriteSnapshot(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	if err := raftstore.SetTerm(stores, recoveryTermLeap); err != nil {
		return err
	}
	return stores.Set([]byte(raftstore.KeyIdentity), encodeIdentity(self, img.ClusterID()))
}
