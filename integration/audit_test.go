package integration

import (
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/internal/format"
)

func TestAuditLogStopsTheStartAtTheOldestFormatLevel(t *testing.T) {
	t.Parallel()
	c, u, _ := unpackGolden(t, format.Oldest)
	var last *broker.Broker
	for i, n := range c.Nodes {
		settings := stockSettings()
		if i == len(c.Nodes)-1 {
			settings["audit.enable"] = "true"
		}
		b, err := broker.Start(broker.Config{
			DataDir: n.DataDir, NodeID: n.ID, Listen: n.Addr, Peers: c.Voters(), HTTP: "off", Settings: settings,
		})
		u.must(err)
		t.Cleanup(b.Abort)
		last = b
	}
	if err := last.WaitReady(u.ctx); err == nil || !strings.Contains(err.Error(), "audit.enable needs format level 2") {
		t.Errorf("got %v", err)
	}
}
