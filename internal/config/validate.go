package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxValueBytes is the longest string that the older protocol versions can carry.
const maxValueBytes = 32767

// ValidateTopic checks the whole set of overrides that a topic would have. Kafka answers a failure with INVALID_CONFIG.
func (b *Broker) ValidateTopic(overrides map[string]string) error {
	overrides, err := withoutKafkaOnly(kmsg.ConfigResourceTypeTopic, overrides)
	if err != nil {
		return err
	}
	delete(overrides, AdoptionMark) // The map is a copy by now.
	if err := topicTable.validate("topic", overrides); err != nil {
		return err
	}
	return cmp.Or(checkImplied(overrides), b.checkCompactionLag(overrides))
}

// ValidateGroup checks the whole set of overrides that a group would have. Kafka answers a failure with INVALID_CONFIG.
func (b *Broker) ValidateGroup(overrides map[string]string) error {
	overrides, err := withoutKafkaOnly(kmsg.ConfigResourceTypeGroupConfig, overrides)
	if err != nil {
		return err
	}
	if err := groupTable.validate("group", overrides); err != nil {
		return err
	}
	return cmp.Or(b.checkGroup(b.Group(overrides), ""), b.checkShareGroup(overrides, ""))
}

// ValidateBroker checks the whole set of dynamic settings that one broker, or all of them, would have. Kafka answers a
// failure with INVALID_REQUEST.
func (b *Broker) ValidateBroker(values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if placeholder().MatchString(values[name]) {
			return fmt.Errorf("%.200q has a placeholder, which is expanded only in the settings given at the start", name)
		}
	}

	values, err := withoutKafkaOnly(kmsg.ConfigResourceTypeBroker, values)
	if err != nil {
		return err
	}

	for _, name := range slices.Sorted(maps.Keys(values)) {
		s, scope := findStatic(name)
		if s != nil && strings.HasSuffix(name, "store.location") {
			return fmt.Errorf("%.200q cannot be changed while the broker runs: replace the file, which is read again when it changes", name)
		}
		isStatic := s != nil && s.flags&dynamic == 0
		isForOneListener := scope != ""
		if isStatic || isForOneListener || slices.Contains(checkedAtStart(), name) {
			return fmt.Errorf("%.200q cannot be changed while the broker runs", name)
		}
	}

	if err := brokerTable.validate("broker", values); err != nil {
		return err
	}
	return b.WithDynamic(nil, values).checkConsistent()
}

// IsList reports whether a setting of that kind of resource takes IncrementalAlterConfigs' APPEND and SUBTRACT.
func IsList(resource kmsg.ConfigResourceType, name string) bool {
	s := cmp.Or(tableOf(resource).find(name), findKafkaOnlyOf(resource, name))
	return s != nil && s.typ == list
}

// Default returns the value that APPEND and SUBTRACT start from where a setting has no override.
func Default(resource kmsg.ConfigResourceType, name string) string {
	if s := tableOf(resource).find(name); s != nil && s.defaultValue != none && s.defaultValue != byCluster {
		return s.defaultValue
	}
	return ""
}

// tableOf returns an empty table for a kind of resource that has no settings.
func tableOf(resource kmsg.ConfigResourceType) table {
	switch resource {
	case kmsg.ConfigResourceTypeTopic:
		return topicTable
	case kmsg.ConfigResourceTypeBroker:
		return brokerTable
	case kmsg.ConfigResourceTypeGroupConfig:
		return groupTable
	}
	return nil
}

// validate checks that each value belongs to a known setting, and is valid on its own. Kind names the resource in errors.
func (t table) validate(kind string, values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		s := t.find(name)
		if s == nil {
			return fmt.Errorf("unknown %s setting %.200q", kind, name)
		}
		if len(values[name]) > maxValueBytes {
			return fmt.Errorf("the value of %s is longer than %d bytes", name, maxValueBytes)
		}
		if _, err := s.parse(values[name], false); err != nil {
			return err
		}
	}
	return nil
}

// checkConsistent checks the broker settings that bound each other.
func (b *Broker) checkConsistent() error {
	var errs []error
	require := func(ok bool, problem string) {
		if !ok {
			errs = append(errs, errors.New(problem))
		}
	}

	brokerID := b.static["broker.id"]
	require(brokerID == "" || brokerID == "-1" || toInt(brokerID) == int64(b.NodeID), "node.id and broker.id must be equal")
	require(b.BrokerHeartbeatInterval < b.BrokerSessionTimeout, "broker.heartbeat.interval.ms must be below broker.session.timeout.ms")
	require(b.ControlledShutdownEnable || b.ControlledShutdownWait == 0,
		"controlled.shutdown.wait.ms needs controlled.shutdown.enable=true")
	require(b.topic.Retention != 0,
		"log.retention.ms, log.retention.minutes or log.retention.hours is 0, which would delete every record; -1 is no limit")
	require(b.ReplicaFetchWaitMax <= b.ReplicaLagTimeMax, "replica.fetch.wait.max.ms must not exceed replica.lag.time.max.ms")
	require(b.GroupMinSessionTimeout <= b.GroupMaxSessionTimeout,
		"group.min.session.timeout.ms must not exceed group.max.session.timeout.ms")

	errs = append(errs, b.checkRemote())

	// The defaults for topics and groups must pass the same checks as their overrides.
	errs = append(errs, b.checkCompactionLag(nil), b.checkGroup(b.group, "group."), b.checkShareGroup(nil, "group."))
	return errors.Join(errs...)
}

// checkCompactionLag checks that the least lag does not exceed the greatest. It compares milliseconds, because two different
// values may have saturated to the same Duration.
func (b *Broker) checkCompactionLag(overrides map[string]string) error {
	ms := func(name string) int64 { return toInt(b.effectiveValue(topicTable.find(name), overrides)) }
	if least, most := ms("min.compaction.lag.ms"), ms("max.compaction.lag.ms"); least > most {
		return fmt.Errorf("min.compaction.lag.ms (%d) must not exceed max.compaction.lag.ms (%d)", least, most)
	}
	return nil
}

// checkGroup checks a consumer group's settings against the broker's limits and each other. The prefix goes before the names
// in an error, and is "group." when the broker's own defaults are being checked.
func (b *Broker) checkGroup(g *Group, prefix string) error {
	limits := []struct {
		suffix             string
		value, least, most time.Duration
	}{
		{"session.timeout.ms", g.ConsumerSessionTimeout, b.GroupConsumerMinSessionTimeout, b.GroupConsumerMaxSessionTimeout},
		{"heartbeat.interval.ms", g.ConsumerHeartbeatInterval, b.GroupConsumerMinHeartbeatInterval, b.GroupConsumerMaxHeartbeatInterval},
		{
			"assignment.interval.ms", g.ConsumerAssignmentInterval,
			b.GroupConsumerMinAssignmentInterval, b.GroupConsumerMaxAssignmentInterval,
		},
	}

	for _, limit := range limits {
		if limit.value < limit.least || limit.value > limit.most {
			return fmt.Errorf("%[1]sconsumer.%[2]s must lie between group.consumer.min.%[2]s (%[3]d) and group.consumer.max.%[2]s (%[4]d)",
				prefix, limit.suffix, limit.least.Milliseconds(), limit.most.Milliseconds())
		}
	}

	if g.ConsumerHeartbeatInterval >= g.ConsumerSessionTimeout {
		return fmt.Errorf("%[1]sconsumer.heartbeat.interval.ms must be below %[1]sconsumer.session.timeout.ms", prefix)
	}
	return nil
}
