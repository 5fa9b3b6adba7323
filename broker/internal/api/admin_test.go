package api

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

// adminFixture is the admin handlers over a real one-voter metadata node.
type adminFixture struct {
	*Handlers
	t *testing.T
}

func newAdminFixture(t *testing.T) adminFixture {
	settings := config.Defaults()
	node, err := raftmeta.Open(raftmeta.Config{
		NodeID: 1, DirectoryID: [16]byte{1}, SetClusterID: func(string) error { return nil }, PreviousBrokerEpoch: -1,
		Endpoints: []image.Endpoint{{Listener: "PLAINTEXT", Port: 9092}}, Settings: settings,
		Stores: raftstore.NewMemStores(), Fatal: func(err error) { t.Error(err) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	if _, err := node.Register(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := node.Unfence(t.Context()); err != nil {
		t.Fatal(err)
	}
	never := func(string) bool { return false }
	return adminFixture{&Handlers{NodeID: 1, Meta: node, Images: node.Images(), WasDeleted: never, Config: func() *config.Broker {
		img := node.Images().Current()
		return settings.WithDynamic(img.ClusterConfigs(), img.BrokerConfigs(1))
	}}, t}
}

func adminTest(t *testing.T, test func(adminFixture)) {
	synctest.Test(t, func(t *testing.T) { test(newAdminFixture(t)) })
}

// do passes the request and the reply through their encodings, so that only what the version carries arrives.
func (f adminFixture) do(ctx context.Context, req kmsg.Request) kmsg.Response {
	f.t.Helper()
	rows, body, resp := f.rows(), private.RequestForKey(req.Key()), req.ResponseKind()
	body.SetVersion(req.GetVersion())
	if err := body.ReadFrom(req.AppendTo(nil)); err != nil {
		f.t.Fatal(err)
	}
	session := &server.Session{Listener: "PLAINTEXT", LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 7), Port: 1}}
	row := rows[slices.IndexFunc(rows, func(api row) bool { return api.Key == req.Key() })]
	reply := row.Handle(ctx, &server.Request{Session: session, Body: body}).Response
	reply.SetVersion(req.GetVersion())
	if err := resp.ReadFrom(reply.AppendTo(nil)); err != nil {
		f.t.Fatal(err)
	}
	return resp
}

func adminReply[R kmsg.Response](f adminFixture, req kmsg.Request) R {
	return f.do(f.t.Context(), req).(R)
}

func (f adminFixture) expect(want string, got ...any) {
	f.t.Helper()
	if text := fmt.Sprintln(got...); text != want+"\n" {
		f.t.Errorf("want %s, got %s", want, text)
	}
}

func (f adminFixture) create(name string, partitions int32) kmsg.CreateTopicsResponseTopic {
	topics := []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}}
	return adminReply[*kmsg.CreateTopicsResponse](f, &kmsg.CreateTopicsRequest{Version: 7, Topics: topics}).Topics[0]
}

func (f adminFixture) metadataOf(version int16, allowCreation bool, names ...string) *kmsg.MetadataResponse {
	req := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: allowCreation, Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return adminReply[*kmsg.MetadataResponse](f, req)
}

func TestMetadataAutoCreatesInOneRequest(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		for version := range int16(14) {
			name := fmt.Sprint("t", version)
			if version >= 4 {
				f.expect("3", f.metadataOf(version, false, name).Topics[0].ErrorCode)
			}
			resp := f.metadataOf(version, true, name, "..", name)
			f.expect("127.0.0.7 9092", resp.Brokers[0].Host, resp.Brokers[0].Port)
			f.expect("2 0 17", len(resp.Topics), resp.Topics[0].ErrorCode, resp.Topics[1].ErrorCode)
			f.expect("1 [1]", resp.Topics[0].Partitions[0].Leader, resp.Topics[0].Partitions[0].ISR)
		}
		f.expect("14 0", len(f.metadataOf(0, true).Topics), len(f.metadataOf(1, true).Topics))
		offsets := f.metadataOf(12, true, systopic.Offsets).Topics[0]
		f.expect("true 50", offsets.IsInternal, len(offsets.Partitions))
	})
}

func TestMetadataByTopicID(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		topics := []kmsg.MetadataRequestTopic{{TopicID: f.create("t", 1).TopicID}, {TopicID: [16]byte{9}}}
		req := &kmsg.MetadataRequest{Version: 12, Topics: topics, IncludeTopicAuthorizedOperations: true}
		resp := adminReply[*kmsg.MetadataResponse](f, req)
		f.expect("t 3576 100", *resp.Topics[0].Topic, resp.Topics[0].AuthorizedOperations, resp.Topics[1].ErrorCode)
		f.expect("42", adminReply[*kmsg.MetadataResponse](f, &kmsg.MetadataRequest{Version: 11, Topics: topics}).Topics[0].ErrorCode)
	})
}

