package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
)

const (
	storedSchemas      = 100_000
	versionsPerSubject = 10
)

func registryRows() []row {
	return []row{
		{name: "schema-by-id", title: "Look a schema up by its ID, among 100,000", klammOnly: true,
			measure: sizedRow(lookUpSchemas).at(storedSchemas), lines: []line{shown(p50), under(p99, 2), shown(rate)}},
		{name: "schema-takeover", title: "Take over a registry of 100,000 schemas, until its first answer", klammOnly: true,
			measure: sizedRow(takeOverSchemas).withGrowth(storedSchemas),
			lines:   []line{under(elapsed, 2000), shown(memory), under(timeGrowth, 10), under(memoryGrowth, 10)}},
	}
}

// storedSchema is a record of another registry: an Avro schema of 12 fields and about 800 bytes, which no other record has.
func storedSchema(id int) *kgo.Record {
	fields := make([]string, 12)
	for i := range fields {
		fields[i] = fmt.Sprintf(`{"name":"field_%d_%d","type":["null","string"],"default":null}`, id, i)
	}
	text, _ := json.Marshal(`{"type":"record","name":"Event","namespace":"bench","fields":[` + strings.Join(fields, ",") + "]}")
	place := fmt.Sprintf(`"subject":"topic-%d-value","version":%d`, id/versionsPerSubject, id%versionsPerSubject+1)
	return &kgo.Record{
		Topic: config.SchemasTopic, Key: fmt.Appendf(nil, `{"keytype":"SCHEMA",%s,"magic":1}`, place),
		Value: fmt.Appendf(nil, `{%s,"id":%d,"schema":%s,"deleted":false}`, place, id, text),
	}
}

// adoptSchemas starts a broker whose topic another registry has filled, and times how long it takes from the adoption until the last
// schema is served. That is the load which every new leader makes.
func (t *trial) adoptSchemas(ctx context.Context, count int) (*subjects.Client, time.Duration, error) {
	port, err := process.ReservePort()
	if err != nil {
		return nil, 0, err
	}
	defer port.Release()
	if err := t.prepareOwnBroker(ctx); err != nil {
		return nil, 0, err
	}
	t.Nodes[0].Command = append(t.Nodes[0].Command, "--registry", port.Addr)
	if err := t.Start(ctx); err != nil {
		return nil, 0, err
	}
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = storedSchema(i + 1)
	}
	if err := cmp.Or(t.write(ctx, records), resetPeak(t.Nodes)); err != nil {
		return nil, 0, err
	}

	var changes []kadm.AlterConfig
	for name, value := range config.SchemaStoreSettings() {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	registry := &subjects.Client{URL: "http://" + port.Addr, HTTP: &http.Client{Transport: new(http.Transport)}}
	start := time.Now()
	if _, err := t.admin.AlterTopicConfigs(ctx, changes, config.SchemasTopic); err != nil {
		return nil, 0, err
	}
	err = fetchSchema(ctx, registry, count)
	return registry, time.Since(start), err
}

// fetchSchema fails unless it gets the right schema.
func fetchSchema(ctx context.Context, registry *subjects.Client, id int) error {
	found, err := registry.ByID(ctx, int32(id), fmt.Sprintf("topic-%d-value", id/versionsPerSubject))
	if err == nil && !strings.Contains(found.Text, fmt.Sprintf("field_%d_0", id)) {
		return fmt.Errorf("schema %d is %s", id, found.Text)
	}
	return err
}

func takeOverSchemas(ctx context.Context, t *trial, count int) (figures, error) {
	_, took, err := t.adoptSchemas(ctx, count)
	if err != nil {
		return nil, err
	}
	return t.withMemory(figures{elapsed: millis(took)})
}

// lookUpSchemas asks for one schema after another on one connection, as a consumer does that meets new IDs.
func lookUpSchemas(ctx context.Context, t *trial, count int) (figures, error) {
	registry, _, err := t.adoptSchemas(ctx, count)
	if err != nil {
		return nil, err
	}
	var samples []time.Duration
	for end := time.Now().Add(t.window); time.Now().Before(end); {
		start := time.Now()
		if err := fetchSchema(ctx, registry, 1+rand.IntN(count)); err != nil {
			return nil, err
		}
		samples = append(samples, time.Since(start))
	}
	found := percentiles(samples)
	found[rate] = float64(len(samples)) / t.window.Seconds()
	return found, nil
}
