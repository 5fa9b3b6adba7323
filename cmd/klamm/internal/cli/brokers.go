package cli

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// requestEachBroker sends a request to every running broker at once, and returns the responses by broker ID. It neither retries nor
// waits for more than a quarter of --timeout, so a broker that has just died leaves the command time for the rest of its work.
func (s *session) requestEachBroker(ctx context.Context, request func() kmsg.Request) map[int32]kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, s.config.timeout/4)
	defer cancel()

	brokers, _ := s.admin.ListBrokers(ctx)
	responses := map[int32]kmsg.Response{}
	var mu sync.Mutex // It guards responses.
	var requests sync.WaitGroup
	for _, b := range brokers {
		requests.Go(func() {
			if resp, err := s.client.Broker(int(b.NodeID)).Request(ctx, request()); err == nil {
				mu.Lock()
				defer mu.Unlock()
				responses[b.NodeID] = resp
			}
		})
	}
	requests.Wait()
	return responses
}

// awaitMetadata lets a change reach every broker, so that the next command sees it whichever broker it asks.
//
// It lists the reassignments of no topics. A broker forwards that request to the controller, and responds once its own metadata is
// as new as the controller's answer.
func (s *session) awaitMetadata(ctx context.Context) {
	s.requestEachBroker(ctx, func() kmsg.Request {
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
	responses := s.requestEachBroker(ctx, func() kmsg.Request { return &kmsg.DescribeLogDirsRequest{Topics: topics} })

	sizes := map[int32]map[partitionID]int64{}
	for id, resp := range responses {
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
