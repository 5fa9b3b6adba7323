package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// LogEnd is how far a replica's log reaches.
type LogEnd struct {
	TopicID     [16]byte
	Partition   int32
	LeaderEpoch int32 // the partition's leader epoch, as the broker saw it
	LastEpoch   int32 // the leader epoch of the log's last batch, or -1
	End         int64 // the offset after the log's last record
}

// LogEnds elects leaders for partitions that have neither ISR nor ELR, as after a power cut of the whole cluster. KIP-966
// calls this unclean recovery.
//
// The reports are kept in memory only. Brokers repeat them until there is a leader, so a new controller loses nothing.
// The zero value is ready. It is not safe for concurrent use.
type LogEnds struct {
	reports map[PartitionRef]map[int32]logEndReport // The inner key is the broker's ID.
}

type logEndReport struct {
	LogEnd
	from Member
}

// Report takes a broker's log ends. Once every member of a partition's LastKnownELR has reported in its current run, the one
// with the highest last epoch, and then the longest log, becomes the leader.
func (l *LogEnds) Report(img *image.Image, from Member, ends []LogEnd) ([]image.Record, error) {
	if err := CheckMember(img, from); err != nil {
		return nil, err
	}
	if l.reports == nil {
		l.reports = map[PartitionRef]map[int32]logEndReport{}
	}
	l.prune(img)

	d := newDecision(img)
	for _, end := range ends {
		p, found := d.partition(img.TopicByID(end.TopicID), end.Partition)
		if !found || p.LeaderEpoch != end.LeaderEpoch || !slices.Contains(d.recoveryCandidates(p.Partition), from.ID) {
			continue
		}

		ref := PartitionRef{TopicID: end.TopicID, Partition: end.Partition}
		if l.reports[ref] == nil {
			l.reports[ref] = map[int32]logEndReport{}
		}
		l.reports[ref][from.ID] = logEndReport{end, from}

		if winner, decided := d.longestLog(p.Partition, l.reports[ref]); decided {
			d.update(p, func(c *partitionChange) { c.electWithPossibleLoss(winner) })
		}
	}
	return d.records, nil
}

// prune drops the reports for partitions that have been deleted or have a leader.
func (l *LogEnds) prune(img *image.Image) {
	for ref := range l.reports {
		p := img.TopicByID(ref.TopicID).Partition(ref.Partition)
		if p == nil || p.Leader != image.NoLeader {
			delete(l.reports, ref)
		}
	}
}

// longestLog returns the candidate that should lead. It decides nothing while a report is missing, or while no broker with
// the longest log is active, since electing a shorter log would lose records that still exist.
func (d *decision) longestLog(p *image.Partition, reports map[int32]logEndReport) (winner int32, decided bool) {
	candidates := d.recoveryCandidates(p)
	for _, id := range candidates {
		// A broker that has restarted since it reported may have lost more of its log.
		report, reported := reports[id]
		if !reported || report.LeaderEpoch != p.LeaderEpoch || CheckMember(d.img, report.from) != nil {
			return 0, false
		}
	}

	compareLogs := func(a, b int32) int {
		return cmp.Or(cmp.Compare(reports[a].LastEpoch, reports[b].LastEpoch), cmp.Compare(reports[a].End, reports[b].End))
	}
	longest := slices.MaxFunc(candidates, compareLogs)
	for _, id := range candidates {
		if compareLogs(id, longest) == 0 && d.active(id) {
			return id, true
		}
	}
	return 0, false
}
