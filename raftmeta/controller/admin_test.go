package controller

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestCreateTopicRefusals(t *testing.T) {
	c := newCluster(t, 3, "max.partitions=10")
	c.code(c.createTopic(sized("a.b", 1, 1)), nil)
	c.fence(3)
	configured := func(key string, value *string) kmsg.CreateTopicsRequestTopic {
		topic := sized("t", 1, 1)
		topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: value}}
		return topic
	}
	both, gap := assigned("t", []int32{1}), assigned("t", []int32{1})
	both.NumPartitions, gap.ReplicaAssignment[0].Partition = 1, 1
	before := c.img
	for want, topics := range map[*kerr.Error][]kmsg.CreateTopicsRequestTopic{
		kerr.TopicAlreadyExists: {sized("a.b", 1, 1)},
		kerr.InvalidTopicException: {
			sized("", 1, 1), sized("..", 1, 1), sized("a/b", 1, 1), sized(strings.Repeat("x", 250), 1, 1), sized("a_b", 1, 1),
		},
		kerr.InvalidRequest:           {sized(MetadataTopic, 1, 1), both},
		kerr.InvalidPartitions:        {sized("t", 0, 1), sized("t", -2, 1)},
		kerr.InvalidReplicationFactor: {sized("t", 1, 0), sized("t", 1, 4)},
		kerr.PolicyViolation:          {sized("t", 10, 1), sized("t", math.MaxInt32, 1), sized(systopic.Offsets, math.MaxInt32, 1)},
		kerr.InvalidConfig: {
			configured("retention.ms", nil), configured("retention.ms", kmsg.StringPtr("x")), configured("nope", new(string)),
		},
		kerr.InvalidReplicaAssignment: {
			gap, assigned("t", nil), assigned("t", []int32{1, 1}), assigned("t", []int32{9}), assigned("t", []int32{3}),
			assigned("t", []int32{1}, []int32{1, 2}),
		},
	} {
		for _, topic := range topics {
			if got := c.createTopic(topic); got != want.Code || c.img != before {
				t.Errorf("%+v: got %v, want %v and no change", topic, kerr.ErrorForCode(got), want)
			}
		}
	}
	c.code(c.createTopic(sized("t", 9, 1)), nil)
	c.code(c.createTopic(sized(systopic.Offsets, -1, -1)), nil)
}

func TestRetryGetsTheFirstReply(t *testing.T) {
	c := newCluster(t, 1)
	for _, req := range []kmsg.Request{
		&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{sized("t", 1, 1), sized("/", 1, 1)}},
		&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}},
		&kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}},
	} {
		id := c.newID()
		records, first, err := Admin(c.img, c.settings, id, req)
		c.commit(records, err)
		c.createTopic(sized("t", 1, 1)) // a retried deletion must spare a namesake
		again, second, err := Admin(c.img, c.settings, id, req)
		if len(records) == 0 || len(again) > 0 || err != nil || !bytes.Equal(first.AppendTo(nil), second.AppendTo(nil)) {
			t.Errorf("%T: %+v, then %+v with %d records, %v", req, first, second, len(again), err)
		}
	}
}

func TestValidateOnlyAndDuplicates(t *testing.T) {
	c := newCluster(t, 1)
	resp := ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{
		ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{sized("a", 1, 1), sized("b", 4, -1), sized("a", 1, 1)},
	})
	c.code(resp.Topics[0].ErrorCode, kerr.InvalidRequest)
	c.equal([]any{len(resp.Topics), resp.Topics[1].NumPartitions, resp.Topics[1].ReplicationFactor, c.img.PartitionCount()}, "[2 4 1 0]")
}

func TestDeleteTopics(t *testing.T) {
	c := newCluster(t, 1)
	for _, name := range []string{"a", "b", "c", "d", systopic.Offsets} {
		c.createTopic(sized(name, 1, 1))
	}
	name, deleted := kmsg.StringPtr, c.img.Topic("b").ID
	resp := ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{
		{Topic: name("a")}, {TopicID: deleted}, {Topic: name("c")}, {TopicID: c.img.Topic("c").ID}, {Topic: name("d")}, {Topic: name("d")},
		{}, {Topic: name("x")}, {TopicID: [16]byte{1}}, {Topic: name(systopic.Offsets)},
	}})
	var codes []int16
	for _, topic := range resp.Topics {
		codes = append(codes, topic.ErrorCode)
	}
	c.equal(codes, "[0 0 42 42 42 3 100 42]")
	c.equal([]any{c.img.PartitionCount(), *resp.Topics[1].Topic, c.img.TopicDeleted(deleted)}, "[3 b true]")
}

