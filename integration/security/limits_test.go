package security

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestConnectionLimits(t *testing.T) {
	t.Parallel()
	for _, s := range []settings{
		{"max.connections": "2"}, {"max.connections.per.ip": "2"},
		{"max.connections.per.ip": "1", "max.connections.per.ip.overrides": "127.0.0.1:2"},
	} {
		addr := cluster(t, 1, s).Addr()
		first := dial(t, addr)
		if !first.served() || !dial(t, addr).served() || dial(t, addr).served() || !first.served() {
			t.Errorf("%v: want two connections served and the third closed", s)
		}
	}
}

func TestRepeatedNamesCannotMultiplyAReply(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, nil).Addr()
	for _, n := range []int{4, 5} {
		names, partitions := slices.Repeat([]string{"same"}, n), make([]int32, n)
		for _, req := range []kmsg.Request{
			&kmsg.DescribeGroupsRequest{Groups: names},
			&kmsg.ConsumerGroupDescribeRequest{Groups: names},
			&kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: names},
			&kmsg.DescribeTransactionsRequest{TransactionalIDs: names},
			&kmsg.DescribeShareGroupOffsetsRequest{Groups: make([]kmsg.DescribeShareGroupOffsetsRequestGroup, n)},
			&kmsg.DescribeConfigsRequest{Version: 1, Resources: make([]kmsg.DescribeConfigsRequestResource, n)},
			&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Partitions: partitions}}},
			&kmsg.OffsetFetchRequest{Version: 7, Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: partitions}}},
			&kmsg.OffsetFetchRequest{Version: 8, Groups: make([]kmsg.OffsetFetchRequestGroup, n)},
			&kmsg.OffsetFetchRequest{
				Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Topics: []kmsg.OffsetFetchRequestGroupTopic{{Partitions: partitions}}}},
			},
		} {
			if answered := dial(t, addr).ask(req) != nil; answered != (n == 4) {
				t.Errorf("%T v%d with %d mentions: answered is %v", req, req.GetVersion(), n, answered)
			}
		}
	}
}

func TestFetchSessionsAreLimited(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, settings{"max.incremental.fetch.session.cache.slots": "1"}).Addr()
	createTopics(t, client(t, addr), "events")
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionEpoch = 12, 0
	req.Topics = []kmsg.FetchRequestTopic{
		{Topic: "events", Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}},
	}
	for _, wantSession := range []bool{true, false} {
		resp := dial(t, addr).ask(req).(*kmsg.FetchResponse)
		if resp.ErrorCode != 0 || len(resp.Topics) != 1 || (resp.SessionID != 0) != wantSession {
			t.Errorf("want a session: %v; got %+v", wantSession, resp)
		}
	}
}

func TestAProduceListsOnlySoManyFaultyRecords(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, settings{"log.cleanup.policy": "compact"}).Addr()
	createTopics(t, client(t, addr), "keyed")
	keyless := kmsg.ProduceRequestTopicPartition{Records: batch.Build(batch.NoProducer(), make([]batch.Record, batch.MaxRecordErrors))}
	resp := dial(t, addr).ask(&kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "keyed", Partitions: []kmsg.ProduceRequestTopicPartition{keyless, keyless}},
	}}).(*kmsg.ProduceResponse)
	if p := resp.Topics[0].Partitions; len(p[0].ErrorRecords) != batch.MaxRecordErrors || len(p[1].ErrorRecords) != 1 {
		t.Errorf("%d and %d faulty records are listed", len(p[0].ErrorRecords), len(p[1].ErrorRecords))
	}
}
