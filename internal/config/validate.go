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
		if placeholder.MatchString(values[name]) {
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
		if s != nil && s.flags&dynamic == 0 || scope != "" || slices.Contains(checkedAtStart(), name) {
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
	if s := tableOf(resource).find(name); s != nil && s.def != none && s.def != byCluster {
		return s.def
	}
	return ""
}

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
	require(b.topic.Retention != 0,
		"log.retention.ms, log.retention.minutes or log.retention.hours is 0, which would delete every record; -1 is no limit")
	require(b.ReplicaFetchWaitMax <= b.ReplicaLagTimeMax, "replica.fetch.wait.max.ms must not exceed replica.lag.time.max.ms")
	require(b.GroupMinSessionTimeout <= b.GroupMaxSessionTimeout, "group.min.session.timeout.ms must not exceed group.max.session.timeout.ms")
	return errors.Join(append(errs, b.checkCompactionLag(nil), b.checkGroup(b.group, "group."), b.checkShareGroup(nil, "group."))...)
}

// checkCompactionLag compares milliseconds, as the Durations may have saturated.
func (b *Broker) checkCompactionLag(overrides map[string]string) error {
	ms := func(name string) int64 { return toInt(b.inherited(topicTable.find(name), overrides)) }
	if least, most := ms("min.compaction.lag.ms"), ms("max.compaction.lag.ms"); least > most {
		return fmt.Errorf("min.compaction.lag.ms (%d) must not exceed max.compaction.lag.ms (%d)", least, most)
	}
	return nil
}

func (b *Broker) checkGroup(g *Group, prefix string) error {
	within := func(suffix string, v, lo, hi time.Duration) error {
		if v < lo || v > hi {
			return fmt.Errorf("%[1]sconsumer.%[2]s must lie between group.consumer.min.%[2]s (%[3]d) and group.consumer.max.%[2]s (%[4]d)",
				prefix, suffix, lo.Milliseconds(), hi.Milliseconds())
		}
		return nil
	}
	if err := within("session.timeout.ms", g.ConsumerSessionTimeout, b.GroupConsumerMinSessionTimeout, b.GroupConsumerMaxSessionTimeout); err != nil {
		return err
	}
	if err := within("heartbeat.interval.ms", g.ConsumerHeartbeatInterval, b.GroupConsumerMinHeartbeatInterval, b.GroupConsumerMaxHeartbeatInterval); err != nil {
		return err
	}
	if err := within("assignment.interval.ms", g.ConsumerAssignmentInterval, b.GroupConsumerMinAssignmentInterval, b.GroupConsumerMaxAssignmentInterval); err != nil {
		return err
	}
	if g.ConsumerHeartbeatInterval >= g.ConsumerSessionTimeout {
		return fmt.Errorf("%[1]sconsumer.heartbeat.interval.ms must be below %[1]sconsumer.session.timeout.ms", prefix)
	}
	return nil
}
