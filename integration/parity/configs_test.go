//go:build parity

package parity

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func configScenarios() []scenario {
	return []scenario{
		over("describe-configs", describingConfigs, kmsg.DescribeConfigs),
		over("alter-topic", alteringTopic, kmsg.IncrementalAlterConfigs),
		over("alter-group", alteringGroup, kmsg.IncrementalAlterConfigs),
		over("replace-configs", replacingConfigs, kmsg.AlterConfigs),
		over("config-resources", listingResources, kmsg.ListConfigResources),
		over("topic-values", func(s *script) { tryingValues(s, topicResource, s.topic("a", 1)) }),
		over("group-values", func(s *script) { tryingValues(s, groupResource, s.name("g")) }),
		alone(over("alter-broker", alteringBroker, kmsg.IncrementalAlterConfigs)),
		alone(over("loggers", alteringLoggers, kmsg.IncrementalAlterConfigs)),
		alone(over("broker-defaults", brokerDefaults)),
	}
}

func describingConfigs(s *script) {
	a := s.topic("a", 1, "retention.ms=1000", "cleanup.policy=compact,delete", "min.cleanable.dirty.ratio=.25", "preallocate=TRUE")
	s.must("topic", describeConfigs(topicResource, a))
	s.must("group", describeConfigs(groupResource, s.name("g")))
	s.must("some", describeConfigs(topicResource, a, "retention.ms", "nonsense", "segment.ms", "retention.ms"))
	s.must("empty list", describeConfigs(topicResource, a, []string{}...))
	s.must("documented, no synonyms", with(describeConfigs(topicResource, a, "retention.ms"), func(r *kmsg.DescribeConfigsRequest) {
		r.IncludeSynonyms, r.IncludeDocumentation = false, true
	}))
	s.must("twice", with(describeConfigs(topicResource, a, "retention.ms"), func(r *kmsg.DescribeConfigsRequest) {
		r.Resources = append(r.Resources, r.Resources[0])
	}))
	s.must("broker", describeConfigs(brokerResource, "1", "default.replication.factor", "num.partitions", "log.retention.ms"))
	s.must("cluster", describeConfigs(brokerResource, ""))
	s.do("unknown topic", describeConfigs(topicResource, s.name("none")))
	s.do("bad topic", describeConfigs(topicResource, "a b"))
	s.do("no topic", describeConfigs(topicResource, ""))
	s.do("no group", describeConfigs(groupResource, ""))
	s.do("other broker", describeConfigs(brokerResource, "7"))
	s.do("bad broker", describeConfigs(brokerResource, "one"))
	s.do("other broker's loggers", describeConfigs(loggerResource, "7"))
	s.do("no broker's loggers", describeConfigs(loggerResource, ""))
	s.do("no subscription", describeConfigs(metricsResource, ""))
	s.do("unknown type", describeConfigs(3, a))
	s.do("unknown type beside a topic", with(describeConfigs(topicResource, a, "retention.ms"), func(r *kmsg.DescribeConfigsRequest) {
		r.Resources = append(r.Resources, describeConfigs(0, a).Resources...)
	}))
}

func validating(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }

func alteringTopic(s *script) {
	a := s.topic("a", 1)
	const policy, throttled = "cleanup.policy", "leader.replication.throttled.replicas"
	try := func(label string, changes ...change) {
		s.do(label, alter(topicResource, a, changes...))
		s.must("after "+label, describeConfigs(topicResource, a, "retention.ms", policy, throttled, "max.message.bytes"))
	}
	try("set", set("retention.ms", " 5000 "), set("max.message.bytes", "100"))
	s.do("takes effect", s.produce(a, 0, plain(20)))
	try("delete", unset("max.message.bytes"), unset("segment.ms"))
	try("append to the default", add(policy, "compact"))
	try("append again", add(policy, "compact"), add(throttled, "0:1,1:1"))
	try("subtract", subtract(policy, "delete"), subtract(throttled, "0:1,5:5"))
	try("subtract the last", subtract(policy, "compact"), subtract(throttled, "1:1"))
	try("append to a number", add("retention.ms", "1"))
	try("subtract from a number", subtract("retention.ms", "1"))
	try("append nonsense", add(policy, "shred"))
	try("append to nonsense", add("nonsense", "1"))
	try("delete nonsense", unset("nonsense"))
	try("good and bad", set("retention.ms", "7"), set("nonsense", "1"))
	try("null", change{Name: "retention.ms"})
	try("twice", set("retention.ms", "1"), unset("retention.ms"))
	try("unknown operation", change{Name: "retention.ms", Op: 9, Value: new("1")})
	try("lags out of order", set("min.compaction.lag.ms", "10"), set("max.compaction.lag.ms", "5"))
	try("nothing")
	s.must("validate only", with(alter(topicResource, a, set("retention.ms", "9")), validating))
	s.do("resource twice", with(alter(topicResource, a, set("retention.ms", "9")), func(r *kmsg.IncrementalAlterConfigsRequest) {
		r.Resources = append(r.Resources, r.Resources[0])
	}))
	s.must("unchanged", describeConfigs(topicResource, a, "retention.ms"))
	s.do("unknown topic", alter(topicResource, s.name("none"), set("retention.ms", "1")))
	s.do("unknown topic, bad value", alter(topicResource, s.name("none"), set("retention.ms", "x")))
	s.do("bad topic", alter(topicResource, "a b", set("retention.ms", "1")))
	s.do("no topic", alter(topicResource, "", set("retention.ms", "1")))
	s.do("unknown type", alter(3, a, set("retention.ms", "1")))
}

