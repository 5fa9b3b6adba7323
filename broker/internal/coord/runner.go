package coord

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	loadWait       = time.Second // how long a request waits for a loading shard
	loadChunkBytes = 1 << 20
	minReloadDelay = 10 * time.Millisecond
	maxReloadDelay = 5 * time.Second
	// maxSharedTurns bounds how long a write waits for those behind it in line.
	maxSharedTurns = 128
)

// runner is one partition in one leader epoch. It outlives the shards that it loads.
type runner[M Machine] struct {
	rt        *Runtime[M]
	topicID   [16]byte
	partition int32
	epoch     int32

	ctx          context.Context
	stop         context.CancelFunc
	imageChanged chan struct{}

	inLine atomic.Int32  // callers waiting for the turn
	turn   chan struct{} // guards the fields below, the shard and the machine

	shard   *Shard // nil while loading
	machine M
	loaded  chan struct{} // closed when shard is next set
	turns   int           // since the last flush
}

func newRunner[M Machine](rt *Runtime[M], topicID [16]byte, partition, epoch int32) *runner[M] {
	ctx, stop := context.WithCancel(context.Background())
	return &runner[M]{
		rt: rt, topicID: topicID, partition: partition, epoch: epoch, ctx: ctx, stop: stop,
		imageChanged: make(chan struct{}, 1), turn: make(chan struct{}, 1), loaded: make(chan struct{}),
	}
}

// enter cannot be cancelled: those ahead in line count on this caller to append their records.
func (r *runner[M]) enter() {
	r.inLine.Add(1)
	r.turn <- struct{}{}
	r.inLine.Add(-1)
}

func (r *runner[M]) leave() { <-r.turn }

// finish ends an operation. Every turn on a loaded shard calls it.
func (r *runner[M]) finish() {
	s := r.shard
	s.sealOrFail()
	if r.turns++; r.inLine.Load() == 0 || r.turns >= maxSharedTurns {
		r.turns = 0
		s.settle()
	}
	if s.failure != nil {
		s.drop()
		var none M
		r.shard, r.machine, r.loaded = nil, none, make(chan struct{})
	}
}

func (r *runner[M]) do(ctx context.Context, op func(M) error, hold bool) error {
	if err := r.enterLoaded(ctx); err != nil {
		return err
	}
	s := r.shard
	err := op(r.machine)
	end := s.NextOffset()
	r.finish()
	var b *barrier
	switch {
	case s.failure != nil:
		err = clientError(s.failure)
	case hold && end > s.committed:
		b = s.barrierAt(s.NextOffset())
	}
	r.leave()
	if b == nil {
		return err
	}
	if failure := b.wait(ctx, s.limits().CommitTimeout); failure != nil {
		return failure
	}
	return err
}

// enterLoaded takes the turn on a loaded shard, or fails without it.
func (r *runner[M]) enterLoaded(ctx context.Context) error {
	var patience <-chan time.Time
	for r.ctx.Err() == nil {
		r.enter()
		if r.shard != nil {
			return nil
		}
		loaded := r.loaded
		r.leave()
		if patience == nil {
			patience = time.After(loadWait)
		}
		select {
		case <-loaded:
		case <-r.ctx.Done():
		case <-patience:
			return kerr.CoordinatorLoadInProgress
		case <-ctx.Done():
			return kerr.CoordinatorLoadInProgress
		}
	}
	return kerr.NotCoordinator
}

// run loads and serves the partition until the runner is stopped. After a failure it loads it again.
func (r *runner[M]) run() {
	backoff := retry.Backoff{Min: minReloadDelay, Max: maxReloadDelay}
	for {
		began := time.Now()
		shard, machine, err := r.load()
		if err == nil {
			err = r.serve(shard, machine)
		}
		if r.ctx.Err() != nil {
			return
		}

		event := r.rt.opts.Log.Warn()
		if errors.Is(err, kerr.NotLeaderForPartition) {
			event = r.rt.opts.Log.Debug() // The image that names the new leader is on its way.
		}
		event.Err(err).Str("topic", r.rt.opts.Topic).Int32("partition", r.partition).Msg("reloading coordinator state")

		// A shard that lasted this long was healthy, so its failure is a new one.
		if time.Since(began) > 2*maxReloadDelay {
			backoff.Reset()
		}
		if !backoff.Wait(r.ctx, nil) {
			return
		}
	}
}

func (r *runner[M]) load() (s *Shard, m M, err error) {
	log, err := r.rt.opts.Open(r.partition, r.epoch)
	if err != nil {
		return nil, m, fmt.Errorf("open: %w", err)
	}
	start, end := log.Bounds()
	s = newShard(r.ctx, log, r.partition, r.epoch, end)
	s.clock = r.rt.opts.Clock
	s.image = r.rt.Image
	s.limits = func() Limits { return r.rt.view.Load().limits }
	m = r.rt.opts.New(s)
	skipping := &skipper{Machine: m}
	if err = replay(r.ctx, log, skipping, start, end); err == nil {
		skipping.report(r.rt.opts.Log, r.rt.opts.Topic, r.partition)
		err = s.awaitLoadCommitted()
	}
	if err != nil {
		s.fail(err)
		s.drop()
	}
	return s, m, err
}

// serve runs a loaded shard's background work until the shard fails or the runner stops.
func (r *runner[M]) serve(s *Shard, m M) error {
	r.enter()
	r.shard, r.machine = s, m
	close(r.loaded)
	m.Loaded()
	for r.finish(); r.shard != nil; r.finish() {
		r.leave()
		var work func()
		select {
		case <-s.ctx.Done():
			work = func() { s.fail(kerr.NotCoordinator) }
		case <-s.wake:
			work = s.unwatchIfIdle
		case <-s.timers.clock.C:
			work = s.fireTimers
		case <-r.imageChanged:
			work = func() { r.rt.opts.OnImage(m) }
		}
		r.enter()
		if r.shard == nil {
			break
		}
		work()
	}
	r.leave()
	return s.failure
}

func replay(ctx context.Context, log Log, m Machine, offset, end int64) error {
	for offset < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		buf, err := log.Read(offset, loadChunkBytes)
		if err != nil {
			return fmt.Errorf("read offset %d: %w", offset, err)
		}
		if len(buf) == 0 {
			return nil // compaction left nothing between here and the end
		}
		for len(buf) > 0 {
			var b batch.Batch
			if b, buf, err = batch.Next(buf); err == nil {
				err = replayBatch(m, b)
			}
			if err != nil {
				return fmt.Errorf("replay offset %d: %w", offset, err)
			}
			offset = b.LastOffset() + 1
		}
	}
	return nil
}

func replayBatch(m Machine, b batch.Batch) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	if !b.Control() {
		return b.Each(func(r batch.Record) error { return m.Replay(b, r) })
	}
	if b.Count() == 0 {
		return nil // a marker emptied by compaction
	}
	commit, _, err := b.Marker()
	if err == nil {
		m.ReplayMarker(b.ProducerID(), commit)
	}
	return err
}
