package integration

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	accept int8 = iota + 1
	release
	reject
	renew
)

type shareAck = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

func ack(first, last int64, types ...int8) shareAck {
	return shareAck{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
}

// queue is a topic of one partition, and the share group of the same name.
type queue struct {
	*user
	name string
	id   [16]byte
}

// newQueue starts at the earliest offset. Settings are "name=value", and the group's if they begin with "share."
// or "errors.".
func (u *user) newQueue(name string, settings ...string) *queue {
	u.Helper()
	ofGroup := func(s string) bool { return strings.HasPrefix(s, "share.") || strings.HasPrefix(s, "errors.") }
	u.create(name, 1, slices.DeleteFunc(slices.Clone(settings), ofGroup)...)
	q := &queue{user: u, name: name}
	u.await("the topic's ID", func() error {
		resp, err := u.metadata(name)
		u.must(err)
		q.id = resp.Topics[0].TopicID
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	})
	for _, setting := range slices.Insert(settings, 0, "share.auto.offset.reset=earliest") {
		if ofGroup(setting) {
			q.set(setting)
		}
	}
	return q
}

// set returns once every broker has the setting, and with it all earlier metadata.
func (q *queue) set(setting string) {
	q.Helper()
	_, err := q.trySet(setting)
	q.must(err)
	name, value, _ := strings.Cut(setting, "=")
	for _, b := range q.client.DiscoveredBrokers() {
		q.await("every broker to have "+setting, func() error {
			resp, err := (&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.name, ConfigNames: []string{name}},
			}}).RequestWith(q.ctx, b)
			q.must(err)
			got := resp.Resources[0].Configs[0].Value
			return holds(*got == value, *got)
		})
	}
}

func (q *queue) trySet(setting string) (message string, _ error) {
	q.Helper()
	name, value, _ := strings.Cut(setting, "=")
	resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}).RequestWith(q.ctx, q.client)
	q.must(err)
	return *cmp.Or(resp.Resources[0].ErrorMessage, new("")), kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

// add writes one batch of each size.
func (q *queue) add(sizes ...int) {
	q.Helper()
	leader := q.client.Broker(int(q.leader()))
	for _, size := range sizes {
		record := batch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte("k"), Value: make([]byte, 100)}
		records := batch.Build(batch.NoProducer(), slices.Repeat([]batch.Record{record}, size))
		resp, err := (&kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{
			{Topic: q.name, TopicID: q.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
		}}).RequestWith(q.ctx, leader)
		q.must(err)
		q.must(kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
	}
}

func (q *queue) leader() int32 {
	q.Helper()
	return q.awaitPartitions("a leader", q.name, func(p partition) bool { return p.Leader >= 0 })[0].Leader
}

// progress returns the group's start offset and lag.
func (q *queue) progress() (startAndLag [2]int64) {
	q.Helper()
	q.await("the group's offsets", func() error {
		resp, err := (&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: q.name, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: q.name, Partitions: []int32{0}}},
		}}}).RequestWith(q.ctx, q.client)
		if err != nil || resp.Groups[0].ErrorCode != 0 {
			return holds(false, err, resp)
		}
		p := resp.Groups[0].Topics[0].Partitions[0]
		startAndLag = [2]int64{p.StartOffset, p.Lag}
		return kerr.ErrorForCode(p.ErrorCode)
	})
	return startAndLag
}

func (q *queue) reset(offset int64) error {
	q.Helper()
	resp, err := (&kmsg.AlterShareGroupOffsetsRequest{GroupID: q.name, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: q.name, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}},
	}}}).RequestWith(q.ctx, q.client)
	q.must(err)
	return kerr.ErrorForCode(resp.ErrorCode)
}

// member is a share consumer that sends exactly the requests that a test tells it to.
type member struct {
	*queue
	conn   *kgo.Client
	member string
	broker int32
	epoch  int32 // of its share session
}

