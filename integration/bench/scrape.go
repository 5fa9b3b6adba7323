package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	scrapeTopics, scrapeGroups = 5000, 20_000
	// timedScrapes is how many scrapes the median is taken of.
	timedScrapes = 9
)

// scrapeMany times scrapes of a broker on which every topic has records and every group is behind, which is the most work for it.
func scrapeMany(ctx context.Context, t *trial) (figures, error) {
	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	topics, groups := t.scaled(scrapeTopics), t.scaled(scrapeGroups)
	if err := t.fillTopicsAndGroups(ctx, topics, groups); err != nil {
		return nil, err
	}

	var times []float64
	for range timedScrapes {
		start := time.Now()
		page, err := scrape(ctx, t.Nodes[0].HTTPAddr)
		times = append(times, millis(time.Since(start)))
		if err == nil {
			err = checkScrape(page, topics, groups)
		}
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(times)
	return t.withMemory(figures{elapsed: times[len(times)/2]})
}

// fillTopicsAndGroups writes three records to each topic, and has each group commit the first or the second of one topic.
func (t *trial) fillTopicsAndGroups(ctx context.Context, topics, groups int) error {
	var names []string
	var records []*kgo.Record
	for range topics {
		name := t.newName()
		names = append(names, name)
		for range 3 {
			records = append(records, &kgo.Record{Topic: name, Value: randomBytes(100)})
		}
	}
	for some := range slices.Chunk(names, 1000) {
		created, err := t.admin.CreateTopics(ctx, 1, 1, nil, some...)
		if err := errors.Join(err, created.Error()); err != nil {
			return err
		}
	}
	if err := t.write(ctx, records); err != nil {
		return err
	}
	if _, err := t.groupTopic(ctx); err != nil {
		return err
	}

	w, err := dial(ctx, t.Nodes[0].Addr)
	if err != nil {
		return err
	}
	defer w.close()
	for i := range groups {
		if err := w.commit(fmt.Sprint("group-", i), names[i%topics], int64(1+i%3%2)); err != nil {
			return err
		}
	}
	return nil
}

// scrape asks for gzip, as Prometheus does, and returns the text.
func scrape(ctx context.Context, addr string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// checkScrape makes sure that no time was saved by leaving out more than the stated limits allow.
func checkScrape(page []byte, topics, groups int) error {
	for text, least := range map[string]int{
		"\nklamm_topic_records_in_total{": topics, "\nklamm_topic_size_bytes{": topics,
		"\nklamm_group_lag_records{": min(groups, 5000), "\nklamm_group_lag_seconds{": min(groups, 1000),
		fmt.Sprintf("\nklamm_groups %d\n", groups): 1, "\nklamm_group_lag_unknown 0\n": 1,
	} {
		if found := bytes.Count(page, []byte(text)); found < least {
			return fmt.Errorf("a scrape has %q %d times, and not %d", text, found, least)
		}
	}
	return nil
}
