package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDynamicSettings(t *testing.T) {
	static := load(t, "log.retention.hours=1 message.max.bytes=1 log.retention.bytes=1")
	b := static.WithDynamic(pairs("log.retention.ms=2 message.max.bytes=2 node.id=7"),
		pairs("message.max.bytes=3 log.retention.bytes=junk"))
	topic := b.Topic(pairs("cleanup.policy= segment.ms=junk leader.replication.throttled.replicas=0:1,2:3 " +
		"follower.replication.throttled.replicas=*"))
	equal(t, "values", []any{b.NodeID, topic.Retention, topic.MaxMessageBytes, topic.RetentionBytes, topic.Delete, topic.Segment},
		[]any{int32(1), 2 * time.Millisecond, 3, int64(1), false, 7 * 24 * time.Hour})
	leader, follower := topic.LeaderReplicationThrottledReplicas, topic.FollowerReplicationThrottledReplicas
	equal(t, "throttled", []bool{leader.Has(2, 3), leader.Has(0, 3), follower.Has(9, 9)}, []bool{true, false, true})
	equal(t, "after removal", b.WithDynamic(nil, nil).Topic(nil), static.Topic(nil))
	g := b.Group(pairs("consumer.session.timeout.ms=50000"))
	equal(t, "group", []time.Duration{g.ConsumerSessionTimeout, g.ConsumerHeartbeatInterval, g.ConsumerAssignmentInterval},
		[]time.Duration{50 * time.Second, 5 * time.Second, time.Second})
}

func TestValidate(t *testing.T) {
	b := Defaults()
	for _, tc := range []struct {
		validate     func(map[string]string) error
		values, want string
	}{
		{b.ValidateTopic, "cleanup.policy=compact,delete retention.ms=-1 preallocate=TRUE remote.storage.enable=false", ""},
		{b.ValidateTopic, "log.retention.ms=1", `unknown topic setting "log.retention.ms"`},
		{b.ValidateTopic, "retention.ms=-2", "at least -1"},
		{b.ValidateTopic, "segment.bytes=1048575", "at least 1048576"},
		{b.ValidateTopic, "compression.type=GZIP", "must be one of"},
		{b.ValidateTopic, "compression.gzip.level=0", "1 to 9"},
		{b.ValidateTopic, "min.compaction.lag.ms=2 max.compaction.lag.ms=1", "must not exceed"},
		{b.ValidateTopic, "leader.replication.throttled.replicas=*,0:1", "partition:broker"},
		{b.ValidateTopic, "leader.replication.throttled.replicas=0:1" + strings.Repeat(",0:1", 9000), "longer than"},
		{b.ValidateGroup, "consumer.session.timeout.ms=60000", ""},
		{b.ValidateGroup, "consumer.session.timeout.ms=60001", "group.consumer.max.session.timeout.ms (60000)"},
		{b.ValidateGroup, "retention.ms=1", "unknown group setting"},
		{b.ValidateBroker, "leader.replication.throttled.rate=1000 log.retention.ms=1", ""},
		{b.ValidateBroker, "log.retention.hours=1", "cannot be changed"},
		{b.ValidateBroker, "num.io.threads=0", "at least 1"},
		{b.ValidateBroker, "log.retention.ms=0", "would delete every record"},
		{b.ValidateBroker, "listener.name.a.ssl.client.auth=required", "cannot be changed"},
		{b.ValidateBroker, "listener.name.a.num.network.threads=2 listener.name.a.ssl.keystore.type=PEM", ""},
		{b.ValidateBroker, "max.connections.per.ip.overrides=localhost:1", ""},
		{b.ValidateBroker, "sasl.kerberos.kinit.cmd=${env:HOME}", "has a placeholder"},
		{b.ValidateBroker, "config.providers=env", "placeholders in a live change"},
		{b.ValidateBroker, "nonsense=1", "unknown broker setting"},
		{b.ValidateBroker, "group.consumer.assignment.interval.ms=15001", "must lie between"},
	} {
		failsWith(t, fmt.Sprintf("%.80s", tc.values), tc.validate(pairs(tc.values)), tc.want)
	}
	equal(t, "a list with no effect", IsList(kmsg.ConfigResourceTypeBroker, "metric.reporters"), true)
	const topic = kmsg.ConfigResourceTypeTopic
	equal(t, "lists",
		[]any{IsList(topic, "cleanup.policy"), IsList(topic, "retention.ms"), IsList(topic, "other"), Default(topic, "cleanup.policy")},
		[]any{true, false, false, "delete"})
}

