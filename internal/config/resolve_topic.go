package config

import (
	"reflect"
	"slices"
)

// Topic returns the settings of a topic with these overrides. The result may be shared, so it must not be changed.
func (b *Broker) Topic(overrides map[string]string) *Topic {
	if len(overrides) == 0 {
		return b.topic
	}

	// This runs for each commit and transaction, so it resolves only the settings that can differ from the defaults.
	t := *b.topic
	resolve := func(name string) {
		if s := topicTable.find(name); s != nil {
			t.set(name, b.effectiveValue(s, overrides))
		}
	}
	for name := range overrides {
		resolve(name)
		for _, dependent := range dependentsOf(name) {
			resolve(dependent)
		}
	}
	return &t
}

// dependentsOf lists the other settings of a topic that an override can change, through impliedValue or adoptedValue.
func dependentsOf(override string) []string {
	switch override {
	case ScheduleTarget:
		return []string{"message.timestamp.type", "cleanup.policy", "compression.type", deliveryDelay}
	case deliveryDelay:
		return []string{"message.timestamp.type"}
	case AdoptionMark:
		return []string{"retention.ms", "cleanup.policy"}
	}
	return nil
}

// resolveTopic resolves every setting of a topic.
func (b *Broker) resolveTopic(overrides map[string]string) *Topic {
	t := new(Topic)
	for _, s := range topicTable {
		t.set(s.name, b.effectiveValue(s, overrides))
	}
	return t
}

// topicFields holds the index of each field of Topic, nested ones included, by the name of its setting.
var topicFields = func() map[string][]int {
	fields := map[string][]int{}
	for field := range reflect.TypeFor[Topic]().Fields() {
		if name := field.Tag.Get("config"); name != "" {
			fields[name] = field.Index
		} else if field.Type.Kind() == reflect.Struct {
			for inner := range field.Type.Fields() {
				fields[inner.Tag.Get("config")] = slices.Concat(field.Index, inner.Index)
			}
		}
	}
	return fields
}()

// set stores the effective value of one of topicTable's settings, unless no field holds it.
func (t *Topic) set(name, value string) {
	switch name {
	case "cleanup.policy":
		policy := splitList(value)
		t.Compact, t.Delete = slices.Contains(policy, "compact"), slices.Contains(policy, "delete")
	case "message.timestamp.type":
		t.LogAppendTime = value == "LogAppendTime"
	default:
		if index, ok := topicFields[name]; ok {
			setField(reflect.ValueOf(t).Elem().FieldByIndex(index), name, value)
		}
	}
}
