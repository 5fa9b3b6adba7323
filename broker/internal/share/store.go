package share

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	minRetryDelay = 10 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond
)

// persist loads the window, and then writes a snapshot whenever it has changed. One write is in flight at a time,
// and the next takes all that happened meanwhile. It returns why the partition ends.
func (p *partition) persist() error {
	key := group.ShareKey{Group: p.group, TopicID: p.ref.TopicID, Partition: p.ref.Partition}
	stateEpoch, err := p.load(key)
	for err == nil {
		select {
		case <-p.dirty:
			err = p.retry(func() error { return p.writeState(key, stateEpoch) })
		case <-p.ctx.Done():
			err = p.ended()
		}
	}
	return err
}

// load opens the state at the coordinator and restores the window from it. It returns the epoch that writes must name.
func (p *partition) load(key group.ShareKey) (stateEpoch int32, err error) {
	var opened storedState
	err = p.retry(func() (err error) {
		opened, err = p.manager.callCoordinator(p.ctx, stateRequest{key: key, kind: openState, epoch: p.leader.Epoch()})
		return err
	})
	if err == nil && opened.snapshot.Start < 0 { // The group has never fetched from this partition.
		err = p.retry(func() (err error) {
			opened.snapshot.Start, err = p.firstOffset()
			return err
		})
	}
	if err != nil {
		return 0, err
	}

	rules := rulesOf(p.manager.settings(p.group))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window = sharestate.Restore(opened.snapshot, rules)
	if p.window.Count(sharestate.Waiting) > 0 {
		p.expireByLocked(rules.Now.Add(rules.Backoff))
	}
	p.maybeWriteLettersLocked()
	signal(p.wake)
	return opened.epoch, nil
}

// writeState stores the window as it is now, unless that is stored already, and wakes those who wait for it.
func (p *partition) writeState(key group.ShareKey, stateEpoch int32) error {
	p.mu.Lock()
	req := stateRequest{key: key, epoch: stateEpoch, sequence: p.version, snapshot: p.window.Snapshot()}
	current, ended := p.storedVersion == p.version, p.ended()
	p.mu.Unlock()
	if current || ended != nil {
		return ended
	}
	if !p.manager.opts.Images.Current().FormatLevel().Allows(format.ShareSnapshotV2) {
		// Of all that needs the second encoding, only the count of dropped records can arise below its level.
		req.snapshot.Letters.Dropped = 0
	}
	if _, err := p.manager.callCoordinator(p.ctx, req); err != nil {
		return err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.storedVersion = req.sequence
	close(p.progress)
	p.progress = make(chan struct{})
	signal(p.wake)
	return nil
}

// firstOffset applies share.auto.offset.reset. Records that it passes over are never delivered, so it first makes sure that
// this broker has the current setting.
func (p *partition) firstOffset() (int64, error) {
	// The end comes first, or a record written while the rest is found out would be passed over.
	end, err := p.leader.OffsetAt(replica.LatestTimestamp)
	if err != nil {
		return end, err
	}
	if err := p.manager.opts.CatchUp(p.ctx); err != nil {
		return end, err
	}

	reset := p.manager.settings(p.group).ShareAutoOffsetReset
	switch {
	case reset.Earliest:
		return p.leader.OffsetAt(replica.EarliestTimestamp)
	case reset.ByDuration:
		offset, err := p.leader.OffsetAt(max(0, p.manager.opts.Clock.Now().Add(-reset.Age).UnixMilli()))
		if offset < 0 { // No record is that recent.
			return end, err
		}
		return offset, err
	}
	return end, nil
}

// retry repeats attempt through failovers of the coordinator. When it gives up, it picks an error that a share consumer recovers
// from by refreshing its metadata.
func (p *partition) retry(attempt func() error) error {
	backoff := retry.Backoff{Min: minRetryDelay, Max: maxRetryDelay}
	for {
		_, metadataChanged := p.manager.opts.Images.Watch()
		err := attempt()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, kerr.FencedStateEpoch), errors.Is(err, kerr.FencedLeaderEpoch):
			return protocol.Errorf(kerr.NotLeaderForPartition, "the group's offsets were reset, or another leader has taken them over")
		case errors.Is(err, kerr.GroupIDNotFound):
			return protocol.Errorf(kerr.UnknownTopicOrPartition, "share group %q has not been assigned this partition", p.group)
		case !kerr.IsRetriable(err) && p.ctx.Err() == nil:
			p.manager.opts.Log.Warn().Err(err).Str("group", p.group).Msg("could not store a share group's progress")
			return protocol.Errorf(kerr.KafkaStorageError, "cannot store the group's progress: %v", err)
		}
		if !backoff.Wait(p.ctx, metadataChanged) {
			return p.ended()
		}
	}
}
