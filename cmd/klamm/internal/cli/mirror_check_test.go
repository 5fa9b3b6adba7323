package cli

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/sourcecheck"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// oldKafka is a source with all that Klamm lacks, which no real broker of one release has. It has one topic, whose partition 20
// begins in format v1 and whose partition 21 may not be read. Like Kafka with large batches, it sends only the first partition's.
type oldKafka struct{ addr *net.TCPAddr }

const oldKafkaPartitions = 22

func startOldKafka(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { oldKafka{listener.Addr().(*net.TCPAddr)}.serve(conn) })
		}
	})
	return listener.Addr().String()
}

func (k oldKafka) serve(conn net.Conn) {
	defer conn.Close()
	for {
		var size int32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		r := kbin.Reader{Src: make([]byte, size)}
		if _, err := io.ReadFull(conn, r.Src); err != nil {
			return
		}
		req := kmsg.RequestForKey(r.Int16())
		req.SetVersion(r.Int16())
		reply := kbin.AppendInt32(nil, r.Int32())
		r.NullableString()
		if req.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
			reply = append(reply, 0)
		}
		if req.ReadFrom(r.Src) != nil {
			return
		}
		resp := k.answer(req)
		resp.SetVersion(req.GetVersion())
		if _, err := conn.Write(kbin.AppendBytes(nil, resp.AppendTo(reply))); err != nil {
			return
		}
	}
}

func (k oldKafka) answer(req kmsg.Request) kmsg.Response {
	switch req := req.(type) {
	case *kmsg.ApiVersionsRequest:
		resp := &kmsg.ApiVersionsResponse{FinalizedFeatures: []kmsg.ApiVersionsResponseFinalizedFeature{
			{Name: "metadata.version", MaxVersionLevel: 34}, {Name: "group.version", MaxVersionLevel: 1},
			{Name: "vendor.version", MaxVersionLevel: 1},
		}}
		for key, version := range map[int16]int16{1: 13, 2: 7, 3: 12, 16: 5, 18: 3, 32: 4, 48: 1, 50: 0, 74: 1} {
			resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: version})
		}
		return resp
	case *kmsg.MetadataRequest:
		topic := kmsg.MetadataResponseTopic{Topic: new("old"), TopicID: [16]byte{1}}
		for partition := range int32(oldKafkaPartitions) {
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: partition})
		}
		brokers := []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: int32(k.addr.Port)}}
		return &kmsg.MetadataResponse{Brokers: brokers, Topics: []kmsg.MetadataResponseTopic{topic}}
	case *kmsg.ListGroupsRequest:
		return &kmsg.ListGroupsResponse{Groups: []kmsg.ListGroupsResponseGroup{
			{Group: "a", GroupType: "Classic"}, {Group: "b", GroupType: "share"}, {Group: "c", GroupType: "Streams"},
		}}
	case *kmsg.DescribeClientQuotasRequest:
		return &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{{
			Entity: []kmsg.DescribeClientQuotasResponseEntryEntity{{Type: "user", Name: new("ann")}},
			Values: []kmsg.DescribeClientQuotasResponseEntryValue{{Key: "vendor_rate", Value: 1}, {Key: "producer_byte_rate", Value: 1}},
		}}}
	case *kmsg.ListConfigResourcesRequest:
		return &kmsg.ListConfigResourcesResponse{ConfigResources: []kmsg.ListConfigResourcesResponseConfigResource{
			{Name: "d", Type: int8(kmsg.ConfigResourceTypeGroupConfig)}, {Name: "all", Type: int8(kmsg.ConfigResourceTypeClientMetrics)},
		}}
	case *kmsg.DescribeConfigsRequest:
		return k.describeConfigs(req.Resources[0])
	case *kmsg.ListOffsetsRequest:
		topic := kmsg.ListOffsetsResponseTopic{Topic: "old"}
		for _, p := range req.Topics[0].Partitions { // The timestamps -2 and -1 give the offsets 3 and 4.
			listed := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Offset: 5 + p.Timestamp}
			topic.Partitions = append(topic.Partitions, listed)
		}
		return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{topic}}
	case *kmsg.FetchRequest:
		return k.fetch(req.Topics[0].Partitions[0].Partition)
	}
	return req.ResponseKind()
}

