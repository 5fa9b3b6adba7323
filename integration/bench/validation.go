package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// These are the labels of the figures that only the row validation has.
const (
	byIDShare      = "rate by ID over the rate without"
	payloadPerCore = "payloads checked a second of CPU"
	payloadRate    = "payloads checked a second"
)

// avroOrder has some fifty values in each KiB, since the cost of a check follows their number.
const avroOrder = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"lines","type":{"type":"array","items":
	{"type":"record","name":"Line","fields":[{"name":"sku","type":"string"},{"name":"count","type":"int"},{"name":"price","type":"double"},
	{"name":"note","type":["null","string"]}]}}}]}`

func validationRow() row {
	return row{
		name: "validation", title: "Produce batches of 16 Avro records of 1 KiB, with schema validation",
		klammOnly: true, measure: validation,
		lines: []line{
			shown(rate), {figure: byIDShare, limit: 0.9, atLeast: true},
			shown(payloadRate), {figure: payloadPerCore, limit: 200_000, atLeast: true},
		},
	}
}

// validation runs the row medium with Avro records on one broker: without validation, by ID, and with the payload. The first two run
// twice, in mirrored order, so that a drift of the machine favours neither. The CPU time is the whole broker's.
func validation(ctx context.Context, t *trial) (figures, error) {
	port, err := process.ReservePort()
	if err != nil {
		return nil, err
	}
	defer port.Release()
	if err := t.startAfresh(ctx, 1, false, map[string]string{"schema.registry.listen": port.Addr}); err != nil {
		return nil, err
	}

	registry := &subjects.Client{URL: "http://" + port.Addr, HTTP: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	rates, last := map[string]float64{}, figures{}
	for _, level := range []string{"", "id", "id", "", "payload"} {
		last, err = t.produceAvro(ctx, registry, level)
		if err != nil {
			return nil, err
		}
		rates[level] += last[rate]
	}
	return figures{rate: rates[""] / 2, byIDShare: rates["id"] / rates[""], payloadRate: last[rate], payloadPerCore: 1e6 / last[cpu]}, nil
}

// produceAvro measures a new topic that validates at this level, or with "" does not.
func (t *trial) produceAvro(ctx context.Context, registry *subjects.Client, level string) (figures, error) {
	configs := boundedRetention()
	if level != "" {
		configs["confluent.value.schema.validation"], configs["schema.validation.level"] = "true", level
	}
	top, err := t.createTopic(ctx, partitionCount, configs)
	if err != nil {
		return nil, err
	}
	registered, err := registry.Register(ctx, subjects.Schema{Subject: top.name + "-value", Text: avroOrder}, false)
	if err != nil {
		return nil, err
	}
	parsed, err := schema.Parse(schema.Source{Text: avroOrder})
	if err != nil {
		return nil, err
	}

	s := mediumShape()
	line := fmt.Sprintf(`{"sku":"%020d","count":300,"price":9.5,"note":"%051d"}`, 1, 2)
	order := `{"id":1234567890123,"lines":[` + strings.Repeat(line+",", 11) + line + "]}"
	s.value, err = parsed.Encode(schema.AppendID(nil, registered.ID), []byte(order), "")
	if err != nil {
		return nil, err
	}
	f, acked, err := s.produceTimed(ctx, t, top)
	if err == nil {
		err = top.verify(ctx, acked)
	}
	if err == nil {
		_, err = t.admin.DeleteTopic(ctx, top.name) // The next level needs its room on the tmpfs.
	}
	return f, err
}
