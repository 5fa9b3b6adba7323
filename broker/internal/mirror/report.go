package mirror

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	reportTimeout = 5 * time.Second
	// maxReports bounds the partitions in one request to the controller.
	maxReports = 10_000
)

// runReports tells the controller what the leaders here have found, until the metadata shows it. It also carries out promotions,
// which must not wait for the source.
func (r *runner) runReports() {
	backoff := retry.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for {
		promoted, unfinished := r.endPromoting()
		ctx, cancel := context.WithTimeout(r.ctx, reportTimeout)
		reports := slices.Concat(promoted, r.collectReports())
		err := r.send(ctx, reports)
		cancel()

		wait := r.m.Config().MirrorSyncInterval
		if err != nil || unfinished {
			wait = backoff.Next()
		} else {
			backoff.Reset()
		}
		if !retry.Sleep(r.ctx, r.reportNow, wait) {
			return
		}
	}
}

func (r *runner) send(ctx context.Context, reports []private.PartitionReport) error {
	for chunk := range slices.Chunk(reports, maxReports) {
		args := private.AlterMirrorArgs{Action: private.MirrorReport, Mirror: r.name, Found: &private.MirrorFindings{Partitions: chunk}}
		if _, err := r.m.decide(ctx, args); err != nil {
			return err
		}
	}
	for _, report := range reports {
		if topic := r.m.image.Load().TopicByID(report.TopicID); topic != nil && report.Failure != "" {
			r.log.Error().Str("topic", topic.Name).Str("failure", report.Failure).Str("detail", report.Detail).
				Msg("the mirror has stopped copying a topic, and keeps its records")
		}
	}
	return nil
}

func (p *partition) newReport() private.PartitionReport {
	return private.PartitionReport{TopicID: p.ref.TopicID, Partition: p.ref.Partition, LeaderEpoch: p.leader.Epoch()}
}

// collectReports returns what the metadata lacks of the partitions that are not being promoted.
func (r *runner) collectReports() (reports []private.PartitionReport) {
	nowMs := r.m.Clock.NowMs()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.partitions {
		if p.state != image.Mirroring && p.state != image.MirrorPaused {
			continue
		}
		report := p.newReport()
		empty := report
		report.Failure, report.Detail, report.CaughtUpMs = p.failure, p.detail, p.caughtUpToSave(nowMs)
		if p.awaitsEpoch() {
			report.SourceEpoch = new(p.sourceEpoch)
		}
		if report != empty {
			reports = append(reports, report)
		}
	}
	return reports
}

// caughtUpToSave returns a new value for the stored CaughtUpMs, or 0. Only a compacted topic needs it to be recent, and there a quarter
// of delete.retention.ms is recent enough. By default that is four changes of the metadata a day.
func (p *partition) caughtUpToSave(nowMs int64) int64 {
	if p.stored.CaughtUpMs > 0 {
		cfg := p.leader.Partition().Config()
		if !cfg.Compact || nowMs-p.stored.CaughtUpMs < cfg.DeleteRetention.Milliseconds()/4 {
			return 0
		}
	}

	// The next leader may have only what is committed. Under load the newest state never is, so one is kept until it has been.
	p.refresh()
	committed := p.leader.Offsets().HighWatermark
	saved, newest := p.unsaved, p.safeSince()
	if newest.end <= committed || saved.at.IsZero() {
		saved = newest
	}
	p.unsaved = saved
	if saved.at.IsZero() || saved.end > committed {
		return 0
	}

	p.unsaved = caughtUp{}
	const rounding = 10 // A time that has not changed must not look later after its conversion to the wall clock.
	if savedMs := nowMs - time.Since(saved.at).Milliseconds(); savedMs > p.stored.CaughtUpMs+rounding {
		return savedMs
	}
	return 0
}

// promotion is one partition's, as of one look.
type promotion struct {
	*partition
	log    *replica.Leader
	report private.PartitionReport
}

// endPromoting writes what each promoting partition needs, and returns the reports of those for which that is committed.
func (r *runner) endPromoting() (reports []private.PartitionReport, unfinished bool) {
	for _, p := range r.promotions() {
		var err error
		if p.report.WritableFrom == 0 {
			p.report.WritableFrom, err = p.log.EndMirror()
			r.notePromotion(p, err)
		}
		if err == nil && p.log.Offsets().HighWatermark >= p.report.WritableFrom {
			reports = append(reports, p.report)
		} else {
			unfinished = true
		}
	}

	// The metadata is synced, and must not say after a power cut that a log has forgotten the source's producers when it has not.
	if len(reports) > 0 && r.m.Replicas.Store.Flush() != nil {
		return nil, true
	}
	return reports, unfinished
}

func (r *runner) promotions() (all []promotion) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.partitions {
		if p.state == image.Promoting {
			report := p.newReport()
			report.WritableFrom = p.writableFrom
			all = append(all, promotion{p, p.leader, report})
		}
	}
	return all
}

func (r *runner) notePromotion(p promotion, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case p.leader != p.log:
	case err != nil:
		p.hinder(fmt.Sprint("cannot write the end of the promotion: ", err))
	default:
		p.writableFrom = p.report.WritableFrom
		p.hinder("the end of the promotion is not committed yet")
	}
}