func TestOutageDoesNotLowerReplication(t *testing.T) {
	c := newCluster(t, 1)
	c.init(1, 2, 3) // two voters have never registered
	c.code(c.createTopic(sized("t", 3, -1)), nil)
	for i, p := range c.img.Topic("t").Partitions {
		c.equal([]any{len(p.Replicas), p.Replicas[0], p.Leader, p.ISR}, fmt.Sprintf("[3 %d 1 [1]]", i+1))
	}
}

func TestPlacementIsEven(t *testing.T) {
	for _, s := range []struct{ brokers, racks, factor, topics, partitions int32 }{
		{3, 1, 3, 1, 30}, {5, 1, 3, 1, 50}, {5, 1, 3, 50, 1}, {4, 1, 2, 7, 3}, {7, 1, 1, 20, 2},
		{6, 3, 3, 1, 60}, {6, 3, 3, 60, 1}, {6, 2, 3, 5, 12}, {3, 1, 2, 1, 6}, {3, 3, 2, 1, 3}, {4, 1, 3, 1, 8}, {5, 1, 2, 3, 10},
	} {
		c := newCluster(t, 0)
		c.racks = map[int32]string{}
		for id := range s.brokers {
			c.racks[id] = fmt.Sprint(id * s.racks / s.brokers)
			c.start(id, unclean)
		}
		for n := range s.topics {
			c.code(c.createTopic(sized(fmt.Sprint(n), s.partitions, int16(s.factor))), nil)
		}
		var replicas, leaders []int
		for id := range s.brokers {
			replicas, leaders = append(replicas, c.img.Load(id).Replicas), append(leaders, c.img.Load(id).Preferred)
		}
		if slices.Max(replicas)-slices.Min(replicas) > 1 || slices.Max(leaders)-slices.Min(leaders) > 1 {
			t.Errorf("%+v: replicas %v, leaders %v", s, replicas, leaders)
		}
		for p := range newDecision(c.img).partitions() {
			racks := map[string]bool{}
			for _, id := range p.Replicas {
				racks[c.racks[id]] = true
			}
			if len(racks) != int(min(s.racks, s.factor)) {
				t.Errorf("%+v: %v spans %d racks", s, p.Replicas, len(racks))
			}
		}
	}
}

func TestFailedLeadersPartitionsAreShared(t *testing.T) {
	c := newCluster(t, 3)
	c.createTopic(sized("t", 60, 3))
	c.fence(1)
	leads := map[int32]int{}
	for _, p := range c.img.Topic("t").Partitions {
		leads[p.Leader]++
	}
	if min(leads[2], leads[3]) < 25 {
		t.Errorf("leaderships: %v", leads)
	}
}

func TestInternalTopicsAreProtected(t *testing.T) {
	c := newCluster(t, 1)
	for _, name := range []string{systopic.Offsets, systopic.Transactions} {
		c.code(c.createTopic(sized(name, -1, -1)), nil)
		c.equal([]any{len(c.img.Topic(name).Partitions), c.img.Topic(name).Configs["cleanup.policy"]}, "[50 compact]")
		c.code(c.edit(image.TopicConfig, name, kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "delete"), kerr.InvalidConfig)
		c.code(c.edit(image.TopicConfig, name, kmsg.IncrementalAlterConfigOpDelete, "cleanup.policy", ""), kerr.InvalidConfig)
		req := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 51}}}
		c.code(ask[*kmsg.CreatePartitionsResponse](c, req).Topics[0].ErrorCode, kerr.InvalidPartitions)
	}
}

