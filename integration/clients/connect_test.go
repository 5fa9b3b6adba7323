//go:build clients

package clients

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

// A distributed worker copies a file into a topic, in transactions, and from there into another file.
// After a restart of the worker and the broker it finds its connectors and positions in its topics.
func TestConnect(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.createTopic("lines", 1)
	rest, err := process.ReservePort()
	must(t, err)
	defer rest.Release()
	dir := t.TempDir()
	in, out, settings := filepath.Join(dir, "in"), filepath.Join(dir, "out"), filepath.Join(dir, "worker.properties")
	must(t, kafka.WriteProperties(settings, workerSettings(c.Bootstrap(), rest.Addr)))
	must(t, os.WriteFile(out, nil, 0o600))
	source, err := os.Create(in)
	must(t, err)
	defer source.Close()
	startWorker := func() *program {
		return start(t, "Connect", java(t, "connect", "org.apache.kafka.connect.cli.ConnectDistributed", settings))
	}
	copyLines := func(worker *program, from, to int) {
		t.Helper()
		_, err := source.WriteString(strings.Join(numbered(from, to), "\n") + "\n")
		must(t, err)
		eventually(t, func() error { return same(fileLines(t, out), numbered(0, to)) }, worker)
		must(t, same(each(c.records("lines"), value), numbered(0, to)))
	}

	worker := startWorker()
	for name, config := range map[string]map[string]string{
		"source": {"connector.class": "FileStreamSource", "file": in, "topic": "lines", "exactly.once.support": "required"},
		"sink": {
			"connector.class": "FileStreamSink", "file": out, "topics": "lines", "consumer.override.isolation.level": "read_committed",
		},
	} {
		eventually(t, func() error { return putJSON(t, "http://"+rest.Addr+"/connectors/"+name+"/config", config) }, worker)
	}
	copyLines(worker, 0, 500)
	worker.stopJVM()

	c.Node(1).Kill()
	must(t, c.Start(t.Context()))
	copyLines(startWorker(), 500, 1000)
}

func workerSettings(bootstrap, restAddr string) map[string]string {
	settings := map[string]string{
		"bootstrap.servers":           bootstrap,
		"group.id":                    "connect",
		"listeners":                   "http://" + restAddr,
		"key.converter":               "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":             "org.apache.kafka.connect.storage.StringConverter",
		"exactly.once.source.support": "enabled",
		"plugin.discovery":            "service_load",
	}
	for _, store := range []string{"config", "offset", "status"} {
		settings[store+".storage.topic"] = "connect-" + store
		settings[store+".storage.replication.factor"] = "-1"
	}
	return settings
}

func putJSON(t *testing.T, url string, body any) error {
	encoded, err := json.Marshal(body)
	must(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, bytes.NewReader(encoded))
	must(t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := (&http.Client{Timeout: *patience}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if text, _ := io.ReadAll(resp.Body); resp.StatusCode >= 300 {
		return fmt.Errorf("PUT %s: %s: %s", url, resp.Status, text)
	}
	return nil
}
