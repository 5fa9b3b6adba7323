package lifecycle

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// An adopted node has Kafka's metadata in its store, but no Raft log. Its cluster forms as any new one does, from the seeds in
// --peers, and the first controller commits that metadata in the first entry. Any seed may become that controller, so all must
// hold the same, which the digest shows.

// StoreAdoption creates the stores of a node that has adopted Kafka's data. The caller holds the data directory's lock.
func StoreAdoption(dataDir string, self rpc.Server, clusterID string, digest [16]byte, records []image.Record) error {
	return raftstore.SetValues(filepath.Join(dataDir, raftstore.DirName), map[string][]byte{
		raftstore.KeyIdentity:       encodeIdentity(self, clusterID),
		raftstore.KeyAdoption:       digest[:],
		raftstore.KeyAdoptedRecords: image.Command{Records: records}.Encode(),
	})
}

// ReadAdoption returns the digest that a stopped node was adopted with, or zeros. The caller holds the data directory's lock.
func ReadAdoption(dataDir string) (digest [16]byte, err error) {
	err = raftstore.Read(filepath.Join(dataDir, raftstore.DirName), func(contents *raftstore.Contents) error {
		stored, err := raftstore.Lookup(contents.Values, raftstore.KeyAdoption)
		copy(digest[:], stored)
		return err
	})
	return digest, err
}

// Status returns what the founder of a cluster needs to know of this node.
func (id *Identity) Status() *rpc.Status {
	// An adopted node has its cluster's ID before that cluster has formed.
	awaitsFounding := id.adoption != [16]byte{} && id.cfg.Stores.LastStored() == 0
	return &rpc.Status{
		Self: id.cfg.Self, Joined: id.ClusterID() != "" && !awaitsFounding, Seeds: id.cfg.Seeds.IDs(), Adoption: id.adoption,
	}
}

// AdoptedRecords returns the metadata that the node has taken from Kafka, until its cluster has committed that.
func (id *Identity) AdoptedRecords() ([]image.Record, error) {
	if id.adoption == [16]byte{} {
		return nil, nil
	}
	stored, err := raftstore.Lookup(id.cfg.Stores, raftstore.KeyAdoptedRecords)
	if err == nil && len(stored) == 0 {
		err = errors.New("it is no longer stored")
	}
	var command image.Command
	if err == nil {
		command, err = image.DecodeCommand(stored)
	}
	if err != nil {
		err = fmt.Errorf("read the metadata that was adopted from Kafka: %w", err)
		id.cfg.Fail(err)
	}
	return command.Records, err
}

// forgetAdoptedRecords is called once the cluster has its metadata. The copy would keep the keys of users who are later deleted.
func (id *Identity) forgetAdoptedRecords() error {
	if id.adoption == [16]byte{} {
		return nil
	}
	stored, err := raftstore.Lookup(id.cfg.Stores, raftstore.KeyAdoptedRecords)
	if err != nil || len(stored) == 0 {
		return err
	}
	return id.cfg.Stores.Set([]byte(raftstore.KeyAdoptedRecords), []byte{})
}

// errOtherAdoption explains why a seed cannot form a cluster with this node.
func errOtherAdoption(seed int32, theirs, ours [16]byte) error {
	describe := func(digest [16]byte) string {
		if digest == [16]byte{} {
			return "was not adopted from Kafka"
		}
		return fmt.Sprintf("was adopted with the metadata digest %x", digest)
	}
	return fmt.Errorf("node %d %s, but this node %s; run klamm adopt for every node in --peers, with the same --metadata and --skip",
		seed, describe(theirs), describe(ours))
}
