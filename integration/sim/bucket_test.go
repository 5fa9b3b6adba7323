//go:build synctests

package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/internal/remotelog"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// This file is the harness for tiered storage: the settings that turn it on, the faults of the fake store, restores, and the part of
// the audit that judges the bucket.

const (
	// deleteDelay is longer than any request that the fake store merely delays.
	deleteDelay = 3 * time.Second
	// restoredNode stands for a cluster that was restored from the bucket, among the replicas that the checker compares.
	restoredNode = 99

	orphan     history.Kind = "orphan"      // An object stays that nothing needs.
	lostObject history.Kind = "lost object" // An object is gone or changed while a snapshot needs it.
)

// withBucket returns a broker's settings with tiered storage on, and its times shortened.
func withBucket(overrides settings) settings {
	set := settings{
		"remote.log.storage.system.enable": "true", "remote.s3.endpoint": "http://store", "remote.s3.bucket": "fake",
		"remote.s3.access.key": "key", "remote.s3.secret.key": "secret",
		"remote.snapshot.interval.ms": "1000", "remote.delete.delay.ms": fmt.Sprint(deleteDelay.Milliseconds()),
		"remote.upload.interval.ms": "1000", "log.retention.check.interval.ms": "1000",
	}
	maps.Copy(set, overrides)
	return set
}

// tiered returns the settings of a topic whose records leave the disks a second after their time, if they are uploaded by then.
func tiered(overrides settings) settings {
	set := settings{"remote.storage.enable": "true"}
	if overrides["cleanup.policy"] != "compact" && overrides["schedule.target.topic"] == "" {
		set["local.retention.ms"] = "1000"
	}
	maps.Copy(set, overrides)
	return set
}

func (c *cluster) hasBucket() bool { return c.settings["remote.log.storage.system.enable"] == "true" }

// faultStore has fault befall the requests whose keys end in suffix, until the cluster heals.
func (c *cluster) faultStore(suffix string, fault fakestore.Fault, operations ...objectstore.Operation) {
	c.logf("the store: %+v for %v of %q", fault, operations, suffix)
	c.store.SetRule(func(operation objectstore.Operation, key string) fakestore.Fault {
		if strings.HasSuffix(key, suffix) && (len(operations) == 0 || slices.Contains(operations, operation)) {
			return fault
		}
		return fakestore.Fault{}
	})
}

func (c *cluster) repairStore() {
	c.store.SetRule(nil)
	c.store.Settle()
}

// storeFault draws a fault of the store for a random schedule.
func (p planner) storeFault() fault {
	faults := []fakestore.Fault{
		{Fail: true}, {LoseReply: true}, {Late: true}, {Delay: time.Millisecond + p.millis(time.Second)}, {Delay: time.Hour},
	}
	injected, oneIn := faults[p.IntN(len(faults))], 1+p.IntN(3)
	return p.onNetwork(fmt.Sprintf("%+v for one request in %d to the store", injected, oneIn), func(w *mixedLoad) {
		w.store.SetRule(func(_ objectstore.Operation, key string) fakestore.Fault {
			// A snapshot that arrives after its time is harmless, but would lack its objects until it is deleted again.
			if rand.N(oneIn) > 0 || injected.Late && strings.Contains(key, "/metadata/") {
				return fakestore.Fault{}
			}
			return injected
		})
	}, func(w *mixedLoad) { w.repairStore() })
}

// askPrivate sends one of Klamm's own requests to the observer.
func askPrivate[A private.Args, R any](c *cluster, req *private.Request[A, R]) (result R, err error) {
	n, err := c.observer()
	if err != nil {
		return result, err
	}
	resp, err := askWithin[*private.Response[A, R]](n, time.Minute, 0, req)
	if err != nil {
		return result, err
	}
	return resp.Result, resp.Err()
}

// tiering returns what the bucket holds of a topic, or with none of all. It fails unless every leader has answered.
func (c *cluster) tiering(topic string) ([]private.TieredPartition, error) {
	result, err := askPrivate(c, &private.DescribeTiering{Args: private.DescribeTieringArgs{Topic: topic}})
	for _, p := range result.Partitions {
		err = errors.Join(err, unless(p.Leader != nil, "%s-%d has no leader that answers", p.Topic, p.Partition))
	}
	return result.Partitions, err
}

