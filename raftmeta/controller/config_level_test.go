package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestSettingsThatTheFirstReleaseRefusesNeedTheSecondFormatLevel(t *testing.T) {
	const overrides = "max.connections.per.ip.overrides"
	for level, want := range map[int16]int16{1: kerr.InvalidRequest.Code, 2: 0} {
		c := newCluster(t, 1)
		c.commit([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: level}}, nil)
		got := []int16{
			c.set(image.BrokerConfig, "", overrides, "10.0.0.1:5"),
			c.set(image.BrokerConfig, "", overrides, "localhost:5"),
			c.set(image.BrokerConfig, "", "num.io.threads", "4"),
		}
		if got[0] != 0 || got[1] != want || got[2] != want {
			t.Errorf("at level %d the codes are %v, want 0 and twice %d", level, got, want)
		}
	}
}

func TestTopicChangesAreJudgedWithTheClustersState(t *testing.T) {
	for level, removal := range map[int16]error{1: kerr.InvalidConfig, 2: nil} {
		c := newCluster(t, 1).withPartition(1)
		c.commit([]image.Record{&image.FeatureRecord{Name: image.FormatVersion, Level: level}}, nil)
		for _, target := range []string{"t", systopic.Offsets, MetadataTopic, "no/name"} {
			c.code(c.set(image.TopicConfig, "t", config.ScheduleTarget, target), kerr.InvalidConfig)
		}
		c.code(c.set(image.TopicConfig, "t", config.ScheduleTarget, "later"), nil)

		remove := func() int16 {
			return c.edit(image.TopicConfig, "t", kmsg.IncrementalAlterConfigOpDelete, config.ScheduleTarget, "")
		}
		c.code(remove(), removal)
		c.code(c.set(image.TopicConfig, "t", "retention.ms", "-1"), nil)
		c.code(remove(), nil)
	}
}