func TestMetadataOfUnreachableReplicas(t *testing.T) {
	endpoints := []image.Endpoint{{Listener: "A", Host: "h"}}
	img, err := image.Empty().With(
		&image.BrokerRecord{Broker: image.Broker{ID: 1, Endpoints: endpoints}},
		&image.BrokerRecord{Broker: image.Broker{ID: 2, Endpoints: endpoints, Fenced: true}},
		&image.BrokerRecord{Broker: image.Broker{ID: 3}},
	)
	if err != nil {
		t.Fatal(err)
	}
	f, v := adminFixture{t: t}, clusterView{img, &server.Session{Listener: "A"}}
	f.expect("1 2", len(v.brokers(false)), len(v.brokers(true)))
	for _, c := range []struct {
		version int16
		leader  int32
		want    string
	}{{0, 1, "9 1 [1]"}, {1, 1, "0 1 [1 2 3]"}, {5, 3, "5 -1 [1 2 3]"}, {6, 3, "72 -1 [1 2 3]"}, {6, -1, "5 -1 [1 2 3]"}} {
		p := v.partitionMetadata(c.version, 0, &image.Partition{Replicas: []int32{1, 2, 3}, Leader: c.leader})
		f.expect(c.want+" [2 3]", p.ErrorCode, p.Leader, p.Replicas, p.OfflineReplicas)
	}
}

func TestConcurrentAutoCreationsAllSucceed(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		errs := make(chan error)
		for range 8 {
			go func() {
				_, err := f.ensureTopic(f.t.Context(), systopic.Transactions)
				errs <- err
			}()
		}
		for range 8 {
			f.expect("<nil>", <-errs)
		}
	})
}

func TestLostControllerIsATimeout(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		f.create("old", 1)
		_ = f.Meta.Close()
		f.expect(fmt.Sprint(kerr.RequestTimedOut.Code), f.create("new", 1).ErrorCode)
		resp := f.metadataOf(12, true, "old", "new")
		f.expect("0 5 1", resp.Topics[0].ErrorCode, resp.Topics[1].ErrorCode, resp.ControllerID)
	})
}

func TestDescribeTopicPartitionsPages(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		f.create("c", 1)
		f.create("a", 3)
		f.create("b", 1)
		req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 2}
		for _, want := range []string{"[a0 a1] false", "[a2 b0] false", "[c0] true"} {
			resp := adminReply[*kmsg.DescribeTopicPartitionsResponse](f, req)
			var page []string
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					page = append(page, fmt.Sprint(*topic.Topic, p.Partition))
				}
			}
			f.expect(want, page, resp.NextCursor == nil)
			req.Cursor = (*kmsg.DescribeTopicPartitionsRequestCursor)(resp.NextCursor)
		}
	})
}

func TestAlteredConfigShowsAtOnce(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		f.create("t", 1)
		for _, c := range []struct {
			kind            kmsg.ConfigResourceType
			name, key, want string
		}{
			{kmsg.ConfigResourceTypeBroker, "", "log.retention.ms", "DYNAMIC_DEFAULT_BROKER_CONFIG"},
			{kmsg.ConfigResourceTypeBroker, "1", "log.retention.ms", "DYNAMIC_BROKER_CONFIG"},
			{kmsg.ConfigResourceTypeTopic, "t", "retention.ms", "DYNAMIC_TOPIC_CONFIG"},
		} {
			f.do(f.t.Context(), &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: c.kind, ResourceName: c.name,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: c.key, Value: kmsg.StringPtr("5")}},
			}}})
			describe := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"retention.ms"}},
			}}
			entries := adminReply[*kmsg.DescribeConfigsResponse](f, describe).Resources[0].Configs
			f.expect("1 5 "+c.want, len(entries), *entries[0].Value, entries[0].Source)
			f.expect("0 true", len(entries[0].ConfigSynonyms), entries[0].Documentation == nil)
		}
	})
}

func TestDescribeQuorumOfALoneBroker(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		partitions := make([]kmsg.DescribeQuorumRequestTopicPartition, 1)
		topics := []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: partitions}}
		p := adminReply[*kmsg.DescribeQuorumResponse](f, &kmsg.DescribeQuorumRequest{Version: 2, Topics: topics}).Topics[0].Partitions[0]
		f.expect("0 1 1 true", p.ErrorCode, p.LeaderID, len(p.CurrentVoters), p.HighWatermark == p.CurrentVoters[0].LogEndOffset)
	})
}
