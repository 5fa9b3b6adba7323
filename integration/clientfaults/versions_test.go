package clientfaults

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// Otherwise librdkafka before 2.11.1 quietly sends plain batches. TestCodecs in package clients checks what kcat stores.
// https://github.com/confluentinc/librdkafka/issues/4956
func TestVersionsThatLibrdkafkaNeedsToCompressAreAdvertised(t *testing.T) {
	_, c := start(t)
	c.advertises(kmsg.Produce, 0)         // gzip, snappy
	c.advertises(kmsg.FindCoordinator, 0) // lz4
	c.advertises(kmsg.Produce, 7)         // zstd
	c.advertises(kmsg.Fetch, 10)
}

// librdkafka before 2.11.0 looks for v0, and kafka-go sends v1 whatever is advertised.
// https://github.com/apache/kafka/pull/20116, https://github.com/segmentio/kafka-go/issues/1378
func TestOldestJoinGroupVersionsAreServed(t *testing.T) {
	_, c := start(t)
	for version, group := range []string{"v0", "v1"} {
		c.advertises(kmsg.JoinGroup, int16(version))
		c.ok(c.heartbeat(group, c.joinAlone(int16(version), joinRequest(group, ""))))
	}
}

// https://github.com/segmentio/kafka-go/pull/1379
func TestTopicsAreCreatedAndDeletedAtVersionZero(t *testing.T) {
	_, c := start(t)
	c.ok(c.createTopics(0, newTopic("events"))[0].ErrorCode)
	if topics := c.metadata(1).Topics; len(topics) != 1 {
		t.Fatalf("%d topics after the creation, want 1", len(topics))
	}
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames = []string{"events"}
	c.ok(ask[*kmsg.DeleteTopicsResponse](c, 0, req).Topics[0].ErrorCode)
	if topics := c.metadata(1).Topics; len(topics) != 0 {
		t.Fatalf("%d topics after the deletion, want none", len(topics))
	}
}

// The Python clients send both without waiting, and take a hang-up for an old broker.
// https://github.com/aio-libs/aiokafka/issues/1085, https://github.com/kafka-python-ng/kafka-python-ng/issues/208
func TestMetadataVersionZeroMayFollowApiVersionsAtOnce(t *testing.T) {
	_, c := start(t)
	versions, metadata := kmsg.NewPtrApiVersionsRequest(), kmsg.NewPtrMetadataRequest()
	c.send(0, versions)
	c.send(0, metadata)
	c.ok(receive[*kmsg.ApiVersionsResponse](c, versions).ErrorCode)
	if brokers := receive[*kmsg.MetadataResponse](c, metadata).Brokers; len(brokers) != 1 {
		t.Fatalf("the brokers are %v, want one", brokers)
	}
}

// sarama before 1.46 picks a version from its own settings.
// https://github.com/redpanda-data/redpanda/issues/17581, https://github.com/IBM/sarama/pull/3158
func TestEveryMetadataVersionIsServed(t *testing.T) {
	_, c := start(t)
	c.createTopic("events")
	for version := range kmsg.NewPtrMetadataRequest().MaxVersion() + 1 {
		if topics := c.metadata(version).Topics; len(topics) != 1 || topics[0].Partitions[0].Leader != 1 {
			t.Errorf("v%d lists %+v, want one topic led by broker 1", version, topics)
		}
	}
}

// Kafka Streams creates its internal topics so.
// https://github.com/streamnative/kop/issues/1743, https://github.com/redpanda-data/redpanda/issues/292
func TestCreateTopicsTakesMinusOneForTheDefault(t *testing.T) {
	_, c := start(t, brokertest.Set("num.partitions", "2"))
	c.advertises(kmsg.CreateTopics, 4)
	c.ok(c.createTopics(4, kmsg.CreateTopicsRequestTopic{Topic: "changelog", NumPartitions: -1, ReplicationFactor: -1})[0].ErrorCode)
	if partitions := c.metadata(1).Topics[0].Partitions; len(partitions) != 2 || len(partitions[0].Replicas) != 1 {
		t.Errorf("the partitions are %+v, want two with one replica each", partitions)
	}
}

// https://github.com/redpanda-data/redpanda/issues/4189
func TestStaticMemberReturnsWithoutRebalance(t *testing.T) {
	_, c := start(t)
	c.advertises(kmsg.JoinGroup, 5)
	req := joinRequest("readers", "")
	req.InstanceID = new("host-1")
	before := c.joinAlone(5, req)
	after := ask[*kmsg.JoinGroupResponse](c, 5, req)
	c.ok(after.ErrorCode)
	if after.Generation != before.Generation {
		t.Errorf("the generation went from %d to %d", before.Generation, after.Generation)
	}
}

// https://github.com/twmb/franz-go/issues/1312
func TestMetadataGivesTheTopicIDsThatNewVersionsNeed(t *testing.T) {
	_, c := start(t)
	c.createTopic("events")
	c.advertises(kmsg.Metadata, 10)
	byID := topic{id: c.metadata(10).Topics[0].TopicID}
	highest := func(key kmsg.Key) int16 {
		_, version := c.versions(key)
		return version
	}
	c.produce(highest(kmsg.Produce), byID, newBatch("a"))
	if batches := c.split(c.fetch(highest(kmsg.Fetch), byID, 0, 0, 1<<20).RecordBatches); len(batches) != 1 {
		t.Errorf("fetched %d batches, want 1", len(batches))
	}
	c.commit(highest(kmsg.OffsetCommit), "readers", byID, 1)
	if got := c.committed(highest(kmsg.OffsetFetch), "readers", byID).Offset; got != 1 {
		t.Errorf("the committed offset is %d, want 1", got)
	}
}

// https://github.com/confluentinc/librdkafka/issues/2693
func TestWholeClassicGroupProtocolIsAdvertised(t *testing.T) {
	_, c := start(t)
	for _, key := range []kmsg.Key{kmsg.FindCoordinator, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup} {
		c.advertises(key, 0)
	}
	c.advertises(kmsg.OffsetCommit, 2)
	c.advertises(kmsg.OffsetFetch, 1)
}

// https://github.com/streamnative/kop/pull/176, https://github.com/twmb/franz-go/issues/1022
func TestApiVersionsFromTheFutureIsAnsweredInVersionZero(t *testing.T) {
	_, c := start(t)
	_, highest := c.versions(kmsg.ApiVersions)
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "future", "1"
	for _, version := range []int16{highest + 1, 32767} {
		c.send(version, req)
		resp := receive[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 0})
		c.refused(resp.ErrorCode, kerr.UnsupportedVersion)
		if keys := resp.ApiKeys; len(keys) != 1 || keys[0].ApiKey != kmsg.ApiVersions.Int16() || keys[0].MaxVersion != highest {
			t.Errorf("v%d is offered %+v, want ApiVersions up to %d", version, keys, highest)
		}
	}
	c.ok(ask[*kmsg.ApiVersionsResponse](c, highest, req).ErrorCode)
}