func (c *cluster) awaitTiering(p partition, what string, ok func(private.TieredPartition) bool) (found private.TieredPartition) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("%v %s", p, what), func() error {
		all, err := c.tiering(p.Topic)
		if err != nil || len(all) <= int(p.Index) {
			return errors.Join(err, errors.New("it is not described"))
		}
		found = all[p.Index]
		return unless(ok(found), "it is %+v, %+v", found, *found.Leader)
	})
	return found
}

func (c *cluster) awaitUploaded(p partition) private.TieredPartition {
	c.t.Helper()
	return c.awaitTiering(p, "is uploaded", func(t private.TieredPartition) bool { return t.End > 0 && t.Leader.PendingBytes == 0 })
}

// awaitOnlyRemote waits until the leader's disk has none of the partition's records.
func (c *cluster) awaitOnlyRemote(p partition) private.TieredPartition {
	c.t.Helper()
	return c.awaitTiering(p, "has left the disk", func(t private.TieredPartition) bool { return t.End > 0 && t.Leader.LocalBytes == 0 })
}

// objects returns the keys that end in suffix.
func (c *cluster) objects(suffix string) []string {
	keys := slices.Sorted(maps.Keys(c.store.Objects()))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasSuffix(key, suffix) })
}

func (c *cluster) clusterID() string {
	for key := range c.store.Objects() {
		id, _, _ := strings.Cut(key, "/")
		return id
	}
	return ""
}

