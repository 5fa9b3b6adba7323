//go:build synctests

package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/protocol"
)

// queue is a share group.
type queue struct {
	*history.Queue
	c          *cluster
	name       string
	partitions []partition
}

// newQueue starts a share group at the beginning of some partitions. A stock member needs whole topics.
func (c *cluster) newQueue(name string, committed bool, partitions ...partition) *queue {
	c.t.Helper()
	if committed {
		req := setConfigRequest(kmsg.ConfigResourceTypeGroupConfig, name, settings{"share.isolation.level": "read_committed"})
		administer(c, 1, req, func(resp *kmsg.IncrementalAlterConfigsResponse) error {
			return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
		})
	}
	req := &kmsg.AlterShareGroupOffsetsRequest{GroupID: name}
	for _, p := range partitions {
		req.Topics = append(req.Topics, kmsg.AlterShareGroupOffsetsRequestTopic{
			Topic: p.Topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: p.Index}},
		})
	}
	c.onCoordinator(groupKey, name, func(n *node) error {
		resp, err := ask[*kmsg.AlterShareGroupOffsetsResponse](n, 0, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			err = errors.Join(err, kerr.ErrorForCode(t.Partitions[0].ErrorCode))
		}
		return errors.Join(err, kerr.ErrorForCode(resp.ErrorCode))
	})
	return &queue{c.history.NewQueue(name, committed, partitions...), c, name, partitions}
}

// drain waits until the group has nothing left to deliver.
func (q *queue) drain() {
	q.c.t.Helper()
	for _, p := range q.partitions {
		req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: q.name, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
		}}}
		q.c.onCoordinator(groupKey, q.name, func(n *node) error {
			resp, err := ask[*kmsg.DescribeShareGroupOffsetsResponse](n, 1, req)
			if err != nil || resp.Groups[0].ErrorCode != 0 {
				return errors.Join(err, unless(false, "the offsets are %+v", resp))
			}
			got := resp.Groups[0].Topics[0].Partitions[0]
			return unless(got.ErrorCode == 0 && got.Lag == 0, "%v is at %+v", p, got)
		})
	}
}

// releases decides that a member gives a record back. Far too few are for one to reach the default delivery limit.
func releases() bool { return rand.N(8) == 0 }

// stockMember adds a franz-go share consumer.
func (l *load) stockMember(q *queue) {
	var topics []string
	for _, p := range q.partitions {
		topics = append(topics, p.Topic)
	}
	l.spawn("sharer", func(name string) {
		client := l.c.newClient(name, kgo.ShareGroup(q.name), kgo.ConsumeTopics(topics...))
		defer client.Close()
		for l.pace(400 * time.Millisecond) {
			for r := range client.PollFetches(l.ctx).RecordsAll() {
				d := l.c.history.Delivered(q.Queue, history.ShareFetch{}, partition{Topic: r.Topic, Index: r.Partition}, recordOf(r))
				if releases() {
					r.Ack(kgo.AckRelease)
				} else {
					l.c.history.Finishing(d)
					r.Ack(kgo.AckAccept)
				}
			}
		}
	})
}

// shareSession is driven by raw requests. A stock client fetches ahead, and so hides whether a record was asked for
// before or after another member finished it.
type shareSession struct {
	*queue
	client      *protocol.Client
	member      string
	node        *node
	partition   partition
	topicID     [16]byte
	epoch       int32
	leaderEpoch int32
}

type shareAck = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// open fails unless n takes itself for the leader. The session connects with its first fetch.
func (q *queue) open(n *node, p partition, member string) (s *shareSession, err error) {
	s = &shareSession{queue: q, member: member, node: n, partition: p}
	s.client = protocol.NewClient(func(ctx context.Context) (net.Conn, error) { return q.c.tester.Dial(ctx, n.addr()) }, member)
	_, s.leaderEpoch, err = n.latestOffsetAndEpoch(p)
	if err == nil {
		s.topicID, err = n.topicID(p.Topic)
	}
	return s, err
}