func (oldKafka) describeConfigs(asked kmsg.DescribeConfigsRequestResource) kmsg.Response {
	const static, ofTopic = kmsg.ConfigSourceStaticBrokerConfig, kmsg.ConfigSourceDynamicTopicConfig
	configs := []kmsg.DescribeConfigsResponseResourceConfig{
		{Name: "create.topic.policy.class.name", Value: new("com.example.Policy"), Source: static},
		{Name: "principal.builder.class", Source: static},
		{Name: "num.partitions", Value: new("3"), Source: static},
	}
	if asked.ResourceType == kmsg.ConfigResourceTypeTopic {
		configs = []kmsg.DescribeConfigsResponseResourceConfig{
			{Name: "vendor.knob", Value: new("1"), Source: ofTopic},
			{Name: "retention.ms", Value: new("-1"), Source: ofTopic},
			{Name: "min.insync.replicas", Value: new("2"), Source: ofTopic},
			{Name: "vendor.default", Value: new("1"), Source: kmsg.ConfigSourceDefaultConfig},
		}
	}
	if asked.ResourceType == kmsg.ConfigResourceTypeGroupConfig {
		configs = []kmsg.DescribeConfigsResponseResourceConfig{
			{Name: "consumer.session.timeout.ms", Value: new("600000"), Source: kmsg.ConfigSourceGroupConfig},
			{Name: "share.isolation.level", Value: new("read_committed"), Source: kmsg.ConfigSourceGroupConfig},
			{Name: "vendor.default", Value: new("1"), Source: kmsg.ConfigSourceDefaultConfig},
		}
	}
	return &kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{
		{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName, Configs: configs},
	}}
}

func (oldKafka) fetch(partition int32) kmsg.Response {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.RecordBatches = partition, batch.Build(batch.NoProducer(), []batch.Record{{}})
	switch partition {
	case 20:
		p.RecordBatches[16] = 1
	case 21:
		p.RecordBatches, p.ErrorCode = nil, kerr.TopicAuthorizationFailed.Code
	}
	topic := kmsg.FetchResponseTopic{TopicID: [16]byte{1}, Partitions: []kmsg.FetchResponseTopicPartition{p}}
	return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{topic}}
}

// checkSource returns the exit status, and each finding without its detail.
func checkSource(sh shell, arguments string) (status int, findings []string) {
	r := sh.run(sh.t.Context(), "mirror check --json "+arguments)
	var report sourcecheck.Report
	if err := json.Unmarshal([]byte(r.out), &report); err != nil {
		sh.t.Fatalf("%v: %+v", err, r)
	}
	for _, f := range report.Findings {
		findings = append(findings, fmt.Sprint(f.Status, " ", f.Kind, " ", f.Name))
	}
	return r.status, findings
}

func TestMirrorCheckReportsWhatWouldNotCarryOver(t *testing.T) {
	sh, source := newShell(t), startOldKafka(t)
	status, got := checkSource(sh, "--source "+source)
	want := []string{
		"lost feature vendor.version", "lost format old-20", "lost group b", "lost group c", "lost quota vendor_rate of {user=ann}",
		"lost setting client metrics all", "lost setting consumer.session.timeout.ms of group d",
		"lost setting create.topic.policy.class.name of a broker", "lost setting vendor.knob of topic old",
		"unknown format old-21", "unknown setting principal.builder.class of a broker",
		"note feature metadata.version", "note quota producer_byte_rate of {user=ann}", "note setting min.insync.replicas of topic old",
		"note setting share.isolation.level of group d",
	}
	if status != statusLost || !slices.Equal(got, want) {
		t.Errorf("got the status %d and\n%q, want\n%q", status, got, want)
	}

	table := sh.run(t.Context(), "mirror check --topics ol --source "+source)
	contains(t, table.out, "and 0 topics", "STATUS", "share group")
	contains(t, table.errors, "7 things would not carry over, and 1 could not be read")
	sh.fails("mirror check", "--source")
}

func TestMirrorCheckSaysWhatItMayNotRead(t *testing.T) {
	sh, c := startShell(t, settings("listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=PLAIN", "super.users=User:root",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		`listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required `+
			`user_root="secret" user_guest="secret";`)...)
	sh = sh.with("KLAMM_SASL=plain", "KLAMM_PASSWORD=secret")
	sh.ok("topic create orders --user root")
	sh.fed("one\n").ok("produce orders --user root")

	if status, got := checkSource(sh, "--user root --source "+c.Addr()); status != 0 || len(got) > 0 {
		t.Errorf("got the status %d and %q for a source with nothing to lose", status, got)
	}
	status, got := checkSource(sh, "--user guest --source "+c.Addr())
	want := []string{
		"unknown cluster other topics", "unknown group other groups", "unknown quota all quotas",
		"unknown setting the settings of broker 1", "unknown setting the settings of groups", "unknown user SCRAM users",
	}
	if status != statusUnknown || !slices.Equal(got, want) {
		t.Errorf("got the status %d and %q, want %q", status, got, want)
	}
}
