package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// memoryOfColdReaders gives each reader a partition of its own, so that they share no download.
func memoryOfColdReaders(ctx context.Context, t *trial) (figures, error) {
	const readers = 100
	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	top, acked, err := t.fillBucket(ctx, readers, store.Settings())
	if err != nil {
		return nil, err
	}
	return t.timed(ctx, func(m *meter) error {
		return inParallel(readers, func(p int) error {
			return top.reread(ctx, p, acked[p], m, func() error { return nil }, batch.Batch.CheckCRC)
		})
	})
}

// memoryOfObjects also checks that the partitions cause no PUT once they are idle.
func memoryOfObjects(ctx context.Context, t *trial) (figures, error) {
	const partitions = 100
	store, err := minio.Start(ctx, t.tmpfs)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	settings := map[string]string{"remote.snapshot.interval.ms": "500"}
	if err := t.startAfresh(ctx, 1, false, store.Settings(), settings); err != nil {
		return nil, err
	}
	// Objects are not merged if their times lie further apart than segment.ms.
	configs := tieredTopic("local.retention.ms", 1)
	configs["remote.upload.interval.ms"], configs["segment.ms"] = "1", "1"
	top, err := t.createTopic(ctx, partitions, configs)
	if err != nil {
		return nil, err
	}

	ends := make([]int64, partitions)
	peakAt := func(objects int) (float64, error) {
		for ends[0] < int64(objects/partitions) {
			if _, err := (shape{records: 1, size: 100, connections: partitions}).generate(ctx, top, 1, new(meter)); err != nil {
				return 0, err
			}
			for p := range ends {
				ends[p]++
			}
			if err := t.awaitMetric(ctx, "upload_pending_bytes", 0); err != nil {
				return 0, err
			}
		}
		if err := errors.Join(t.awaitLocalBytes(ctx, top, 0), top.verify(ctx, ends)); err != nil {
			return 0, err
		}
		peak, err := peakMiB(t.Nodes)
		return peak, errors.Join(err, t.saveHeap(ctx, fmt.Sprint(objects)))
	}
	objects := max(t.scaled(t.tieredObjects), 10*partitions)
	few, err := peakAt(objects / 10)
	if err != nil {
		return nil, err
	}
	many, err := peakAt(objects)
	if err != nil {
		return nil, err
	}
	return figures{memory: many, objectsGrowth: many / few}, t.checkNoPuts(ctx)
}

func (t *trial) checkNoPuts(ctx context.Context) (err error) {
	var puts [2]float64
	for i := 0; i < len(puts) && err == nil; i++ {
		retry.Sleep(ctx, nil, 2*time.Second)
		puts[i], err = t.remoteMetric(ctx, `requests_total{operation="put"}`)
	}
	if err == nil && puts[1] > puts[0] {
		err = fmt.Errorf("an idle broker has sent %v PUTs", puts[1]-puts[0])
	}
	return err
}

// saveHeap keeps a profile of the broker's live heap, if -profile asks for it.
func (t *trial) saveHeap(ctx context.Context, name string) error {
	if !t.isProfiled() {
		return nil
	}
	if err := os.MkdirAll(t.profile, 0o750); err != nil {
		return err
	}
	w, err := t.requestProfile(ctx, t.Nodes[0].HTTPAddr, "heap?gc=1")
	if err != nil {
		return err
	}
	return saveProfile(w, filepath.Join(t.profile, t.rowName+"-"+name+".heap"))
}
