package clientfaults

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// versions returns the range that the broker advertises for an API.
func (c conn) versions(key kmsg.Key) (lowest, highest int16) {
	c.Helper()
	for _, api := range ask[*kmsg.ApiVersionsResponse](c, 0, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		if api.ApiKey == key.Int16() {
			return api.MinVersion, api.MaxVersion
		}
	}
	c.Fatalf("%s is not advertised", key.Name())
	return 0, 0
}

func (c conn) advertises(key kmsg.Key, version int16) {
	c.Helper()
	if lowest, highest := c.versions(key); version < lowest || version > highest {
		c.Errorf("%s is advertised as %d to %d, without v%d", key.Name(), lowest, highest, version)
	}
}

func (c conn) metadata(version int16) *kmsg.MetadataResponse {
	c.Helper()
	return ask[*kmsg.MetadataResponse](c, version, kmsg.NewPtrMetadataRequest())
}

// topic has one partition.
type topic struct {
	name string
	id   [16]byte
}

// newTopic takes settings as KEY=VALUE.
func newTopic(name string, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return t
}

func (c conn) createTopics(version int16, topics ...kmsg.CreateTopicsRequestTopic) []kmsg.CreateTopicsResponseTopic {
	c.Helper()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = topics
	return ask[*kmsg.CreateTopicsResponse](c, version, req).Topics
}

func (c conn) createTopic(name string, settings ...string) topic {
	c.Helper()
	created := c.createTopics(7, newTopic(name, settings...))[0]
	c.ok(created.ErrorCode)
	return topic{name, created.TopicID}
}

// newBatch holds a record for each key, a millisecond apart, from a producer that is not idempotent.
func newBatch(keys ...string) kmsg.RecordBatch {
	last, now := len(keys)-1, time.Now().UnixMilli()
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: int32(last), FirstTimestamp: now, MaxTimestamp: now + int64(last),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(len(keys)),
	}
	for i, key := range keys {
		r := kmsg.Record{TimestampDelta64: int64(i), OffsetDelta: int32(i), Key: []byte(key), Value: []byte("value")}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	return b
}

// producer is an idempotent producer's identity.
type producer struct {
	id    int64
	epoch int16
}

func (c conn) newProducer() producer {
	c.Helper()
	resp := ask[*kmsg.InitProducerIDResponse](c, 0, kmsg.NewPtrInitProducerIDRequest())
	c.ok(resp.ErrorCode)
	return producer{resp.ProducerID, resp.ProducerEpoch}
}

func (p producer) batch(sequence int32, keys ...string) kmsg.RecordBatch {
	b := newBatch(keys...)
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = p.id, p.epoch, sequence
	return b
}

// Where a batch's length and its CRC end. The CRC covers all that follows it.
const lengthEnd, crcEnd = 12, 21

func checksum(encoded []byte) int32 {
	return int32(crc32.Checksum(encoded[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
}

func produceRequest(t topic, b kmsg.RecordBatch) *kmsg.ProduceRequest {
	encoded := b.AppendTo(nil)
	b.Length, b.CRC = int32(len(encoded)-lengthEnd), checksum(encoded)
	req := kmsg.NewPtrProduceRequest()
	req.Acks = -1
	req.Topics = []kmsg.ProduceRequestTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.AppendTo(nil)}}},
	}
	return req
}

// produce expects the batch to be stored, and returns its offset.
func (c conn) produce(version int16, t topic, b kmsg.RecordBatch) int64 {
	c.Helper()
	p := ask[*kmsg.ProduceResponse](c, version, produceRequest(t, b)).Topics[0].Partitions[0]
	c.ok(p.ErrorCode)
	return p.BaseOffset
}

func (c conn) fetch(version int16, t topic, partition int32, offset int64, maxBytes int32) kmsg.FetchResponseTopicPartition {
	c.Helper()
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp := ask[*kmsg.FetchResponse](c, version, req)
	c.ok(resp.ErrorCode)
	return resp.Topics[0].Partitions[0]
}

// batches returns all that is stored from offset on.
func (c conn) batches(t topic, offset int64) []kmsg.RecordBatch {
	c.Helper()
	p := c.fetch(11, t, 0, offset, 1<<20)
	c.ok(p.ErrorCode)
	return c.split(p.RecordBatches)
}

// split expects whole batches with the right CRCs.
func (c conn) split(records []byte) (batches []kmsg.RecordBatch) {
	c.Helper()
	for len(records) > 0 {
		var b kmsg.RecordBatch
		c.must(b.ReadFrom(records))
		size := lengthEnd + binary.BigEndian.Uint32(records[lengthEnd-4:])
		if want := checksum(records[:size]); b.CRC != want {
			c.Fatalf("the batch at offset %d has CRC %x, want %x", b.FirstOffset, b.CRC, want)
		}
		batches, records = append(batches, b), records[size:]
	}
	return batches
}

// findCoordinator expects an answer at the first asking. kind is 0 for a group and 1 for a transactional ID.
func (c conn) findCoordinator(kind int8, key string) {
	c.Helper()
	c.ok(ask[*kmsg.FindCoordinatorResponse](c, 1, &kmsg.FindCoordinatorRequest{CoordinatorKey: key, CoordinatorType: kind}).ErrorCode)
}

func joinRequest(group, member string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"events"}}
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.MemberID, req.ProtocolType = group, member, "consumer"
	req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = int32(patience.Milliseconds()), int32(patience.Milliseconds())
	req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}}
	return req
}

func syncRequest(group string, joined *kmsg.JoinGroupResponse, assignments map[string]string) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{Group: group, Generation: joined.Generation, MemberID: joined.MemberID}
	for member, assignment := range assignments {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: member, MemberAssignment: []byte(assignment),
		})
	}
	return req
}

// joinAlone makes a settled group of one member.
func (c conn) joinAlone(version int16, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	c.Helper()
	c.findCoordinator(0, req.Group)
	joined := ask[*kmsg.JoinGroupResponse](c, version, req)
	c.ok(joined.ErrorCode)
	c.ok(ask[*kmsg.SyncGroupResponse](c, 0, syncRequest(req.Group, joined, map[string]string{joined.MemberID: "all"})).ErrorCode)
	return joined
}

func (c conn) heartbeat(group string, joined *kmsg.JoinGroupResponse) int16 {
	c.Helper()
	return ask[*kmsg.HeartbeatResponse](c, 0, &kmsg.HeartbeatRequest{
		Group: group, Generation: joined.Generation, MemberID: joined.MemberID,
	}).ErrorCode
}

// commit sends null metadata, from outside the group.
func (c conn) commit(version int16, group string, t topic, offset int64) {
	c.Helper()
	c.findCoordinator(0, group)
	p := kmsg.NewOffsetCommitRequestTopicPartition()
	p.Offset = offset
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}}}
	c.ok(ask[*kmsg.OffsetCommitResponse](c, version, req).Topics[0].Partitions[0].ErrorCode)
}

func (c conn) committed(version int16, group string, t topic) kmsg.OffsetFetchResponseTopicPartition {
	c.Helper()
	g := kmsg.NewOffsetFetchRequestGroup()
	g.Group, g.Topics = group, []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{0}}}
	resp := ask[*kmsg.OffsetFetchResponse](c, version, &kmsg.OffsetFetchRequest{
		Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
		Groups: []kmsg.OffsetFetchRequestGroup{g},
	})
	if version < 8 {
		return resp.Topics[0].Partitions[0]
	}
	c.ok(resp.Groups[0].ErrorCode)
	return kmsg.OffsetFetchResponseTopicPartition(resp.Groups[0].Topics[0].Partitions[0])
}