func alteringGroup(s *script) {
	g := s.name("g")
	const session, heartbeat = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
	s.must("set", alter(groupResource, g, set(session, "50000"), set(heartbeat, "7000")))
	s.must("after", describeConfigs(groupResource, g, session, heartbeat))
	s.do("too short", alter(groupResource, g, set(session, "10")))
	s.do("too long", alter(groupResource, g, set(heartbeat, "99000")))
	s.do("nonsense", alter(groupResource, g, set("nonsense", "1")))
	s.do("append", alter(groupResource, g, add(session, "1")))
	s.do("no group", alter(groupResource, "", set(session, "50000")))
	s.must("delete", alter(groupResource, g, unset(session), unset(heartbeat)))
	s.must("at the end", describeConfigs(groupResource, g, session, heartbeat))
}

func replacingConfigs(s *script) {
	a, g := s.topic("a", 1, "retention.ms=1000", "segment.ms=2000"), s.name("g")
	try := func(label string, req *kmsg.AlterConfigsRequest) {
		s.do(label, req)
		s.must("after "+label, describeConfigs(topicResource, a, "retention.ms", "segment.ms", "flush.ms"))
	}
	try("replace", replaceConfigs(topicResource, a, "flush.ms=5", "segment.ms=3000"))
	try("validate only", with(replaceConfigs(topicResource, a), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }))
	try("null", replaceConfigs(topicResource, a, "flush.ms"))
	try("bad value", replaceConfigs(topicResource, a, "flush.ms=x"))
	try("nonsense", replaceConfigs(topicResource, a, "nonsense=1"))
	try("twice", replaceConfigs(topicResource, a, "flush.ms=1", "flush.ms=2"))
	try("clear", replaceConfigs(topicResource, a))
	s.do("unknown topic", replaceConfigs(topicResource, s.name("none")))
	s.do("unknown type", replaceConfigs(3, a))
	s.do("loggers", replaceConfigs(loggerResource, "1"))
	s.do("other broker", replaceConfigs(brokerResource, "7"))
	s.do("bad broker", replaceConfigs(brokerResource, "one"))
	s.must("group", replaceConfigs(groupResource, g, "consumer.session.timeout.ms=50000"))
	s.must("group after", describeConfigs(groupResource, g, "consumer.session.timeout.ms"))
	s.must("clear the group", replaceConfigs(groupResource, g))
}

func listingResources(s *script) {
	s.topic("a", 1)
	s.must("group", alter(groupResource, s.name("g"), set("consumer.session.timeout.ms", "50000")))
	for _, types := range [][]int8{nil, {2}, {4}, {8}, {16}, {32}, {32, 2, 2}, {3}, {2, 0}} {
		s.do(fmt.Sprint("types ", types), &kmsg.ListConfigResourcesRequest{ResourceTypes: types})
	}
	s.must("clear", replaceConfigs(groupResource, s.name("g")))
	s.must("cleared", &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{32}})
}

// tryingValues offers the same values to every setting that Klamm reports, and so compares types and bounds.
func tryingValues(s *script, k kind, name string) {
	values := []string{
		"", " ", "-3", "-2", "-1", "0", "1", "2", "9", "10", "17", "18", "23",
		"100", "1000", "5000", "15000", "45000", "60000", "60001", "1048575",
		"1048576", "2147483647", "2147483648", "9223372036854775807",
		"9223372036854775808", "+5", "0.5", "1e3", "0x10", "1_0", "true", "False",
		"yes", "*", "0:1", "compact", "Delete", "delete,delete", "zstd", "uncompressed", "none", "LogAppendTime", "createtime", "earliest",
		"LATEST", "by_duration:PT1H", "read_committed",
	}
	for _, setting := range s.settingsOf(k, name) {
		var verdicts []string
		for _, value := range values {
			req := with(alter(k, name, set(setting, value)), validating)
			verdicts = append(verdicts, fmt.Sprint(s.errorsIn(s.peek(s.conn, req))))
		}
		s.noteEach(setting, values, verdicts)
	}
}

