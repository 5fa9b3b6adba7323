package coord

import (
	"context"
	"fmt"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// load replays the whole partition into a new machine, and waits until all of it is committed.
func (r *runner[M]) load() (shard *Shard, machine M, err error) {
	log, err := r.runtime.opts.Open(r.partition, r.epoch)
	if err != nil {
		return nil, machine, fmt.Errorf("open: %w", err)
	}
	start, end := log.Bounds()
	shard = newShard(r.ctx, log, r.partition, r.epoch, end)
	shard.clock = r.runtime.opts.Clock
	shard.image = r.runtime.Image
	shard.limits = func() Limits { return r.runtime.view.Load().limits }
	machine = r.runtime.opts.New(shard)

	skipping := &unknownSkipper{Machine: machine}
	err = replay(r.ctx, log, skipping, start, end)
	if err == nil {
		skipping.report(r.runtime.opts.Log, r.runtime.opts.Topic, r.partition)
		err = shard.awaitLoadCommitted()
	}
	if err != nil {
		shard.fail(err)
		shard.drop()
	}
	return shard, machine, err
}

// replay feeds the machine every record from offset up to end.
func replay(ctx context.Context, log Log, machine Machine, offset, end int64) error {
	for offset < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		buf, err := log.Read(offset, loadChunkBytes)
		if err != nil {
			return fmt.Errorf("read offset %d: %w", offset, err)
		}
		if len(buf) == 0 {
			return nil // Compaction has left nothing between here and the end.
		}
		for len(buf) > 0 {
			var b batch.Batch
			b, buf, err = batch.Next(buf)
			if err == nil {
				err = replayBatch(machine, b)
			}
			if err != nil {
				return fmt.Errorf("replay offset %d: %w", offset, err)
			}
			offset = b.LastOffset() + 1
		}
	}
	return nil
}

// replayBatch checks a batch and feeds the machine its records, or its transaction marker.
func replayBatch(machine Machine, b batch.Batch) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	if !b.Control() {
		return b.Each(func(r batch.Record) error { return machine.Replay(b, r) })
	}
	if b.Count() == 0 || b.ResetsProducers() {
		return nil // Compaction has emptied this marker, or it is that of a mirror's promotion.
	}

	commit, _, err := b.Marker()
	if err == nil {
		machine.ReplayMarker(b.ProducerID(), commit)
	}
	return err
}
