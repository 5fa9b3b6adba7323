package replica

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Elections need two facts that only a replica knows: that its log is damaged, and, if no replica is known to be complete, how
// long its log is. A replica repeats each report until the metadata shows its effect.

const reportInterval = 250 * time.Millisecond

// ReportDamage tells the controller of the damage found at start-up. The broker calls it before it is unfenced, so that no
// damaged replica is elected.
func (m *Manager) ReportDamage(ctx context.Context) error {
	damaged, _ := collectReports(slices.Values(m.Partitions()))
	if len(damaged) == 0 {
		return nil
	}
	return m.Cluster.ReportDamage(ctx, damaged)
}

func (m *Manager) runReports() {
	for m.toReport.wait(m.ctx) {
		partitions := m.toReport.take()
		for p := range partitions {
			p.maybeQuarantine()
		}
		damaged, logEnds := collectReports(maps.Keys(partitions))
		if len(damaged) == 0 && len(logEnds) == 0 {
			continue
		}

		if err := m.sendReports(damaged, logEnds); err != nil {
			m.Log.Debug().Err(err).Msg("the controller did not take a report; retrying")
		}
		for p := range partitions {
			m.toReport.add(p)
		}
		retry.Sleep(m.ctx, nil, reportInterval)
	}
}

func (m *Manager) sendReports(damaged []controller.PartitionRef, logEnds []controller.LogEnd) error {
	var damageErr, logEndErr error
	if len(damaged) > 0 {
		damageErr = m.Cluster.ReportDamage(m.ctx, damaged)
	}
	if len(logEnds) > 0 {
		logEndErr = m.Cluster.ReportLogEnds(m.ctx, logEnds)
	}
	return errors.Join(damageErr, logEndErr)
}

// collectReports returns the reports that the controller has not yet acted on.
func collectReports(partitions iter.Seq[*Partition]) (damaged []controller.PartitionRef, logEnds []controller.LogEnd) {
	for p := range partitions {
		p.mu.Lock()
		switch {
		case p.role == stopped:
		case p.mustReportDamageLocked():
			damaged = append(damaged, controller.PartitionRef{TopicID: p.id.TopicID, Partition: p.id.Partition})
		case p.awaitsLastResortElectionLocked():
			logEnds = append(logEnds, controller.LogEnd{
				TopicID:     p.id.TopicID,
				Partition:   p.id.Partition,
				LeaderEpoch: p.state.LeaderEpoch,
				LastEpoch:   p.log.LastBatchEpoch(),
				End:         p.log.Offsets().End,
			})
		}
		p.mu.Unlock()
	}
	return damaged, logEnds
}

func (p *Partition) mustReportDamageLocked() bool {
	if p.damagedIn == notDamaged || !p.hasOtherCopyLocked() {
		return false
	}

	countedOn := isElectable(p.state, p.m.NodeID)
	if p.state.Leader == image.NoLeader {
		// While there is no leader, a damaged replica stays among the candidates of last resort.
		countedOn = slices.Contains(p.state.ELR, p.m.NodeID)
	}
	progressRemembered := p.state.LeaderEpoch <= p.damagedIn
	return countedOn || progressRemembered
}

// awaitsLastResortElectionLocked reports whether no replica is known to be complete, as after a power cut on all of them. The
// controller then needs the log end of each candidate, to elect the one that has lost least (KIP-966).
func (p *Partition) awaitsLastResortElectionLocked() bool {
	noneComplete := p.state.Leader == image.NoLeader && len(p.state.ISR) == 0 && len(p.state.ELR) == 0
	return noneComplete && slices.Contains(p.state.LastKnownELR, p.m.NodeID)
}
