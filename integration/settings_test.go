package integration

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// setting returns a setting's value and source, and how many synonyms it has.
func (u *user) setting(kind kmsg.ConfigResourceType, resource, name string) []any {
	u.Helper()
	req := kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: resource, ConfigNames: []string{name}},
	}}
	resp, err := req.RequestWith(u.ctx, u.client)
	u.must(err)
	u.must(kerr.ErrorForCode(resp.Resources[0].ErrorCode))
	c := resp.Resources[0].Configs[0]
	return []any{*c.Value, c.Source, len(c.ConfigSynonyms)}
}

func TestSettingsOfEachKindAreValidatedReplacedAndListed(t *testing.T) {
	_, u := embed(t, 1)
	u.create("t", 1)
	for _, c := range []struct {
		kind                  kmsg.ConfigResourceType
		resource, name, value string
		source                kmsg.ConfigSource
	}{
		{kmsg.ConfigResourceTypeTopic, "t", "max.message.bytes", "5000", kmsg.ConfigSourceDynamicTopicConfig},
		{kmsg.ConfigResourceTypeBroker, "1", "message.max.bytes", "6000", kmsg.ConfigSourceDynamicBrokerConfig},
		{kmsg.ConfigResourceTypeGroupConfig, "g", "consumer.session.timeout.ms", "50000", kmsg.ConfigSourceGroupConfig},
	} {
		replace := func(validateOnly bool, configs ...kmsg.AlterConfigsRequestResourceConfig) error {
			req := kmsg.AlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.AlterConfigsRequestResource{
				{ResourceType: c.kind, ResourceName: c.resource, Configs: configs},
			}}
			resp, err := req.RequestWith(u.ctx, u.client)
			u.must(err)
			return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
		}
		before, change := u.setting(c.kind, c.resource, c.name), kmsg.AlterConfigsRequestResourceConfig{Name: c.name, Value: &c.value}
		u.equal("a bad "+c.name+" is refused",
			replace(true, kmsg.AlterConfigsRequestResourceConfig{Name: c.name, Value: new("many")}) != nil, true)
		u.must(replace(true, change))
		u.equal(c.name+" after validation", u.setting(c.kind, c.resource, c.name), before)
		u.must(replace(false, change))
		u.equal(c.name, u.setting(c.kind, c.resource, c.name), []any{c.value, c.source, 2})

		listed, err := (&kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(c.kind)}}).RequestWith(u.ctx, u.client)
		u.must(err)
		u.equal("resources", len(listed.ConfigResources), 1)
		u.equal("the resource", listed.ConfigResources[0].Name, c.resource)

		u.must(replace(false))
		u.equal(c.name+" once left out", u.setting(c.kind, c.resource, c.name), before)
	}
}

func TestLogDirsShowWhatIsStored(t *testing.T) {
	c, u := embed(t, 1)
	u.create("t", 1)
	u.produce(numbered("t", 0, 0))
	dirs, err := u.admin.DescribeBrokerLogDirs(u.ctx, 1, nil)
	u.must(errors.Join(err, dirs.Error()))
	u.equal("size", dirs.Size(), int64(len(u.logBytes(c.Node(1).DataDir(), "t", 0))))
}

func TestTimestampLimitsAreHonoured(t *testing.T) {
	_, u := embed(t, 1)
	u.create("t", 1, "message.timestamp.before.max.ms=3600000", "message.timestamp.after.max.ms=18000000")
	for hours, want := range map[time.Duration]error{-2: kerr.InvalidTimestamp, 0: nil, 4: nil, 6: kerr.InvalidTimestamp} {
		r := &kgo.Record{Topic: "t", Timestamp: time.Now().Add(hours * time.Hour)}
		u.fails(r.Timestamp.String(), u.newClient().ProduceSync(u.ctx, r).FirstErr(), want)
	}
}

func TestCommitsOutliveRetentionAndANewPartitionCount(t *testing.T) {
	c, u := spawn(t, 1, "log.retention.check.interval.ms=100")
	const group = "hello" // its hash leaves 1 by 3, and 22 by 50
	u.create("t", 1)
	u.produce(numbered("t", 0, 0))
	member := u.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	u.read(member, 1)
	answered := make(chan error, 1)
	member.CommitOffsets(u.ctx, member.UncommittedOffsets(),
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, _ *kmsg.OffsetCommitResponse, err error) {
			answered <- err
		})
	u.must(<-answered)
	member.Close()
	u.equal("policy", u.setting(kmsg.ConfigResourceTypeTopic, "__consumer_offsets", "cleanup.policy")[0], "compact")

	u.alter("", "log.retention.bytes", "0")
	u.await("retention", func() error { return holds(u.offset(u.admin.ListStartOffsets(u.ctx, "t")) == 1) })
	n := c.Node(1)
	u.must(n.Terminate(u.ctx))
	n.Command = append(n.Command, "--set", "offsets.topic.num.partitions=50")
	u.must(n.Start(u.ctx))
	u.equal("the asynchronous commit", u.committed(group, "t"), int64(1))
	u.equal("partitions", len(u.awaitISR("__consumer_offsets", 1)), 3)
}
