package controller

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// RestoreCluster turns the metadata of a cluster that has lost every disk into that of a lone broker. That broker works by itself,
// and its topics regain their replicas as others join. Epochs and producer IDs leap as they do in Recover.
func RestoreCluster(img *image.Image, node int32) []image.Record {
	records := []image.Record{
		&image.ProducerIDsRecord{Next: img.NextProducerID() + recoveryProducerIDLeap},
		&image.VotersRecord{IDs: []int32{node}},
	}
	for _, broker := range img.Brokers() {
		records = append(records, &image.RemoveBrokerRecord{ID: broker.ID})
	}
	if plan := img.BalancePlan(); plan != nil && plan.Running() {
		records = append(records, &image.BalanceProgressRecord{State: image.PlanCancelled})
	}
	for t := range img.Topics() {
		if factor := t.ReplicationFactor(); factor > 1 {
			records = append(records, &image.RestoredTopicRecord{TopicID: t.ID, Home: t.Remote.Home, Replicas: factor})
		}
		for i, p := range t.Partitions {
			// With a single replica and no ISR, the node is elected as soon as it is unfenced, and that election counts as lossy.
			state := &image.Partition{
				Replicas: []int32{node}, Leader: image.NoLeader, LossyEpoch: p.LossyEpoch,
				LeaderEpoch: p.LeaderEpoch + recoveryEpochLeap, PartitionEpoch: p.PartitionEpoch + 1,
			}
			records = append(records, &image.PartitionRecord{TopicID: t.ID, Index: int32(i), Partition: state})
			// A mirror copies the rest of each transaction that the restore has cut short, so it must not take them for aborted.
			if mirror, _ := t.MirrorOf(int32(i)); !mirror.IsCopy() {
				records = appendRestoredPointer(records, PartitionRef{TopicID: t.ID, Partition: int32(i)}, t.Pointer(int32(i)))
			}
		}
	}
	return records
}

func appendRestoredPointer(records []image.Record, ref PartitionRef, pointer *image.RemotePointer) []image.Record {
	if pointer == nil {
		return records
	}
	restored := &image.RemotePointerRecord{PartitionRef: ref, Pointer: *pointer}
	restored.Pointer.Restored = true
	return append(records, restored)
}

// restoreTopic decides RestoreTopic. The topic gets a new ID, since brokers discard whatever has a deleted one, and takes over the
// old one's objects where they are. Each leader then finds its log shorter than the bucket's, and starts again from that.
func (a admin) restoreTopic(req *private.RestoreTopic) kmsg.Response {
	resp := &private.Response[private.RestoreTopicArgs, private.RestoredTopic]{}
	name := cmp.Or(req.Args.As, req.Args.Topic)
	deleted, err := a.findRestorable(req.Args.Topic)
	if err == nil {
		err = a.addRestoredTopic(deleted, name)
	}
	resp.ErrorCode, resp.ErrorMessage = Outcome(err)
	if err != nil {
		return resp
	}
	resp.Result.Topic = name
	for _, pointer := range deleted.Pointers {
		partition := private.RestoredPartition{Start: pointer.Start, End: pointer.End, WholeMs: pointer.WholeMs}
		resp.Result.Partitions = append(resp.Result.Partitions, partition)
	}
	return resp
}

// findRestorable returns the last deleted topic of that name whose records are still in the bucket.
func (a admin) findRestorable(name string) (newest *image.DeletedTopic, err error) {
	for t := range a.img.DeletedTopics() {
		wasOn := slices.ContainsFunc(t.Pointers, func(p image.RemotePointer) bool { return p.IsOn() })
		if t.Name == name && wasOn && !a.img.Expired(t) && (newest == nil || t.Index > newest.Index) {
			newest = t
		}
	}
	if newest == nil {
		return nil, protocol.Errorf(kerr.UnknownTopicOrPartition,
			"the bucket has no deleted topic %.249q; it keeps those that had %s, for remote.delete.delay.ms",
			name, config.RemoteStorageEnable)
	}
	return newest, nil
}

func (a admin) addRestoredTopic(deleted *image.DeletedTopic, name string) error {
	if err := a.checkNewName(name); err != nil {
		return err
	}
	if err := a.checkConfigs(image.TopicConfig, name, deleted.Configs); err != nil {
		return err
	}
	if err := a.checkPartitionLimit(name, len(deleted.Pointers)); err != nil {
		return err
	}
	factor := max(1, min(int(deleted.Replicas), len(a.uncordoned(a.img.Members()))))
	assignment, err := a.placeReplicas(nil, len(deleted.Pointers), factor)
	if err != nil {
		return err
	}

	topic := &image.Topic{Name: name, ID: a.newTopicID(name), Configs: deleted.Configs}
	if a.img.TopicDeleted(topic.ID) {
		return invalidRequest("this request already restored the topic, which was deleted since")
	}
	records := []image.Record{
		&image.PurgeTopicRecord{ID: deleted.ID},
		&image.TopicRecord{Name: name, ID: topic.ID},
		&image.ConfigsRecord{Kind: image.TopicConfig, Name: name, Configs: topic.Configs},
		&image.RestoredTopicRecord{TopicID: topic.ID, Home: deleted.Home, Replicas: deleted.Replicas},
	}
	for _, record := range a.newPartitions(topic, 0, assignment) {
		// The epochs go on from those in the old batches. They leap, since the topic may be from before a restore of the cluster.
		record.(*image.PartitionRecord).Partition.LeaderEpoch = deleted.LeaderEpoch + recoveryEpochLeap
		records = append(records, record)
	}
	for i := range deleted.Pointers {
		records = appendRestoredPointer(records, PartitionRef{TopicID: topic.ID, Partition: int32(i)}, &deleted.Pointers[i])
	}
	a.add(records...)
	return nil
}

// claimBucket decides ClaimBucket. The claim is complete once the controller has named a snapshot that outranks all in the bucket.
func (a admin) claimBucket(args private.ClaimBucketArgs) kmsg.Response {
	resp := &private.Response[private.ClaimBucketArgs, struct{}]{}
	next := *a.img.Bucket()
	next.Revision++
	var err error
	switch {
	case !a.settings.Remote.Enable:
		err = invalidRequest("the cluster has no bucket: remote.log.storage.system.enable is false")
	case args.Alone && next.State != image.BucketOwned:
		err = invalidRequest("this cluster does not hold the bucket; claim it first")
	case args.Alone:
		next.Shared = false
	case args.Location != a.settings.Remote.Location():
		err = invalidRequest("the brokers differ in remote.s3.bucket or remote.s3.prefix")
	case args.Force:
		next.State, next.Location, next.Written = image.BucketClaiming, args.Location, 0
	default:
		next.State, next.Location = image.BucketClaiming, args.Location
	}
	resp.ErrorCode, resp.ErrorMessage = Outcome(err)
	if err == nil {
		a.add(&next)
	}
	return resp
}
