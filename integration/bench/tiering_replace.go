package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	// fillStep is how much is written before the uploads have to catch up, or all three disks would hold the whole backlog too.
	fillStep  = 1 << 30
	spareDisk = 2 << 30
)

// replaceTiered needs three times -tiered-mib on the disk.
func replaceTiered(ctx context.Context, t *trial) (figures, error) {
	size := t.scaled(t.tieredMiB) << 20
	if _, free, err := vfs.OS().Space(t.disk); err != nil || free < 3*int64(size)+spareDisk {
		return nil, errors.Join(err, fmt.Errorf("three replicas of %d MiB do not fit the %d MiB that are free", size>>20, free>>20))
	}
	without, err := t.timeReplacement(ctx, size, nil, map[string]string{})
	if err != nil {
		return nil, err
	}
	t.close()
	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	with, err := t.timeReplacement(ctx, size, store.Settings(), tieredTopic("local.retention.bytes", size/20))
	return figures{elapsed: millis(with), overUntiered: with.Seconds() / without.Seconds()}, err
}

// timeReplacement is the time from the start of a follower with an empty directory until it is in sync again.
func (t *trial) timeReplacement(ctx context.Context, size int, settings, configs map[string]string) (time.Duration, error) {
	if err := t.startAfresh(ctx, 3, true, settings); err != nil {
		return 0, err
	}
	configs["segment.bytes"], configs["file.delete.delay.ms"] = fmt.Sprint(max(size/100, 1<<20)), "0"
	top, err := t.createTopic(ctx, 1, configs)
	if err != nil {
		return 0, err
	}
	var records int64
	s := shape{records: 64, size: 1000, connections: 1}
	for left := size; left > 0; left -= fillStep {
		acked, err := s.generate(ctx, top, min(left, fillStep)/(s.records*s.size)+1, new(meter))
		if err == nil && settings != nil {
			err = t.awaitLocalBytes(ctx, top, int64(size/10))
		}
		if err != nil {
			return 0, err
		}
		records += acked[0]
	}

	// A controller's death would add an election to one run and not to the other.
	cluster, err := t.admin.BrokerMetadata(ctx)
	if err != nil {
		return 0, err
	}
	follower := t.Nodes[2]
	if cluster.Controller == follower.ID {
		follower = t.Nodes[1]
	}
	follower.Kill()
	if err := os.RemoveAll(follower.DataDir); err != nil {
		return 0, err
	}
	err = retryUntilOK(ctx, func() error {
		topics, err := t.admin.ListTopics(ctx, top.name)
		if err == nil && len(topics[top.name].Partitions[0].ISR) != 2 {
			err = errors.New("the follower is still in sync")
		}
		return err
	})
	if err != nil {
		return 0, err
	}

	start := time.Now()
	if err := follower.Launch(); err != nil {
		return 0, err
	}
	if err := t.awaitISR(ctx, top.name); err != nil {
		return 0, err
	}
	took := time.Since(start)
	end, err := top.offset(ctx, 0, latest)
	if err == nil && end != records {
		err = fmt.Errorf("the log ends at %d, but %d records were acknowledged", end, records)
	}
	return took, err
}