// show writes an entry as "value source: name=value@source ...", with sources as the protocol numbers them.
func show(entries []Entry, name string) string {
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		return "absent"
	}
	value := func(v *string) string {
		if v == nil {
			return "null"
		}
		return *v
	}
	line := fmt.Sprintf("%s %d:", value(entries[i].Value), entries[i].Source)
	for _, s := range entries[i].ConfigSynonyms {
		line += fmt.Sprintf(" %s=%s@%d", s.Name, value(s.Value), s.Source)
	}
	return line
}

func TestDescribe(t *testing.T) {
	b := load(t, "message.max.bytes=4 log.roll.hours=1 cluster.secret=hidden broker.id=3").
		WithDynamic(pairs("message.max.bytes=3"), pairs("message.max.bytes=2"))
	topic := b.DescribeTopic(pairs("max.message.bytes=1 min.cleanable.dirty.ratio=1"), 2)
	group := b.DescribeGroup(pairs("consumer.session.timeout.ms=50000"))
	broker, cluster := b.DescribeBroker(3), b.DescribeCluster()
	for _, tc := range []struct {
		entries    []Entry
		name, want string
	}{
		{topic, "max.message.bytes", "1 1: max.message.bytes=1@1 message.max.bytes=2@2 message.max.bytes=3@3 " +
			"message.max.bytes=4@4 message.max.bytes=1048588@5"},
		{topic, "min.cleanable.dirty.ratio", "1.0 1: min.cleanable.dirty.ratio=1.0@1 log.cleaner.min.cleanable.ratio=0.5@5"},
		{topic, "segment.ms", "3600000 5:"},
		{topic, "min.insync.replicas", "2 5: min.insync.replicas=2@5"},
		{group, "consumer.session.timeout.ms", "50000 8: consumer.session.timeout.ms=50000@8 group.consumer.session.timeout.ms=45000@5"},
		{broker, "log.roll.hours", "1 4: log.roll.hours=1@4 log.roll.hours=168@5"},
		{broker, "log.retention.ms", "null 5:"},
		{broker, "default.replication.factor", "3 5: default.replication.factor=3@5"},
		{broker, "cluster.secret", "null 4: cluster.secret=null@4"},
		{b.DescribeBroker(1), "min.insync.replicas", "1 5: min.insync.replicas=1@5"},
		{cluster, "message.max.bytes", "3 3: message.max.bytes=3@3"},
		{cluster, "log.roll.hours", "absent"},
	} {
		equal(t, tc.name, show(tc.entries, tc.name), tc.want)
	}
	for _, e := range broker {
		sensitive := regexp.MustCompile(`secret$|secret.accepted$|password$|jaas|s3.*key$|store.(key$|certificate)`).MatchString(e.Name)
		equal(t, e.Name+" is sensitive", e.IsSensitive, sensitive)
		err := b.ValidateBroker(map[string]string{e.Name: "1"})
		if e.ReadOnly != (err != nil && strings.Contains(err.Error(), "cannot be changed")) {
			t.Errorf("%s: read-only is %v, but altering it gives %v", e.Name, e.ReadOnly, err)
		}
	}
}

// FuzzTopicSetting checks that an accepted override means the same once it is copied from a description, as mirroring tools do.
func FuzzTopicSetting(f *testing.F) {
	for i, s := range topicTable {
		f.Add(uint8(i), s.defaultValue)
		f.Add(uint8(i), byCluster)
	}
	b := Defaults()
	f.Fuzz(func(t *testing.T, index uint8, value string) {
		i := int(index) % len(topicTable)
		overrides := map[string]string{topicTable[i].name: value}
		if b.ValidateTopic(overrides) != nil {
			return
		}
		e := b.DescribeTopic(overrides, 1)[i]
		copied := map[string]string{e.Name: *e.Value}
		failsWith(t, "copy", b.ValidateTopic(copied), "")
		equal(t, "copy", b.Topic(copied), b.Topic(overrides))
	})
}