func (c *cluster) setConfigs(kind kmsg.ConfigResourceType, name string, configs settings) error {
	n, err := c.observer()
	if err != nil {
		return err
	}
	resp, err := askWithin[*kmsg.IncrementalAlterConfigsResponse](n, 10*time.Second, 1, setConfigRequest(kind, name, configs))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

// newNeighbour returns a cluster on the same bucket, with a network and a history of its own, and one node that has yet to start.
func (c *cluster) newNeighbour() (other *cluster, shutDown func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	other = &cluster{
		t: c.t, ctx: ctx, net: simnet.New(), history: history.New(), settings: maps.Clone(c.settings), configs: maps.Clone(c.configs),
		store: c.store,
	}
	other.tester = other.net.Host("tester")
	other.net.Intercept(other.wire.follow)
	other.addNode()
	return other, func() {
		cancel()
		for _, n := range other.nodes {
			n.kill()
		}
		other.wg.Wait()
		if c.t.Failed() {
			other.journal.keep(c.t)
		}
	}
}

func (n *node) planRestore(readOnly bool) (*broker.Restore, error) {
	return broker.PlanRestore(n.c.ctx, broker.Config{
		DataDir: dataDir, NodeID: n.id, Settings: maps.Clone(n.c.settings), Logger: zerolog.New(&n.c.journal),
		Env: broker.Env{FS: n.disk, RaftStores: n.stores, ObjectStore: n.c.store},
	}, n.c.clusterID(), readOnly)
}

// restore returns a running lone broker that was made from the bucket as it is now.
func (c *cluster) restore(readOnly bool) (restored *cluster, shutDown func()) {
	c.t.Helper()
	restored, shutDown = c.newNeighbour()
	plan, err := restored.nodes[0].planRestore(readOnly)
	if err == nil {
		err = plan.Run(c.ctx)
	}
	c.must("restore the cluster", err)
	restored.nodes[0].start()
	restored.eventually("the restored cluster is whole", restored.whole)
	return restored, shutDown
}

// bucketContent is the bucket at one instant, and what its snapshots need.
type bucketContent struct {
	objects map[string][]byte
	newest  *remotelog.Snapshot
	// needed has the keys of the snapshots and of all that they lead to, and neededNow those of the newest alone.
	needed, neededNow map[string]bool
}

// readBucket fails if any snapshot lacks one of its objects.
func (c *cluster) readBucket() (content bucketContent, err error) {
	content.objects, content.needed = c.store.Objects(), map[string]bool{}
	frozen := new(fakestore.Store)
	for key, data := range content.objects {
		frozen.Set(key, data)
	}
	bucket := remotelog.NewBucket(frozen, "", c.clusterID())
	names, err := bucket.ListSnapshots(context.Background())
	for i := 0; i < len(names) && err == nil; i++ {
		content.newest, err = bucket.ReadSnapshot(context.Background(), names[i])
		if err == nil {
			content.neededNow, err = neededBy(bucket, content.newest.Image)
			maps.Copy(content.needed, content.neededNow)
		}
	}
	for key := range content.needed {
		err = errors.Join(err, unless(content.objects[key] != nil, "%s is missing", key))
	}
	return content, err
}

func neededBy(bucket remotelog.Bucket, img *image.Image) (map[string]bool, error) {
	keys := map[string]bool{}
	for t := range img.Topics() {
		for i, pointer := range t.Remote.Pointers {
			dir := bucket.Dir(t.Home(), int32(i))
			files, err := dir.Files(context.Background(), pointer)
			if err != nil {
				return nil, err
			}
			for file := range files {
				keys[dir.Path()+file] = true
			}
		}
	}
	return keys, nil
}

// expectSnapshotsWhole holds at every instant, whatever the faults.
func (c *cluster) expectSnapshotsWhole() {
	c.t.Helper()
	if _, err := c.readBucket(); err != nil {
		c.t.Errorf("finding: %s: %v", lostObject, err)
	}
	for _, key := range c.store.Overwritten() {
		c.t.Errorf("finding: %s: %s was overwritten", lostObject, key)
	}
}

// awaitBackup waits until everything is uploaded, and the newest snapshot says so.
func (c *cluster) awaitBackup() {
	c.t.Helper()
	c.eventually("the newest snapshot has all that is committed", func() error {
		partitions, err := c.tiering("")
		content, readErr := c.readBucket()
		if err != nil || readErr != nil || content.newest == nil {
			return errors.Join(err, readErr, errors.New("there is no snapshot to go by"))
		}
		for _, p := range partitions {
			pointer := content.newest.Image.TopicByID(p.TopicID).Pointer(p.Partition)
			if p.Leader.PendingBytes > 0 || pointer == nil || pointer.End != p.End || pointer.Start != p.Start {
				return fmt.Errorf("%+v, %+v is in the snapshot as %+v", p, *p.Leader, pointer)
			}
		}
		return nil
	})
}

// addRestoredReplicas lets the checker compare every log that is in the bucket with what a cluster restored from there serves.
func (c *cluster) addRestoredReplicas(logs []history.Log) {
	c.t.Helper()
	c.expectSnapshotsWhole()
	c.awaitBackup()
	restored, shutDown := c.restore(true)
	defer shutDown()
	for i, log := range logs {
		// The restored cluster goes on to write to its internal logs and schedules by itself.
		if log.Internal || c.configs[log.Partition.Topic]["remote.storage.enable"] != "true" {
			continue
		}
		end, err := c.settledEnd(log.Partition, c.nodes[0].mustState(log.Partition))
		c.must("find the end", err)
		var replica history.Replica
		restored.eventually("the restored cluster serves "+log.Partition.String(), func() (err error) {
			replica, err = restored.nodes[0].readReplica(log.Partition, c.history.Trimmed(log.Partition), end)
			return err
		})
		replica.Node = restoredNode
		logs[i].Replicas = append(logs[i].Replicas, replica)
	}
}

// auditOrphans demands that the bucket comes to hold nothing but what its newest snapshot needs.
func (c *cluster) auditOrphans() {
	c.t.Helper()
	// In a cluster in which nothing changes, what a request has left late would wait for the hourly sweep.
	c.must("change a setting", c.setConfigs(kmsg.ConfigResourceTypeGroupConfig, "auditor", settings{"share.auto.offset.reset": "earliest"}))
	var orphans []string
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Second) {
		content, err := c.readBucket()
		if err != nil {
			c.t.Fatalf("finding: %s: %v", lostObject, err)
		}
		orphans = slices.DeleteFunc(slices.Sorted(maps.Keys(content.objects)), func(key string) bool {
			return content.neededNow[key] || strings.Contains(key, "/metadata/")
		})
		if len(orphans) == 0 {
			return
		}
	}
	c.t.Errorf("finding: %s: %d objects stay, such as %s", orphan, len(orphans), orphans[0])
}
