package share

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/sharestate"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage/producer"
)

const (
	// maxLetterRetryDelay is long, since a change of the metadata ends the wait anyway.
	maxLetterRetryDelay = 2 * time.Second
	// stallInterval is the time between two warnings about a partition's waiting letters.
	stallInterval = 30 * time.Second
	// resumeTimeout is below the time until the coordinator's next reminder, so that they cannot pile up.
	resumeTimeout = time.Second
	// maxClockNumber keeps a wild clock from using up the 46 bits of a batch's number.
	maxClockNumber = 1 << 45
)

func (m *Manager) hasDeadLetterTopic(cfg *config.Group) bool {
	return cfg.DeadLetterTopic != "" && m.opts.Images.Current().Feature(image.ShareVersion) >= image.ShareDeadLetters
}

// DeadLetterTopic returns the name of a group's dead-letter topic, or "", and why that cannot take letters, or nil.
func (m *Manager) DeadLetterTopic(groupID string) (name string, obstacle error) {
	cfg := m.settings(groupID)
	if !m.hasDeadLetterTopic(cfg) {
		return "", nil
	}
	if !m.mayCreate(cfg.DeadLetterTopic) {
		_, obstacle = m.findTarget(cfg)
	}
	return cfg.DeadLetterTopic, obstacle
}

// mayCreate reports whether a dead-letter topic is missing, and is to be created for its first letter.
func (m *Manager) mayCreate(name string) bool {
	broker := m.opts.Config()
	return broker.DeadLetterAutoCreateTopics && broker.CheckDeadLetterName(name) == nil && m.opts.Images.Current().Topic(name) == nil
}

// findTarget returns a group's dead-letter topic, or why there is none that can take letters.
func (m *Manager) findTarget(cfg *config.Group) (*image.Topic, error) {
	broker, target := m.opts.Config(), m.opts.Images.Current().Topic(cfg.DeadLetterTopic)
	if err := broker.CheckDeadLetterName(cfg.DeadLetterTopic); err != nil {
		return nil, err
	}
	if target == nil {
		return nil, fmt.Errorf("the dead-letter topic %s does not exist", cfg.DeadLetterTopic)
	}
	return target, cfg.CheckDeadLetterTopic(broker.Topic(target.Configs))
}

// ResumeLetters has the leaders of the partitions write their dead letters, if they are not doing so. It does not block, and
// ignores failures, since the coordinator calls it again for as long as letters are owed.
func (m *Manager) ResumeLetters(keys []group.ShareKey) {
	m.tasks.Start(func() {
		ctx, cancel := context.WithTimeout(m.ctx, resumeTimeout)
		defer cancel()
		for _, key := range keys {
			state := m.opts.Images.Current().TopicByID(key.TopicID).Partition(key.Partition)
			req := stateRequest{key: key, kind: resumeLetters}
			switch {
			case state == nil || state.Leader == image.NoLeader:
			case state.Leader == m.opts.NodeID:
				_, _ = m.serveLocally(ctx, req)
			default:
				// Waiting withdraws a call that is still queued at the timeout. All are sent before the first wait.
				call := m.linkTo(state.Leader).Send(&stateCall{stateRequest: req}, 1)
				defer call.Wait(ctx, m.opts.Images, func(*image.Image) bool { return false })
			}
		}
	})
}

// resume has the partition load its window, and reports false if it has ended.
func (p *partition) resume() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resumed = true
	return p.ctx.Err() == nil
}

func (p *partition) maybeWriteLettersLocked() {
	if p.window.Dead() > 0 && !p.writesLetters {
		p.writesLetters = p.manager.tasks.Start(p.writeLetters)
	}
}

// writeLetters runs until no record is dead, or the partition ends. It never gives up on a letter.
func (p *partition) writeLetters() {
	backoff := retry.Backoff{Min: minRetryDelay, Max: maxLetterRetryDelay}
	var warnedAt time.Time
	for p.ctx.Err() == nil && p.keepWritingLetters() {
		_, metadataChanged := p.manager.opts.Images.Watch()
		err := p.advanceLetters()
		if err == nil {
			backoff.Reset()
			continue
		}
		if backoff.Last() == maxLetterRetryDelay && time.Since(warnedAt) >= stallInterval && p.ctx.Err() == nil {
			warnedAt = time.Now()
			p.reportStall(err)
			// Only a write finds out that the group was reset or deleted, which ends the partition and its letters.
			p.edit(func(*sharestate.Window) {})
		}
		backoff.Wait(p.ctx, metadataChanged)
	}
}

// keepWritingLetters reports whether any record is dead. If none is, the caller must end, and the next dead record starts another.
func (p *partition) keepWritingLetters() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writesLetters = p.window.Dead() > 0
	return p.writesLetters
}

