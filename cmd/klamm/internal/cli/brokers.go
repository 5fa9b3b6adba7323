package cli

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// askEach sends a request to every running broker at once, and returns the replies that come soon. It does not
// retry, so a broker that has just died holds nothing up.
func (s *session) askEach(ctx context.Context, request func() kmsg.Request) map[int32]kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, s.settled.timeout/4)
	defer cancel()
	brokers, _ := s.admin.ListBrokers(ctx)
	replies := map[int32]kmsg.Response{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, b := range brokers {
		asking.Go(func() {
			if resp, err := s.client.Broker(int(b.NodeID)).Request(ctx, request()); err == nil {
				mu.Lock()
				defer mu.Unlock()
				replies[b.NodeID] = resp
			}
		})
	}
	asking.Wait()
	return replies
}

// settle lets a change reach every broker, so that the next command sees it whichever it asks. A broker passes
// this empty question to the controller, and replies once its own metadata is as new as the answer.
func (s *session) settle(ctx context.Context) {
	s.askEach(ctx, func() kmsg.Request {
		req := kmsg.NewPtrListPartitionReassignmentsRequest()
		req.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{}
		return req
	})
}

// replicaSizes returns the bytes of each replica, by broker, as far as brokers answer and this user may ask.
func (s *session) replicaSizes(ctx context.Context, partitions kadm.TopicsSet) map[int32]map[partitionID]int64 {
	var topics []kmsg.DescribeLogDirsRequestTopic
	partitions.EachPartitions(func(topic string, indexes []int32) {
		topics = append(topics, kmsg.DescribeLogDirsRequestTopic{Topic: topic, Partitions: indexes})
	})
	sizes := map[int32]map[partitionID]int64{}
	for id, resp := range s.askEach(ctx, func() kmsg.Request { return &kmsg.DescribeLogDirsRequest{Topics: topics} }) {
		sizes[id] = map[partitionID]int64{}
		for _, dir := range resp.(*kmsg.DescribeLogDirsResponse).Dirs {
			for _, t := range dir.Topics {
				for _, p := range t.Partitions {
					sizes[id][partitionID{t.Topic, p.Partition}] = p.Size
				}
			}
		}
	}
	return sizes
}