func TestAlterConfigs(t *testing.T) {
	c := newCluster(t, 1).withPartition(1)
	c.code(c.set(image.TopicConfig, "t", "retention.ms", "5"), nil)
	c.code(c.edit(image.TopicConfig, "t", kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "compact,delete"), nil)
	c.equal(c.img.Topic("t").Configs, "map[cleanup.policy:delete,compact retention.ms:5]")
	c.code(c.edit(image.TopicConfig, "t", kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy", "delete"), nil)
	c.code(c.edit(image.TopicConfig, "t", kmsg.IncrementalAlterConfigOpDelete, "retention.ms", ""), nil)
	c.equal(c.img.Topic("t").Configs, "map[cleanup.policy:compact]")
	ask[*kmsg.AlterConfigsResponse](c, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "flush.messages", Value: kmsg.StringPtr("1")}},
	}}})
	c.equal(c.img.Topic("t").Configs, "map[flush.messages:1]")
	c.code(c.set(image.BrokerConfig, "01", "log.retention.ms", "7"), nil)
	c.code(c.set(image.GroupConfig, "g", "consumer.session.timeout.ms", "50000"), nil)
	c.equal([]any{c.img.BrokerConfigs(1), c.img.ConfiguredGroups()}, "[map[log.retention.ms:7] [g]]")

	before := c.img
	c.code(c.edit(image.TopicConfig, "t", kmsg.IncrementalAlterConfigOpAppend, "retention.ms", "1"), kerr.InvalidConfig)
	c.code(c.set(image.TopicConfig, "t", "retention.ms", "soon"), kerr.InvalidConfig)
	c.code(c.set(image.TopicConfig, "x", "retention.ms", "1"), kerr.UnknownTopicOrPartition)
	c.code(c.set(image.BrokerConfig, "1", image.MinISRConfig, "1"), kerr.InvalidConfig)
	c.code(c.set(image.BrokerConfig, "2", "log.retention.ms", "1"), kerr.InvalidRequest)
	c.code(c.set(image.BrokerConfig, "", "node.id", "2"), kerr.InvalidRequest)
	c.code(c.set(image.GroupConfig, "", "consumer.session.timeout.ms", "50000"), kerr.InvalidRequest)
	c.code(c.set(99, "t", "retention.ms", "1"), kerr.InvalidRequest)
	c.equal(c.img == before, "true")
}

func (c *cluster) finalize(feature string, level int16, upgradeType int8) int16 {
	update := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: feature, MaxVersionLevel: level, UpgradeType: upgradeType}
	req := &kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{update}}
	return ask[*kmsg.UpdateFeaturesResponse](c, req).ErrorCode
}

func TestRollingUpgradeToNextFormat(t *testing.T) {
	c := newCluster(t, 3)
	previous, next := image.SupportedFeatures(), image.SupportedFeatures()
	previous[slices.IndexFunc(previous, func(f image.FeatureRange) bool { return f.Name == image.FormatVersion })].Max = 1
	c.commit([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: 1}}, nil)
	for id := range int32(3) {
		r := c.registration(id+1, clean)
		r.Features = previous
		c.register(r)
	}
	c.fence(3) // being down does not excuse it
	for id := range int32(3) {
		c.code(c.finalize(image.FormatVersion, 2, upgrade), kerr.InvalidUpdateVersion)
		r := c.registration(id+1, clean)
		r.Features = next
		c.register(r)
	}
	c.commit(Init(c.img, Setup{"ignored", c.img.Voters(), c.settings, next}), nil)
	c.equal([]any{c.img.ClusterID(), c.img.Feature(image.FormatVersion)}, "[cluster 1]")

	epoch := c.img.FeaturesEpoch()
	c.code(c.finalize(image.FormatVersion, 2, upgrade), nil)
	c.equal([]any{c.img.Feature(image.FormatVersion), c.img.FeaturesEpoch() > epoch}, "[2 true]")
	c.code(c.finalize(image.FormatVersion, 1, unsafeDowngrade), kerr.InvalidUpdateVersion)
	rolledBack := c.registration(1, clean)
	rolledBack.Features = previous
	_, _, err := Register(c.img, rolledBack)
	c.is(err, kerr.UnsupportedVersion)
}

func TestKafkaFeatures(t *testing.T) {
	c := newCluster(t, 1)
	c.equal([]int16{c.img.Feature(image.TransactionVersion), c.img.Feature(image.GroupVersion)}, "[2 1]")
	c.code(c.finalize("nope", 1, upgrade), kerr.InvalidUpdateVersion)
	c.code(c.finalize(image.TransactionVersion, 1, upgrade), kerr.InvalidUpdateVersion)
	c.code(c.finalize(image.TransactionVersion, 0, safeDowngrade), nil)
	c.equal(slices.Contains(c.img.FinalizedFeatures(), image.TransactionVersion), "false")
	c.code(c.finalize(image.TransactionVersion, 2, safeDowngrade), kerr.InvalidUpdateVersion)
}
