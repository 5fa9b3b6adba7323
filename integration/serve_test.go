package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestServeLogsJSONAnswersProbesAndStops(t *testing.T) {
	c, u := spawn(t, 1)
	n := c.Node(1)
	for _, path := range []string{"/healthz", "/readyz"} {
		req, err := http.NewRequestWithContext(u.ctx, http.MethodGet, "http://"+n.HTTPAddr+path, nil)
		u.must(err)
		resp, err := http.DefaultClient.Do(req)
		u.must(err)
		u.must(resp.Body.Close())
		u.equal(path, resp.StatusCode, http.StatusOK)
	}
	u.await("the address to connect to", func() error { return holds(strings.Contains(n.Log(), n.Addr), n.Log()) })
	u.must(n.Terminate(u.ctx))
	var last struct{ Level, Message string }
	for line := range strings.Lines(n.Log()) {
		u.must(json.Unmarshal([]byte(line), &last))
		u.equal("the level of "+line, last.Level != "error" && last.Level != "", true)
	}
	u.equal("the last message", last.Message, "stopped")

	version, err := exec.CommandContext(u.ctx, n.Command[0], "version").Output()
	u.must(err)
	u.equal(string(version), regexp.MustCompile(`^klamm \S+ \(go.+\)\n$`).Match(version), true)
}

// No disk has this much room, so the real files and the real Raft store are below the floor.
func TestOnlyProducersAreRefusedBelowTheFloor(t *testing.T) {
	c, u := spawn(t, 1)
	u.create("t", 1)
	u.produce(numbered("t", 0, 0))
	u.alter("", "log.free.space.floor.bytes", "4611686018427387904")
	u.must(c.Node(1).Terminate(u.ctx))
	n := c.Node(1)
	u.must(n.Launch())
	u.await("the broker's word that it is sick", func() error {
		return holds(strings.Contains(n.Log(), "its disk is full"), n.Log())
	})
	u.equal("readiness", fmt.Sprint(n.Readyz(u.ctx)), "/readyz answers 503 Service Unavailable")
	u = connect(t, c)
	write := func() error {
		_, err := u.send(1, "t", oneRecord(batch.NoProducer(), "v"))
		return err
	}
	u.fails("a write", write(), kerr.KafkaStorageError)
	member := u.newClient(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	u.must(member.CommitRecords(u.ctx, u.read(member, 1)...))
	u.alter("t", "retention.ms", "1")
	u.await("retention", func() error { return holds(u.offset(u.admin.ListStartOffsets(u.ctx, "t")) == 1) })
	u.alter("", "log.free.space.floor.bytes", "0")
	u.must(write())
	u.must(n.WaitReady(u.ctx))
}
