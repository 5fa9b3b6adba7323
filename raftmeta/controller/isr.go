package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ISRChange is a leader's proposal. Each member that is new to the ISR carries the broker epoch seen in the
// fetch that showed it to have caught up.
type ISRChange struct {
	TopicID                                [16]byte
	Partition, LeaderEpoch, PartitionEpoch int32
	ISR                                    []Member
}

// AlterISR decides proposals. A refusal raises the partition epoch too: once the leader sees an epoch above
// the one that it named, no late copy of its proposal can land, and it may stop counting the proposed members.
func AlterISR(img *image.Image, from Member, changes []ISRChange) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}
	d := decide(img)
	for _, proposal := range changes {
		p, ok := d.find(img.TopicByID(proposal.TopicID), proposal.Partition)
		if !ok || p.PartitionEpoch != proposal.PartitionEpoch {
			continue
		}
		d.update(p, func(c *change) {
			c.newEpoch = true
			if isr, ok := d.acceptISR(p, from.ID, proposal); ok {
				c.ISR, c.ELR = isr, with(c.ELR, without(c.ISR, isr...)...)
			}
		})
	}
	return d.records, nil
}

func (d *decision) acceptISR(p located, from int32, proposal ISRChange) (isr []int32, ok bool) {
	underMinISR := p.InSyncCount() < d.img.MinISR(p.topic, p.Partition)
	for _, m := range proposal.ISR {
		if !slices.Contains(p.Replicas, m.ID) || slices.Contains(isr, m.ID) {
			return nil, false
		}
		// With another epoch the broker has restarted since it caught up, perhaps with less.
		if b := d.img.Broker(m.ID); !slices.Contains(p.ISR, m.ID) && (!b.MayJoinISR(p.topic.Name, underMinISR) || b.Epoch != m.Epoch) {
			return nil, false
		}
		isr = append(isr, m.ID)
	}
	return isr, p.Leader == from && p.LeaderEpoch == proposal.LeaderEpoch && slices.Contains(isr, from)
}

// ReportDamage takes a broker that found its log damaged from the ISR and the ELR, unless it is their last
// member. The leader epoch rises even if it was in neither, so that no proposal based on the progress of the
// log that it is about to discard can land.
func ReportDamage(img *image.Image, from Member, partitions []PartitionRef) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}
	d := decide(img)
	for _, ref := range partitions {
		p, ok := d.find(img.TopicByID(ref.TopicID), ref.Partition)
		if !ok || !slices.Contains(p.Replicas, from.ID) || slices.Equal(with(p.ISR, p.ELR...), []int32{from.ID}) {
			continue
		}
		d.update(p, func(c *change) {
			c.ISR, c.ELR, c.newLeaderEpoch = without(c.ISR, from.ID), without(c.ELR, from.ID), true
			if len(c.ISR) > 0 {
				// It may not discard its log while it is a last resort, and the ISR may need it to reach MinISR.
				c.LastKnownELR = without(c.LastKnownELR, from.ID)
			}
		})
	}
	return d.records, nil
}

// LogEnd is how far a replica's log reaches.
type LogEnd struct {
	TopicID     [16]byte
	Partition   int32
	LeaderEpoch int32 // the partition's, as the broker saw it
	LastEpoch   int32 // of the log's last batch, or -1
	End         int64
}

// LogEnds collects reports for partitions that have neither ISR nor ELR. It is kept in memory only: brokers
// repeat their reports until there is a leader. The zero value is ready; it is not safe for concurrent use.
type LogEnds struct {
	reports map[PartitionRef]map[int32]logEndReport
}

type logEndReport struct {
	LogEnd
	from Member
}

// Report takes a broker's log ends. Once every last known eligible replica of a partition has reported in
// its current run, the one with the highest last epoch, and then the longest log, becomes leader.
func (l *LogEnds) Report(img *image.Image, from Member, ends []LogEnd) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}
	l.prune(img)
	d := decide(img)
	for _, end := range ends {
		ref := PartitionRef{end.TopicID, end.Partition}
		p, ok := d.find(img.TopicByID(end.TopicID), end.Partition)
		if !ok || p.LeaderEpoch != end.LeaderEpoch || !slices.Contains(d.lastResort(p.Partition), from.ID) {
			continue
		}
		if l.reports[ref] == nil {
			l.reports[ref] = map[int32]logEndReport{}
		}
		l.reports[ref][from.ID] = logEndReport{end, from}
		if winner, ok := d.longestLog(p.Partition, l.reports[ref]); ok {
			d.update(p, func(c *change) { c.leadWithLoss(winner) })
		}
	}
	return d.records, nil
}

func (l *LogEnds) prune(img *image.Image) {
	if l.reports == nil {
		l.reports = map[PartitionRef]map[int32]logEndReport{}
	}
	for ref := range l.reports {
		if p := img.TopicByID(ref.TopicID).Partition(ref.Partition); p == nil || p.Leader != image.NoLeader {
			delete(l.reports, ref)
		}
	}
}

func (d *decision) longestLog(p *image.Partition, reports map[int32]logEndReport) (winner int32, ok bool) {
	candidates := d.lastResort(p)
	for _, id := range candidates {
		if r, ok := reports[id]; !ok || r.LeaderEpoch != p.LeaderEpoch || CheckMember(d.img, r.from) != nil {
			return 0, false
		}
	}
	compare := func(a, b int32) int {
		return cmp.Or(cmp.Compare(reports[a].LastEpoch, reports[b].LastEpoch), cmp.Compare(reports[a].End, reports[b].End))
	}
	best := slices.MaxFunc(candidates, compare)
	for _, id := range candidates {
		if compare(id, best) == 0 && d.active(id) {
			return id, true
		}
	}
	return 0, false
}
