package share

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	minRetryDelay = 10 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond
)

// store loads the window, and then writes a snapshot whenever it has changed. One write is in flight at a time,
// and the next takes all that happened meanwhile. It returns why the partition ends.
func (p *partition) store() error {
	key := group.ShareKey{Group: p.group, TopicID: p.ref.TopicID, Partition: p.ref.Partition}
	var opened storedState
	err := p.retry(func() (err error) {
		opened, err = p.m.callCoordinator(p.ctx, stateRequest{key: key, open: true, epoch: p.leader.Epoch()})
		return err
	})
	if err == nil && opened.snapshot.Start < 0 {
		err = p.retry(func() (err error) {
			opened.snapshot.Start, err = p.firstOffset()
			return err
		})
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.window = sharestate.Restore(opened.snapshot)
	p.mu.Unlock()
	for err == nil {
		select {
		case <-p.dirty:
			err = p.retry(func() error { return p.write(key, opened.epoch) })
		case <-p.ctx.Done():
			err = p.ended()
		}
	}
	return err
}

func (p *partition) write(key group.ShareKey, stateEpoch int32) error {
	p.mu.Lock()
	req := stateRequest{key: key, epoch: stateEpoch, sequence: p.version, snapshot: p.window.Snapshot()}
	current, ended := p.stored == p.version, p.ended()
	p.mu.Unlock()
	if current || ended != nil {
		return ended
	}
	if _, err := p.m.callCoordinator(p.ctx, req); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored = req.sequence
	close(p.progress)
	p.progress = make(chan struct{})
	signal(p.wake)
	return nil
}

// firstOffset applies share.auto.offset.reset. What it passes over is never delivered, so it needs the current setting.
func (p *partition) firstOffset() (int64, error) {
	// The end comes first, or a record written while the rest is found out would be passed over.
	end, err := p.leader.OffsetAt(replica.LatestTimestamp)
	if err != nil {
		return end, err
	}
	if err := p.m.opts.CatchUp(p.ctx); err != nil {
		return end, err
	}
	switch reset := p.m.settings(p.group).ShareAutoOffsetReset; {
	case reset.Earliest:
		return p.leader.OffsetAt(replica.EarliestTimestamp)
	case reset.ByDuration:
		offset, err := p.leader.OffsetAt(max(0, p.m.opts.Clock.Now().Add(-reset.Age).UnixMilli()))
		if offset < 0 {
			return end, err
		}
		return offset, err
	}
	return end, nil
}

// retry repeats attempt through failovers. It gives up with an error that a share consumer gets over.
func (p *partition) retry(attempt func() error) error {
	backoff := retry.Backoff{Min: minRetryDelay, Max: maxRetryDelay}
	for {
		_, metadataChanged := p.m.opts.Images.Watch()
		switch err := attempt(); {
		case err == nil:
			return nil
		case errors.Is(err, kerr.FencedStateEpoch), errors.Is(err, kerr.FencedLeaderEpoch):
			return protocol.Errorf(kerr.NotLeaderForPartition, "the group's offsets were reset, or another leader has taken them over")
		case errors.Is(err, kerr.GroupIDNotFound):
			return protocol.Errorf(kerr.UnknownTopicOrPartition, "share group %q has not been assigned this partition", p.group)
		case !kerr.IsRetriable(err) && p.ctx.Err() == nil:
			p.m.opts.Log.Warn().Err(err).Str("group", p.group).Msg("could not store a share group's progress")
			return protocol.Errorf(kerr.KafkaStorageError, "cannot store the group's progress: %v", err)
		}
		if !backoff.Wait(p.ctx, metadataChanged) {
			return p.ended()
		}
	}
}
