package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// deleteAllVisible is the offset with which DeleteRecords asks for the high watermark.
const deleteAllVisible = -1

// Deletion is a DeleteRecords call that the leader has applied, and its followers perhaps not yet.
type Deletion struct {
	partition *Partition
	epoch     int32
	offset    int64
}

// DeleteRecords durably moves the leader's log start to offset (KIP-107). For -1, that is the high watermark that consumers
// see. Followers learn the new start from their fetches.
func (p *Partition) DeleteRecords(offset int64) (Deletion, error) {
	p.lockGate()
	defer p.unlockGate()

	p.mu.Lock()
	err := p.checkLeaderLocked(AnyEpoch)
	if err == nil {
		err = p.mirrorRefusalLocked()
	}
	cfg, epoch := p.cfg, p.state.LeaderEpoch
	p.mu.Unlock()
	if err != nil {
		return Deletion{}, err
	}

	if offset == deleteAllVisible {
		visible, err := p.Visible()
		if err != nil {
			return Deletion{}, err
		}
		offset = visible.HighWatermark
	}
	switch {
	case cfg.Compact && !cfg.Delete:
		return Deletion{}, kerr.PolicyViolation
	case offset < 0 || offset > p.log.Offsets().HighWatermark:
		return Deletion{}, kerr.OffsetOutOfRange
	case offset > p.extension.KeepFrom(p.log, cfg):
		return Deletion{}, kerr.PolicyViolation
	}

	if err := p.deleteRemoteRecords(cfg, epoch, offset); err != nil {
		return Deletion{}, err
	}
	if err := p.log.AdvanceStart(offset); err != nil {
		return Deletion{}, p.ClientError(err)
	}
	p.NotifyOffsetsMoved()
	return Deletion{partition: p, epoch: epoch, offset: offset}, nil
}

// Wait blocks until every live replica has saved a start at the offset or later, so that no election brings the records back.
// It returns the lowest start among them.
func (d Deletion) Wait(ctx context.Context, deadline time.Time) (lowWatermark int64, err error) {
	p := d.partition
	err = p.await(ctx, deadline, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.leadsLocked(d.epoch) {
			return true, kerr.NotLeaderForPartition
		}
		lowWatermark = p.lowWatermarkLocked()
		return lowWatermark >= d.offset, nil
	})
	return lowWatermark, err
}

// lowWatermarkLocked returns the lowest log start among the replicas on brokers that are not fenced.
func (p *Partition) lowWatermarkLocked() int64 {
	img := p.m.image.Load()
	lowest := p.logStart(p.log.Offsets())
	for _, f := range p.followers {
		broker := img.Broker(f.id)
		if broker != nil && !broker.Fenced {
			lowest = min(lowest, f.start)
		}
	}
	return lowest
}
