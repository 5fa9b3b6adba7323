package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/format"
)

func TestRegistryStoresNothingAtTheOldestFormatLevel(t *testing.T) {
	t.Parallel()
	c, u, _ := unpackGolden(t, format.Oldest)
	var last *broker.Broker
	for _, n := range c.Nodes {
		b, err := broker.Start(broker.Config{
			DataDir: n.DataDir, NodeID: n.ID, Listen: n.Addr, Peers: c.Voters(), HTTP: "off", Registry: "127.0.0.1:0",
			Settings: stockSettings(),
		})
		u.must(err)
		t.Cleanup(b.Abort)
		last = b
	}
	u.must(last.WaitReady(u.ctx))

	transport := &http.Transport{DisableKeepAlives: true}
	registry := subjects.Client{URL: "http://" + last.RegistryAddr(), HTTP: &http.Client{Transport: transport}}
	u.await("the registration is refused for the level", func() error {
		_, err := registry.Register(u.ctx, subjects.Schema{Subject: "s", Text: `"int"`}, false)
		if err == nil {
			t.Fatal("the schema was stored")
		}
		return holds(strings.Contains(err.Error(), "klamm cluster upgrade"), err)
	})
}
