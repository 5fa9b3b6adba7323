//go:build parity

package parity

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// The builders here fill in the fields of every version, such as a topic's name and its ID.

const timeoutMs = 30000

type kind = kmsg.ConfigResourceType

const (
	topicResource   kind = 2
	brokerResource  kind = 4
	loggerResource  kind = 8
	metricsResource kind = 16
	groupResource   kind = 32
)

func newTopic(name string, partitions int32, replicas int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return t
}

// splitSetting reads name=value. A bare name has the value null.
func splitSetting(setting string) (string, *string) {
	if name, value, ok := strings.Cut(setting, "="); ok {
		return name, &value
	}
	return setting, nil
}

// placed is a topic with the given replicas for each partition.
func placed(name string, replicas ...[]int32) kmsg.CreateTopicsRequestTopic {
	t := newTopic(name, -1, -1)
	for p, ids := range replicas {
		t.ReplicaAssignment = append(t.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(p), Replicas: ids})
	}
	return t
}

func createTopics(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: timeoutMs}
}

func deleteTopics(names ...string) *kmsg.DeleteTopicsRequest {
	req := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: timeoutMs}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return req
}

func grow(topic string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
	t := kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: count}
	for _, ids := range replicas {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: ids})
	}
	return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{t}, TimeoutMillis: timeoutMs}
}

func metadata(topics ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func describePartitions(limit int32, topics ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

func describeConfigs(k kind, name string, settings ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{
		Resources:       []kmsg.DescribeConfigsRequestResource{{ResourceType: k, ResourceName: name, ConfigNames: settings}},
		IncludeSynonyms: true,
	}
}

type change = kmsg.IncrementalAlterConfigsRequestResourceConfig

func set(name, value string) change      { return change{Name: name, Value: &value} }
func unset(name string) change           { return change{Name: name, Op: 1} }
func add(name, value string) change      { return change{Name: name, Op: 2, Value: &value} }
func subtract(name, value string) change { return change{Name: name, Op: 3, Value: &value} }

func alter(k kind, name string, changes ...change) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: k, ResourceName: name, Configs: changes}},
	}
}

func replaceConfigs(k kind, name string, settings ...string) *kmsg.AlterConfigsRequest {
	r := kmsg.AlterConfigsRequestResource{ResourceType: k, ResourceName: name}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{r}}
}

func elect(electionType int8, topic string, partitions ...int32) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{
		ElectionType: electionType, TimeoutMillis: timeoutMs,
		Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: partitions}},
	}
}

// reassign cancels a reassignment if it is given no replicas.
func reassign(topic string, partition int32, replicas ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: timeoutMs, AllowReplicationFactorChange: true,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
		}},
	}
}

func findCoordinator(coordinatorType int8, keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: coordinatorType, CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

// records returns count records, a second apart, whose values begin with tag.
func records(tag string, count int) []batch.Record {
	out := make([]batch.Record, count)
	for i := range out {
		out[i] = batch.Record{Timestamp: baseTime + 1000*int64(i), Key: fmt.Append(nil, "k", i), Value: fmt.Append(nil, tag, i)}
	}
	return out
}

func plain(count int) batch.Batch { return batch.Build(batch.NoProducer(), records("v", count)) }

func compressed(codec batch.Codec, rs []batch.Record) batch.Batch {
	h := batch.NoProducer()
	h.Codec = codec
	return batch.Build(h, rs)
}

// stamped is a batch with one record for each time.
func stamped(times ...int64) batch.Batch {
	rs := records("t", len(times))
	for i := range rs {
		rs[i].Timestamp = times[i]
	}
	return batch.Build(batch.NoProducer(), rs)
}

// Positions in a batch's header.
const (
	lengthAt, magicAt, crcAt, attributesAt, lastDeltaAt = 8, 16, 17, 21, 23
	maxTimeAt, producerIDAt, countAt                    = 35, 43, 57
)

// patched overwrites part of a batch, and puts its length and CRC right.
func patched(b []byte, at int, value any) []byte {
	if _, err := binary.Encode(b[at:], binary.BigEndian, value); err != nil {
		panic(err)
	}
	return sealed(b)
}

func sealed(b []byte) []byte {
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-batch.LogOverhead))
	binary.BigEndian.PutUint32(b[crcAt:], crc32.Checksum(b[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func (s *script) produce(topic string, partition int32, data []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMs, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: s.id(topic), Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: data}},
	}}}
}

func (s *script) fetchTopic(topic string, offset int64, partitions ...int32) kmsg.FetchRequestTopic {
	t := kmsg.FetchRequestTopic{Topic: topic, TopicID: s.id(topic)}
	for _, partition := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
		t.Partitions = append(t.Partitions, p)
	}
	return t
}

func fetchOf(topics ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.Topics = -1, topics
	return req
}

func (s *script) fetch(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	return fetchOf(s.fetchTopic(topic, offset, partition))
}

func (s *script) fetchCommitted(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	req := s.fetch(topic, partition, offset)
	req.IsolationLevel = 1
	return req
}

func listOffsets(topic string, time int64, partitions ...int32) *kmsg.ListOffsetsRequest {
	t := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: time})
	}
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: timeoutMs, Topics: []kmsg.ListOffsetsRequestTopic{t}}
}

func epochEnd(topic string, partition, current, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: topic,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
			{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: epoch},
		},
	}}}
}

func deleteRecords(topic string, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
	}}}
}

func describeProducers(topic string, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func alterLogDirs(dir, topic string, partitions ...int32) *kmsg.AlterReplicaLogDirsRequest {
	topics := []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: partitions}}
	return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{Dir: dir, Topics: topics}}}
}

func describeLogDirs(topic string, partitions ...int32) *kmsg.DescribeLogDirsRequest {
	return &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func describeQuorum(topic string, partition int32) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}},
	}}}
}

// The upgrade types of UpdateFeatures.
const upgrade, safeDowngrade = 1, 2

func updateFeature(name string, level int16, upgradeType int8) *kmsg.UpdateFeaturesRequest {
	return &kmsg.UpdateFeaturesRequest{TimeoutMillis: timeoutMs, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: name, MaxVersionLevel: level, AllowDowngrade: upgradeType > upgrade, UpgradeType: upgradeType},
	}}
}