// edit changes the window, and has it stored.
func (p *partition) edit(change func(*sharestate.Window)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p.window)
	p.maybeStoreLocked(true)
}

// advanceLetters sends the open batch, or else opens the next.
func (p *partition) advanceLetters() error {
	p.mu.Lock()
	newest, open := p.window.Batch()
	version := p.version
	p.mu.Unlock()
	if len(open) == 0 {
		return p.openBatch(newest)
	}

	// A batch that only this leader knows of could be followed by another with the same records, or with the same number.
	if err := p.awaitStored(p.ctx, version); err != nil {
		return err
	}
	return p.sendBatch(newest, open)
}

// openBatch puts as many dead records into a new batch as fit the target.
func (p *partition) openBatch(previous sharestate.Batch) error {
	m := p.manager
	overrides := m.opts.Images.Current().GroupConfigs(p.group) // The target and the right to copy must come from the same image.
	cfg := m.opts.Config().Group(overrides)
	if !m.hasDeadLetterTopic(cfg) {
		return p.dropLetters()
	}
	if m.mayCreate(cfg.DeadLetterTopic) {
		if err := m.opts.CreateDeadLetterTopic(p.ctx, cfg.DeadLetterTopic); err != nil {
			return fmt.Errorf("create the dead-letter topic %s: %w", cfg.DeadLetterTopic, err)
		}
	}
	target, err := m.findTarget(cfg)
	if err != nil {
		return err
	}
	if target.ID == p.ref.TopicID {
		return fmt.Errorf("the group consumes its own dead-letter topic %s, where each letter could beget another", target.Name)
	}

	copies := cfg.DeadLetterCopy
	if err := m.opts.MayCopy(overrides, p.topic()); copies && err != nil {
		copies = false
		p.identify(m.deadStats.bareLog.Warn()).Err(err).Msg("dead letters go without copies of their records")
	}

	p.mu.Lock()
	dead := p.window.Unbatched()
	p.mu.Unlock()
	maxBytes := m.opts.Config().Topic(target.Configs).MaxMessageBytes
	letters, err := p.compose(dead, copies, maxBytes, min(maxBytes, maxLetterBatchBytes))
	if err != nil {
		return err
	}

	// The number follows the clock where it can, so that it still rises after the coordinator has lost the newest snapshots in
	// an unclean election. The target would otherwise drop new letters as repeats.
	next := sharestate.Batch{
		ProducerID: previous.ProducerID, Number: max(previous.Number+1, min(m.opts.Clock.NowMs(), maxClockNumber)),
		TopicID: target.ID, Partition: p.ref.Partition % int32(len(target.Partitions)), Copies: copies,
	}
	if next.ProducerID == 0 {
		next.ProducerID = producer.NumberedID(rand.Uint64())
	}
	p.edit(func(w *sharestate.Window) { w.OpenBatch(next, dead[:len(letters)]) })
	return nil
}

// dropLetters gives up the waiting letters of a group that no longer has a dead-letter topic. That cannot be undone, so it first
// makes sure that this broker has the current settings.
func (p *partition) dropLetters() error {
	if err := p.manager.opts.CatchUp(p.ctx); err != nil {
		return err
	}
	if !p.manager.hasDeadLetterTopic(p.manager.settings(p.group)) {
		var dropped []sharestate.DeadRecord
		p.edit(func(w *sharestate.Window) { dropped = w.DropUnbatched() })
		p.reportDropped(dropped)
	}
	return nil
}

// sendBatch writes the letters of the open batch, and finishes its records. Any leader may do so, any number of times. The batch
// keeps its target whatever the settings say by now, since only that target knows whether it has the batch.
func (p *partition) sendBatch(open sharestate.Batch, dead []sharestate.DeadRecord) error {
	m := p.manager
	img := m.opts.Images.Current()
	if img.TopicDeleted(open.TopicID) {
		// Any earlier copy of the letters went with the topic, so writing them to another cannot repeat them.
		p.edit((*sharestate.Window).AbandonBatch)
		return nil
	}
	target := img.TopicByID(open.TopicID)
	if target == nil {
		return errors.New("this broker has yet to learn of the dead-letter topic")
	}

	copies := open.Copies && m.settings(p.group).DeadLetterCopy
	letters, err := p.compose(dead, copies, m.opts.Config().Topic(target.Configs).MaxMessageBytes, math.MaxInt)
	if err != nil {
		return err
	}
	header := producer.NumberedBatch{ProducerID: open.ProducerID, Number: open.Number}.Header()
	if err := m.opts.Appender.Append(p.ctx, open.TopicID, open.Partition, batch.Build(header, letters)); err != nil {
		return fmt.Errorf("write to partition %d of the dead-letter topic %s: %w", open.Partition, target.Name, err)
	}
	p.edit((*sharestate.Window).FinishBatch)
	m.deadStats.written.Add(int64(len(letters)))
	return nil
}
