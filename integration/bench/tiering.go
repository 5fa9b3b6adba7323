package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
)

// The rows of tiered storage run a MinIO of their own, which shares the cores with the broker and the client.

const (
	overUntiered  = "over without tiering"
	storeCPU      = "store's CPU µs each"
	uploadedShare = "share of the bytes uploaded"
	besidePuts    = "floor: beside plain PUTs"
	overGets      = "rate over plain GETs'"
	relayOverGets = "floor: a bare relay's rate over theirs"
	overSlowGets  = "the same, 30 ms added"
	overAlone     = "p99 beside it, over alone"
	besideGets    = "floor: p99 beside plain GETs, over alone"
	objectsGrowth = "over with a tenth of the objects"
)

func tieringRows() []row {
	return []row{{
		name: "tier-medium", title: "The row medium with uploads running", klammOnly: true, measure: mediumTiered,
		lines: []line{
			shown(rate), {figure: overUntiered, limit: 0.8, atLeast: true}, shown(besidePuts), shown(cpu), shown(storeCPU),
			shown(uploadedShare),
		},
	}, {
		name: "tier-read", title: "One consumer of a backlog that only the bucket has", klammOnly: true, measure: readTiered,
		lines: []line{
			shown(readRate), {figure: overGets, limit: 0.8, atLeast: true}, shown(relayOverGets),
			{figure: overSlowGets, limit: 0.8, atLeast: true},
			under(overAlone, 1.5), shown(besideGets), shown(p99), shown(readCPU),
		},
	}, {
		name: "tier-replace", title: "Replace a broker whose partition is 5% local", klammOnly: true, measure: replaceTiered,
		lines: []line{shown(elapsed), under(overUntiered, 0.1)},
	}, {
		name: "tier-memory", title: "100 consumers of the bucket", klammOnly: true, measure: memoryOfColdReaders,
		lines: []line{under(memory, 150)},
	}, {
		name: "tier-objects", title: "Memory after writing and reading many small objects", klammOnly: true, measure: memoryOfObjects,
		lines: []line{shown(memory), under(objectsGrowth, 1.25)},
	}}
}

// remoteMetric returns the first broker's value of the series klamm_remote_name.
func (t *trial) remoteMetric(ctx context.Context, name string) (value float64, err error) {
	page, err := scrape(ctx, t.Nodes[0].HTTPAddr)
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(page, []byte("\nklamm_remote_"+name+" "))
	if _, err := fmt.Fscan(bytes.NewReader(rest), &value); err != nil {
		return 0, fmt.Errorf("read the metric %s: %w", name, err)
	}
	return value, nil
}

// awaitMetric waits until that series is at most limit.
func (t *trial) awaitMetric(ctx context.Context, name string, limit float64) error {
	return retryUntilOK(ctx, func() error {
		value, err := t.remoteMetric(ctx, name)
		if err == nil && value > limit {
			err = fmt.Errorf("%s is still %v", name, value)
		}
		return err
	})
}

// awaitLocalBytes waits until the first broker has uploaded everything, and holds at most limit bytes of the topic.
func (t *trial) awaitLocalBytes(ctx context.Context, top topic, limit int64) error {
	if err := t.awaitMetric(ctx, "upload_pending_bytes", 0); err != nil {
		return err
	}
	return retryUntilOK(ctx, func() error {
		var size int64
		err := t.eachSegment(top, func(path string) error {
			info, err := os.Stat(path)
			if err == nil {
				size += info.Size()
			}
			return err
		})
		if err != nil && !errors.Is(err, os.ErrNotExist) || size > limit {
			return errors.Join(err, fmt.Errorf("%d bytes are still local", size))
		}
		return nil
	})
}

func tieredTopic(localSetting string, value int) map[string]string {
	return map[string]string{"remote.storage.enable": "true", "remote.upload.interval.ms": "200", localSetting: fmt.Sprint(value)}
}

// fillBucket starts a broker with a backlog that only the bucket has, and that is many times the size of the cache.
func (t *trial) fillBucket(ctx context.Context, partitions int, settings map[string]string) (topic, []int64, error) {
	size := max(t.scaled(t.tieredMiB), 64) << 20
	if err := t.startAfresh(ctx, 1, true, settings, map[string]string{"remote.cache.bytes": fmt.Sprint(size / 4)}); err != nil {
		return topic{}, nil, err
	}
	top, err := t.createTopic(ctx, partitions, tieredTopic("local.retention.ms", 1))
	if err != nil {
		return top, nil, err
	}
	s := shape{records: 64, size: 1000, connections: partitions}
	acked, err := s.generate(ctx, top, size/partitions/(s.records*s.size)+1, new(meter))
	if err == nil {
		err = t.awaitLocalBytes(ctx, top, 0)
	}
	return top, acked, err
}
