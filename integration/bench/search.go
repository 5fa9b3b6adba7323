package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// These are the labels of the figures that only the row search has.
const (
	textElapsed  = "ms by text"
	fieldElapsed = "ms by JSON field"
	p50Alone     = "p50 ms with no search"
	p99Alone     = "p99 ms with no search"
)

const (
	searchRecords = 1_000_000
	// ordersPerBatch gives batches of about Kafka's default batch.size.
	ordersPerBatch = 16
)

func searchRow() row {
	return row{
		name: "search", title: "Find one key among a million 1 KiB records; producer to consumer at 2,000 records/s beside that",
		klammOnly: true, measure: search,
		lines: []line{under(elapsed, 2000), shown(textElapsed), shown(fieldElapsed), shown(p50), shown(p50Alone), shown(p99),
			shown(p99Alone)},
	}
}

// search times a search of all partitions for each kind of condition, and then runs the row latency without and beside searches.
func search(ctx context.Context, t *trial) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	top, total, err := t.fillWithOrders(ctx)
	if err != nil {
		return nil, err
	}
	client, err := t.client(private.ClientOptions()...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	wanted := total - total/3
	byKey := find.Terms{Key: orderKey(wanted)}
	findOne := func(terms find.Terms) error {
		return top.findOne(ctx, find.ThroughClient(client), terms, byKey.Key, total)
	}
	found := figures{}
	for label, terms := range map[string]find.Terms{
		elapsed: byKey, textElapsed: {Text: fmt.Sprintf(`"Order":%d,`, wanted)},
		fieldElapsed: {Fields: []string{fmt.Sprint("order=", wanted)}},
	} {
		start := time.Now()
		if err := findOne(terms); err != nil {
			return nil, err
		}
		found[label] = millis(time.Since(start))
	}

	alone, err := latency(ctx, t)
	if err != nil {
		return nil, err
	}
	var beside figures
	var m meter
	err = inParallel(2, func(task int) (err error) {
		if task == 0 {
			for err == nil && !m.stop.Load() {
				err = findOne(byKey)
			}
			return err
		}
		defer m.stop.Store(true)
		beside, err = latency(ctx, t)
		return err
	})
	found[p50], found[p99], found[p50Alone], found[p99Alone] = beside[p50], beside[p99], alone[p50], alone[p99]
	return found, err
}

func orderKey(number int) string { return fmt.Sprint("order-", number) }

// fillWithOrders makes a topic of JSON records, each with a key of its own. No partitioner decides where a key goes.
func (t *trial) fillWithOrders(ctx context.Context) (top topic, total int, err error) {
	top, err = t.createTopic(ctx, partitionCount, nil)
	if err != nil {
		return top, 0, err
	}
	batches := t.scaled(searchRecords / ordersPerBatch)
	err = inParallel(partitionCount, func(p int) error {
		w, err := top.dial(ctx, p)
		if err != nil {
			return err
		}
		defer w.close()

		records := make([]batch.Record, ordersPerBatch)
		for b := p; b < batches; b += partitionCount {
			for i := range records {
				number := b*ordersPerBatch + i
				value := append(orderText(number, 1022), `"}`...)
				records[i] = batch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte(orderKey(number)), Value: value}
			}
			if _, err := w.Write(produceRequest(top.name, p, batch.Build(batch.NoProducer(), records))); err != nil {
				return err
			}
			if err := w.nextAck(top.name); err != nil {
				return err
			}
		}
		return nil
	})

	// The broker checks the CRCs only of batches that are more than a second old, and that is part of what a search costs.
	time.Sleep(time.Second)
	return top, batches * ordersPerBatch, err
}

// findOne fails unless the search has looked at every record, and found just the one with the key.
func (t topic) findOne(ctx context.Context, cluster find.Cluster, terms find.Terms, key string, total int) error {
	filter, err := terms.Filter()
	if err != nil {
		return err
	}
	s := find.Search{Cluster: cluster, Topic: t.name, Args: private.SearchArgs{Filter: filter, FieldBytes: private.MaxFieldBytes}}
	for p := range t.leaders {
		s.Args.Cursors = append(s.Args.Cursors, private.NewCursor(int32(p), private.LogStart, private.LogEnd))
	}

	var matches []private.Match
	for !s.Done() {
		step, err := s.Step(ctx)
		if err := cmp.Or(err, step.Stalled); err != nil {
			return err
		}
		matches = append(matches, step.Matches...)
	}
	if scanned := s.Progress().Records; scanned != int64(total) || len(matches) != 1 || string(matches[0].Key.Bytes) != key {
		return fmt.Errorf("the search for %s scanned %d records of %d, and found %d", key, scanned, total, len(matches))
	}
	return nil
}