// rawMember adds a share consumer that turns to any node which takes itself for the leader.
func (l *load) rawMember(q *queue, p partition) {
	l.spawn("member", func(name string) {
		for l.pace(200 * time.Millisecond) {
			s, err := q.open(l.c.nodes[rand.N(len(l.c.nodes))], p, name)
			for err == nil && l.pace(400*time.Millisecond) {
				err = s.work()
			}
			s.client.Close()
		}
	})
}

// work fetches once and acknowledges, but now and then leaves a record to its lock.
func (s *shareSession) work() error {
	h := s.c.history
	fetch := h.SendShareFetch(s.leaderEpoch)
	records, err := s.fetch()
	var acks []shareAck
	var finishing []*history.Delivery
	for _, r := range records {
		d, status := h.Delivered(s.Queue, fetch, s.partition, recordOf(r)), kgo.AckRelease
		if !releases() {
			status, finishing = []kgo.AckStatus{kgo.AckAccept, kgo.AckReject}[rand.N(2)], append(finishing, d)
			if status == kgo.AckReject {
				h.Rejecting(d)
			} else {
				h.Finishing(d)
			}
		} else if rand.N(4) == 0 {
			continue
		}
		acks = append(acks, shareAck{FirstOffset: r.Offset, LastOffset: r.Offset, AcknowledgeTypes: []int8{int8(status)}})
	}
	if len(acks) == 0 {
		return err
	}
	if err := s.acknowledge(acks); err != nil {
		return err
	}
	_, s.leaderEpoch, err = s.node.latestOffsetAndEpoch(s.partition)
	if err != nil {
		return err
	}
	for _, d := range finishing {
		h.Finished(d, s.leaderEpoch)
	}
	return nil
}

func (s *shareSession) do(req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(s.c.ctx, requestTimeout)
	defer cancel()
	s.epoch++
	return s.client.Do(ctx, req)
}

// fetch returns the records that it has acquired.
func (s *shareSession) fetch() ([]*kgo.Record, error) {
	reply, err := s.do(&kmsg.ShareFetchRequest{
		Version: 2, GroupID: &s.name, MemberID: &s.member, ShareSessionEpoch: s.epoch,
		MaxWaitMillis: 500, MaxBytes: 1 << 20, MaxRecords: 1 + rand.N[int32](30), BatchSize: 10, ShareAcquireMode: rand.N[int8](2),
		Topics: []kmsg.ShareFetchRequestTopic{
			{TopicID: s.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: s.partition.Index}}},
		},
	})
	if err != nil {
		return nil, err
	}
	resp := reply.(*kmsg.ShareFetchResponse)
	if resp.ErrorCode != 0 || len(resp.Topics) == 0 { // a partition with no news is left out
		return nil, kerr.ErrorForCode(resp.ErrorCode)
	}
	got := resp.Topics[0].Partitions[0]
	opts := kgo.ProcessFetchPartitionOpts{Topic: s.partition.Topic, Partition: s.partition.Index, DisableCRCValidation: true}
	fetched, _ := kgo.ProcessFetchPartition(opts,
		&kmsg.FetchResponseTopicPartition{RecordBatches: got.Records}, kgo.DefaultDecompressor(), nil)
	return slices.DeleteFunc(fetched.Records, func(r *kgo.Record) bool {
		return !slices.ContainsFunc(got.AcquiredRecords, func(a kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) bool {
			return a.FirstOffset <= r.Offset && r.Offset <= a.LastOffset
		})
	}), errors.Join(fetched.Err, kerr.ErrorForCode(got.ErrorCode))
}

func (s *shareSession) acknowledge(acks []shareAck) error {
	reply, err := s.do(&kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: &s.name, MemberID: &s.member, ShareSessionEpoch: s.epoch,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{
			TopicID:    s.topicID,
			Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: s.partition.Index, AcknowledgementBatches: acks}},
		}},
	})
	if err != nil {
		return err
	}
	resp := reply.(*kmsg.ShareAcknowledgeResponse)
	if resp.ErrorCode != 0 {
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}
