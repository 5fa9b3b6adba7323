package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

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
