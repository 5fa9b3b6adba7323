package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/retry"
)

// mediumTiered has the retention of the row medium, which overtakes the uploads if the store cannot keep up. So it also shows how much
// was uploaded.
func mediumTiered(ctx context.Context, t *trial) (figures, error) {
	if err := t.startAfresh(ctx, 1, false); err != nil {
		return nil, err
	}
	without, err := mediumShape().produce(ctx, t)
	if err != nil {
		return nil, err
	}

	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	if err := t.startAfresh(ctx, 1, false, store.Settings()); err != nil {
		return nil, err
	}
	configs := boundedRetention()
	configs["remote.storage.enable"] = "true"
	top, err := t.createTopic(ctx, partitionCount, configs)
	if err != nil {
		return nil, err
	}
	s, storeNode := mediumShape(), []*process.Node{{Child: store.Child}}
	usedBefore := cpuTime(storeNode)
	f, acked, err := s.produceTimed(ctx, t, top)
	if err != nil {
		return nil, err
	}
	used := cpuTime(storeNode) - usedBefore
	uploaded, err := t.remoteMetric(ctx, `transferred_bytes_total{operation="put"}`)
	var records float64
	for _, count := range acked {
		records += float64(count)
	}
	f[overUntiered], f[storeCPU], f[uploadedShare] = f[rate]/without[rate], micros(used)/records, uploaded/records/float64(s.size)
	if err := errors.Join(err, top.verify(ctx, acked)); err != nil {
		return nil, err
	}
	beside, err := t.mediumBesidePuts(ctx, store, f[uploadedShare])
	f[besidePuts] = beside[rate] / without[rate]
	return f, err
}

// mediumBesidePuts gives a broker without tiering the load, while the store takes up to that share of its bytes straight from memory.
// No broker that uploads as much can be faster on the same cores.
func (t *trial) mediumBesidePuts(ctx context.Context, store *minio.Server, share float64) (figures, error) {
	if err := t.startAfresh(ctx, 1, false); err != nil {
		return nil, err
	}
	top, err := t.createTopic(ctx, partitionCount, boundedRetention())
	if err != nil {
		return nil, err
	}
	s, object := mediumShape(), randomBytes(segmentBytes)
	var objects atomic.Int64
	put := func(m *meter) error {
		for {
			number := objects.Add(1)
			for share*float64(m.done.Load())*float64(s.size) < float64(number*segmentBytes) && !m.stop.Load() {
				if !retry.Sleep(ctx, nil, 10*time.Millisecond) {
					return ctx.Err()
				}
			}
			if m.stop.Load() {
				return nil
			}
			if err := store.PutUnchecked(ctx, fmt.Sprint("plain/", number), object); err != nil {
				return err
			}
		}
	}
	return t.timed(ctx, func(m *meter) error {
		return inParallel(1+partitionCount, func(task int) error {
			if task > 0 {
				return put(m)
			}
			_, err := s.generate(ctx, top, math.MaxInt, m)
			return err
		})
	})
}