func alteringBroker(s *script) {
	a := s.topic("a", 1)
	const limit = "message.max.bytes"
	try := func(label, broker string, changes ...change) {
		s.do(label, alter(brokerResource, broker, changes...))
		s.must("broker after "+label, describeConfigs(brokerResource, "1", limit, "log.retention.ms", "log.cleanup.policy"))
		s.must("cluster after "+label, describeConfigs(brokerResource, ""))
		s.must("topic after "+label, describeConfigs(topicResource, a, "max.message.bytes", "retention.ms", "cleanup.policy"))
	}
	try("cluster", "", set(limit, "100"), set("log.retention.ms", "99999999"))
	s.do("takes effect", s.produce(a, 0, plain(20)))
	try("broker", "1", set(limit, "2000"), add("log.cleanup.policy", "compact"))
	s.do("the broker's value wins", s.produce(a, 0, plain(20)))
	s.do("bad value", alter(brokerResource, "1", set(limit, "x")))
	s.do("read-only", alter(brokerResource, "1", set("auto.create.topics.enable", "false")))
	s.do("read-only for the cluster", alter(brokerResource, "", set("log.retention.hours", "1")))
	s.do("minimum ISR of one broker", alter(brokerResource, "1", set("min.insync.replicas", "1")))
	s.do("other broker", alter(brokerResource, "7", set(limit, "1")))
	s.do("bad broker", alter(brokerResource, "one", set(limit, "1")))
	s.do("other broker's loggers", alter(loggerResource, "7", set("root", "INFO")))
	s.do("nonsense", with(alter(brokerResource, "1", set("nonsense", "1")), validating))
	try("throttle", "1", set("leader.replication.throttled.rate", "1000"))
	try("delete for the broker", "1", unset(limit), unset("log.cleanup.policy"), unset("leader.replication.throttled.rate"))
	try("delete for the cluster", "", unset(limit), unset("log.retention.ms"))
}

// alteringLoggers uses only the logger root, which is the one that both brokers have.
func alteringLoggers(s *script) {
	try := func(label string, req *kmsg.IncrementalAlterConfigsRequest) {
		s.do(label, req)
		s.must("after "+label, describeConfigs(loggerResource, "1", "root", "nonsense"))
	}
	alterOwn := func(changes ...change) *kmsg.IncrementalAlterConfigsRequest {
		return alter(loggerResource, "1", changes...)
	}
	s.must("start at one level", alterOwn(set("root", "ERROR")))
	for _, level := range []string{"OFF", "FATAL", "ERROR", "WARN", "warn", " WARN", "ALL", "LOUD", ""} {
		try(fmt.Sprintf("level %q", level), alterOwn(set("root", level)))
	}
	try("validate only", with(alterOwn(set("root", "TRACE")), validating))
	try("nothing", alterOwn())
	try("null", alterOwn(change{Name: "root"}))
	try("twice", alterOwn(set("root", "ERROR"), set("root", "FATAL")))
	try("unknown logger", alterOwn(set("root", "ERROR"), set("nonsense", "INFO")))
	try("delete an unknown logger", alterOwn(unset("nonsense")))
	try("delete root", alterOwn(unset("root")))
	try("append", alterOwn(add("root", "INFO")))
	try("subtract", alterOwn(subtract("root", "WARN")))
	try("no broker", alter(loggerResource, "", set("root", "ERROR")))
	try("bad broker", alter(loggerResource, "one", set("root", "ERROR")))
	try("resource twice", with(alterOwn(set("root", "ERROR")), func(r *kmsg.IncrementalAlterConfigsRequest) {
		r.Resources = append(r.Resources, r.Resources[0])
	}))
	try("beside a topic", with(alterOwn(set("root", "WARN")), func(r *kmsg.IncrementalAlterConfigsRequest) {
		r.Resources = append(r.Resources, alter(topicResource, s.name("none"), set("retention.ms", "1")).Resources...)
	}))
}

// brokerDefaults compares each setting that both brokers have, apart from those that say where they are.
func brokerDefaults(s *script) {
	for _, setting := range s.settingsOf(brokerResource, "1") {
		if !strings.Contains(setting, "listener") && !strings.HasPrefix(setting, "log.dir") &&
			!strings.HasPrefix(setting, "controller.quorum.") {
			s.must(setting, describeConfigs(brokerResource, "1", setting))
		}
	}
}
