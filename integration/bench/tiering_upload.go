package main

import (
	"context"
	"errors"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/integration/process"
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
	return f, errors.Join(err, top.verify(ctx, acked))
}