func (q *queue) join(id string) *member {
	q.Helper()
	m := &member{queue: q, conn: q.newClient(), member: id}
	epoch := int32(0)
	q.await("an assignment", func() error {
		resp, err := m.heartbeat(epoch)
		if err != nil {
			return err
		}
		epoch = resp.MemberEpoch
		return holds(resp.Assignment != nil && len(resp.Assignment.TopicPartitions) > 0, resp)
	})
	m.broker = q.leader()
	return m
}

func (m *member) heartbeat(epoch int32) (*kmsg.ShareGroupHeartbeatResponse, error) {
	req := kmsg.ShareGroupHeartbeatRequest{GroupID: m.name, MemberID: m.member, MemberEpoch: epoch, SubscribedTopicNames: []string{m.name}}
	resp, err := req.RequestWith(m.ctx, m.conn)
	if err != nil {
		return nil, err
	}
	return resp, kerr.ErrorForCode(resp.ErrorCode)
}

func (m *member) leave() {
	m.Helper()
	_, err := m.heartbeat(-1)
	m.must(err)
}

type fetchOption = func(*kmsg.ShareFetchRequest)

func atMost(n int32) fetchOption {
	return func(req *kmsg.ShareFetchRequest) { req.MaxRecords, req.ShareAcquireMode = n, 1 }
}

func waiting(d time.Duration) fetchOption {
	return func(req *kmsg.ShareFetchRequest) { req.MaxWaitMillis = int32(d.Milliseconds()) }
}

// try fetches, and returns the acquired ranges as "first-last:deliveries".
func (m *member) try(opts ...fetchOption) (string, error) {
	req := &kmsg.ShareFetchRequest{
		GroupID: &m.name, MemberID: &m.member, ShareSessionEpoch: m.epoch,
		MaxWaitMillis: int32(patience.Milliseconds()), MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 500, BatchSize: 500,
	}
	if m.epoch == 0 {
		req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: m.id, Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)}}
	}
	for _, opt := range opts {
		opt(req)
	}
	resp, err := req.RequestWith(m.ctx, m.conn.Broker(int(m.broker)))
	if err != nil || resp.ErrorCode != 0 {
		return "", errors.Join(err, codeOf(resp))
	}
	m.epoch++
	var ranges []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode), kerr.ErrorForCode(p.AcknowledgeErrorCode))
			for _, r := range p.AcquiredRecords {
				ranges = append(ranges, fmt.Sprintf("%d-%d:%d", r.FirstOffset, r.LastOffset, r.DeliveryCount))
			}
		}
	}
	return strings.Join(ranges, " "), err
}

func codeOf(resp *kmsg.ShareFetchResponse) error {
	if resp == nil {
		return nil
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// gets fetches once. To get nothing it waits only briefly.
func (m *member) gets(want string, opts ...fetchOption) {
	m.Helper()
	if want == "" {
		opts = append(opts, waiting(100*time.Millisecond))
	}
	got, err := m.try(opts...)
	m.must(err)
	m.equal("acquired by "+m.member, got, want)
}

func (m *member) ack(acks ...shareAck) error {
	req := &kmsg.ShareAcknowledgeRequest{
		GroupID: &m.name, MemberID: &m.member, ShareSessionEpoch: m.epoch,
		IsRenewAck: slices.ContainsFunc(acks, func(a shareAck) bool { return slices.Contains(a.AcknowledgeTypes, renew) }),
		Topics: []kmsg.ShareAcknowledgeRequestTopic{
			{TopicID: m.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{AcknowledgementBatches: acks}}},
		},
	}
	resp, err := req.RequestWith(m.ctx, m.conn.Broker(int(m.broker)))
	if err != nil {
		return err
	} else if resp.ErrorCode != 0 {
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	m.epoch++
	if len(acks) == 0 {
		return nil // the reply then lists no partition
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// closeSession sends its last acknowledgements with it.
func (m *member) closeSession(acks ...shareAck) {
	m.Helper()
	m.epoch = -1
	m.must(m.ack(acks...))
}
