package config

import (
	"maps"
	"testing"
	"time"
)

func TestAdoptedTopicLosesNothingByADefault(t *testing.T) {
	type values = map[string]string
	const keeps = -1
	hour := values{"retention.ms": "3600000"}
	for name, c := range map[string]struct {
		adopted, now             values // These are the topic's overrides. If now is nil, they have not changed.
		clusterThen, cluster, at values // At is the settings at the start.
		want                     time.Duration
	}{
		"nothing is known":         {want: keeps},
		"only the policy is known": {adopted: values{"cleanup.policy": "compact,delete"}, want: keeps},
		"only the age is known":    {adopted: hour, want: keeps},
		"only the size is known":   {adopted: values{"retention.bytes": "1"}, want: keeps},
		"only the cluster's age":   {clusterThen: values{"log.retention.ms": "5"}, cluster: values{"log.retention.ms": "5"}, want: keeps},
		"both are known":           {adopted: values{"cleanup.policy": "delete", "retention.ms": "3600000"}, want: time.Hour},
		"Kafka's file":             {at: values{"log.retention.hours": "168"}, want: 168 * time.Hour},
		"Kafka's file and an age":  {adopted: hour, at: values{"log.retention.hours": "168"}, want: time.Hour},
		"a file that compacts":     {adopted: hour, at: values{"log.retention.hours": "168", "log.cleanup.policy": "compact"}, want: keeps},
		"a later age of the topic": {now: hour, want: time.Hour},
		"a later age for all":      {cluster: values{"log.retention.ms": "3600000"}, want: time.Hour},
		"a later policy for all":   {adopted: hour, cluster: values{"log.cleanup.policy": "delete"}, want: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			static, _, err := Load(FromMap(c.at))
			if err != nil {
				t.Fatal(err)
			}
			if c.now == nil {
				c.now = c.adopted
			}
			overrides := values{AdoptionMark: Defaults().WithDynamic(c.clusterThen, nil).RetentionLimits(c.adopted)}
			maps.Copy(overrides, c.now)

			b := static.WithDynamic(c.cluster, nil)
			topic := b.Topic(overrides)
			got := topic.Retention
			if !topic.Delete {
				got = keeps
			}
			if got != c.want || topic.Delete && topic.RetentionBytes >= 0 {
				t.Errorf("got %+v, want the age limit %v and none of size", topic, c.want)
			}
			if want := c.want == keeps; !topic.Compact && b.KeepsAdoptedRecords(overrides) != want {
				t.Errorf("KeepsAdoptedRecords should be %t", want)
			}
			if want := c.at == nil; b.KeepsAdoptedOffsets(overrides) != want || b.KeepsAdoptedOffsets(c.now) {
				t.Errorf("KeepsAdoptedOffsets should be %t, and false without the mark", want)
			}
		})
	}
}
