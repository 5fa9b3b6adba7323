package mirror

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ask sends one request to the source, or to one of its brokers. R must be the type of the response.
func ask[R kmsg.Response](ctx context.Context, s *source, to kmsg.Requestor, req kmsg.Request) (none R, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	resp, err := to.Request(ctx, req)
	if err != nil {
		return none, s.failed(err)
	}
	return resp.(R), nil
}

// sourceView is the source's metadata as one of its brokers has it.
type sourceView struct {
	client    *kgo.Client
	clusterID string
	brokers   []int32
	topics    map[string]*kmsg.MetadataResponseTopic
}

// look connects if need be, and asks for the metadata of the named topics, or of all if names is nil.
func (s *source) look(ctx context.Context, mirror *image.Mirror, names []string) (*sourceView, error) {
	client, err := s.connect(mirror)
	if err != nil {
		return nil, err
	}
	return s.lookThrough(ctx, client, client, names)
}

func (s *source) lookThrough(ctx context.Context, client *kgo.Client, to kmsg.Requestor, names []string) (*sourceView, error) {
	req := kmsg.NewPtrMetadataRequest()
	if names != nil {
		req.Topics = make([]kmsg.MetadataRequestTopic, len(names))
		for i := range names {
			req.Topics[i].Topic = &names[i]
		}
	}
	resp, err := ask[*kmsg.MetadataResponse](ctx, s, to, req)
	if err != nil {
		return nil, err
	}
	if resp.Version < firstMetadataWithIDs {
		return nil, errors.New("the source is older than Kafka 2.8, and has no topic IDs by which to notice a replaced topic")
	}
	if resp.ClusterID == nil || len(resp.Brokers) == 0 {
		return nil, errors.New("the source has not finished starting")
	}

	view := &sourceView{client: client, clusterID: *resp.ClusterID, topics: make(map[string]*kmsg.MetadataResponseTopic, len(resp.Topics))}
	for _, broker := range resp.Brokers {
		view.brokers = append(view.brokers, broker.NodeID)
	}
	for i, topic := range resp.Topics {
		if topic.Topic != nil {
			view.topics[*topic.Topic] = &resp.Topics[i]
		}
	}
	return view, nil
}

// firstMetadataWithIDs is the version of Metadata that added topic IDs (KIP-516).
const firstMetadataWithIDs = 10

// replacement says how the view differs from the source that a topic was copied from, or returns "".
func (v *sourceView) replacement(name, clusterID string, topicID [16]byte) string {
	topic := v.topics[name]
	switch {
	case v.clusterID != clusterID:
		return fmt.Sprintf("the source is now the cluster %.100s, and the topic was copied from %s", v.clusterID, clusterID)
	case topic == nil:
		return ""
	case topic.ErrorCode == kerr.UnknownTopicOrPartition.Code:
		return "the topic was deleted on the source"
	case topic.ErrorCode == 0 && topic.TopicID != topicID:
		return "the topic was deleted on the source, and created again"
	}
	return ""
}

// topic returns the source's topic, if it is the one that was copied.
func (v *sourceView) topic(name, clusterID string, topicID [16]byte) (*kmsg.MetadataResponseTopic, error) {
	topic := v.topics[name]
	if replaced := v.replacement(name, clusterID, topicID); replaced != "" {
		return nil, errors.New(replaced)
	}
	if topic == nil {
		return nil, errors.New("the source's metadata leaves the topic out")
	}
	return topic, sourceError(topic.ErrorCode)
}

// sourceError returns the source's refusal, or nil for the code 0.
func sourceError(code int16) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("the source answers %w", kerr.ErrorForCode(code))
}

// partitionsOf returns a topic's partitions by their index. An element is nil if the source left that one out.
func partitionsOf(topic *kmsg.MetadataResponseTopic) []*kmsg.MetadataResponseTopicPartition {
	byIndex := make([]*kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, p := range topic.Partitions {
		if p.Partition >= 0 && int(p.Partition) < len(byIndex) {
			byIndex[p.Partition] = &topic.Partitions[i]
		}
	}
	return byIndex
}

// offsetQuery asks a partition's leader for one offset. listOffsets fills in the answer.
type offsetQuery struct {
	topic                          string
	partition, leader, leaderEpoch int32

	offset      int64
	offsetEpoch int32
	err         error
}

// offsetKind is which offset the queries of one call ask for.
type offsetKind struct {
	timestamp int64
	replicaID int32
}

func startOffset() offsetKind   { return offsetKind{replica.EarliestTimestamp, -1} }
func highWatermark() offsetKind { return offsetKind{replica.LatestTimestamp, -1} }

// logEndOffset also counts the records that consumers cannot see yet, because they are uncommitted or delayed.
func logEndOffset() offsetKind { return offsetKind{replica.LatestTimestamp, -2} }

// offsetSender sends a ListOffsets request to a broker of some cluster.
type offsetSender func(broker int32, req *kmsg.ListOffsetsRequest) (*kmsg.ListOffsetsResponse, error)

// listOffsets answers the queries, with one request to each leader, all at once.
func listOffsets(send offsetSender, kind offsetKind, queries []*offsetQuery) {
	byLeader := map[int32][]*offsetQuery{}
	for _, q := range queries {
		q.err = errors.New("the partition has no leader that answers")
		if q.leader >= 0 {
			byLeader[q.leader] = append(byLeader[q.leader], q)
		}
	}
	var asking sync.WaitGroup
	for leader, led := range byLeader {
		asking.Go(func() { listOffsetsOn(send, leader, kind, led) })
	}
	asking.Wait()
}

func listOffsetsOn(send offsetSender, leader int32, kind offsetKind, queries []*offsetQuery) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID = kind.replicaID
	topicAt, asked := map[string]int{}, map[string]map[int32]*offsetQuery{}
	for _, q := range queries {
		if asked[q.topic] == nil {
			topicAt[q.topic], asked[q.topic] = len(req.Topics), map[int32]*offsetQuery{}
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: q.topic})
		}
		asked[q.topic][q.partition] = q
		topic := &req.Topics[topicAt[q.topic]]
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{
			Partition: q.partition, CurrentLeaderEpoch: q.leaderEpoch, Timestamp: kind.timestamp,
		})
	}

	resp, err := send(leader, req)
	if err != nil {
		for _, q := range queries {
			q.err = err
		}
		return
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if q := asked[topic.Topic][p.Partition]; q != nil {
				q.offset, q.offsetEpoch, q.err = p.Offset, p.LeaderEpoch, kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
}

// offsetsFrom returns the sender of ListOffsets to the source.
func (s *source) offsetsFrom(ctx context.Context, client *kgo.Client) offsetSender {
	return func(broker int32, req *kmsg.ListOffsetsRequest) (*kmsg.ListOffsetsResponse, error) {
		return ask[*kmsg.ListOffsetsResponse](ctx, s, client.Broker(int(broker)), req)
	}
}
