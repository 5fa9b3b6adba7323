package config

import (
	"reflect"
	"testing"
)

func TestEveryFieldOfATopicHasARow(t *testing.T) {
	for name := range topicFields {
		if topicTable.find(name) == nil {
			t.Errorf("there is no topic setting %q", name)
		}
	}
}

// Each setting is tried with values of every type, alone and beside those that change the meaning of others.
func TestResolvingOnlyTheOverridesMissesNothing(t *testing.T) {
	defaults := Defaults()
	changed := defaults.WithDynamic(map[string]string{
		"log.cleanup.policy": "compact", "compression.type": "gzip", "log.retention.bytes": "5", "log.delivery.delay.ms": "5",
	}, nil)
	for _, b := range []*Broker{defaults, changed} {
		for _, s := range topicTable {
			for _, value := range append([]string{"", "true", "false", "0", "1", "2000000", "0.7", "*", "text"}, s.bounds.words...) {
				for _, other := range []string{"unknown", ScheduleTarget, deliveryDelay, AdoptionMark} {
					overrides := map[string]string{other: "7", s.name: value}
					if other == AdoptionMark {
						overrides[other] = b.RetentionLimits(overrides)
					}
					if got, want := b.Topic(overrides), b.resolveTopic(overrides); !reflect.DeepEqual(got, want) {
						t.Fatalf("%v gives\n%+v, and not\n%+v", overrides, got, want)
					}
				}
			}
		}
	}
}

func BenchmarkTopic(b *testing.B) {
	broker := Defaults()
	overrides := map[string]string{"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": "104857600"}
	for b.Loop() {
		broker.Topic(overrides)
	}
}
