package schedule

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxNoticeBackoff is short because producers wait meanwhile.
const maxNoticeBackoff = 250 * time.Millisecond

// notifier sends one partition's notices to the other partitions of its schedule. It works in rounds, each of which covers all that
// was committed when it began, so concurrent writes share their messages. It has a goroutine of its own, so that writes are
// acknowledged while the runner waits for a slow target.
type notifier struct {
	manager  *Manager
	led      *ledPartition
	siblings []sibling // The index is the partition, and this partition has an element too.
}

// sibling is what a notifier knows of a partition of its schedule.
type sibling struct {
	epoch      int32
	epochSince time.Time // It is when the notifier first saw that leader epoch.
	// leaderTold is set once the leader of that epoch has had a complete message. A new leader waits for one even if it is empty.
	leaderTold bool
	// hasBelow is the offset below which the partition has all notices. It outlasts an epoch, since notices are taken into the log.
	hasBelow int64
}

// round is a copy of the outbox, taken when the log had been applied up to next.
type round struct {
	outbox
	next int64
}

func (n *notifier) run(ctx context.Context) {
	logMoved := make(chan struct{}, 1)
	stopWatching := n.led.log.Watch(logMoved)
	defer stopWatching()

	backoff := retry.Backoff{Min: minBackoff, Max: maxNoticeBackoff}
	for ctx.Err() == nil {
		// The channel is taken before the round, so that a change during the round is not missed.
		metadataChanged := n.manager.metadata.Load().replaced
		if err := n.runRound(ctx); err != nil {
			delay := backoff.Next()
			if delay == maxNoticeBackoff {
				n.led.noticeWarnings.Warn().Err(err).
					Msgf("writes with a %s wait until the schedule's other partitions have heard of them", headerID)
			}
			retry.Sleep(ctx, metadataChanged, delay)
			continue
		}

		backoff.Reset()
		select {
		case <-ctx.Done():
		case <-logMoved:
		case <-metadataChanged:
		}
	}
}

// runRound tells every partition that has a leader of all that is committed, and then lets those writes be acknowledged.
func (n *notifier) runRound(ctx context.Context) error {
	var current round
	var loaded bool
	err := n.led.withState(ctx, func(s *state) {
		current = round{outbox: s.outbox, next: s.next}
		loaded = n.led.loaded
	})
	if err != nil || !loaded {
		return err
	}
	// The metadata is read after the outbox, so that its generation is at least that of every order in the round.
	meta := n.manager.metadata.Load()
	if meta.schedules[n.led.id.topic] == nil {
		return nil
	}

	recipients, leaseErr := n.chooseRecipients(meta.image.TopicByID(n.led.id.topic), current)
	if err := errors.Join(leaseErr, n.notifyBrokers(ctx, meta, recipients, current)); err != nil {
		return err
	}

	// What an offline partition lacks stays in the outbox.
	sent := current.next
	for _, sibling := range n.siblings {
		sent = min(sent, sibling.hasBelow)
	}
	if err := n.led.withState(ctx, func(s *state) { s.outbox.dropSent(sent) }); err != nil {
		return err
	}
	n.led.notified.advance(current.next)
	return nil
}

// chooseRecipients returns the partitions that need a message, by their leaders.
//
// A partition without a leader is left out, since its next leader waits to be told before it fires. But its last leader may not
// know yet that it was deposed, and may fire until its lease runs out. For that long, the error keeps the round from succeeding.
func (n *notifier) chooseRecipients(topic *image.Topic, current round) (byBroker map[int32][]partitionEpoch, leaseErr error) {
	byBroker = map[int32][]partitionEpoch{}
	for i, p := range topic.Partitions {
		if i == len(n.siblings) {
			n.siblings = append(n.siblings, sibling{epoch: -1})
		}
		known := &n.siblings[i]
		if known.epoch != p.LeaderEpoch {
			*known = sibling{epoch: p.LeaderEpoch, epochSince: time.Now(), hasBelow: known.hasBelow}
		}

		lacksNotices := known.hasBelow < current.end
		switch {
		case int32(i) == n.led.id.partition, known.leaderTold && !lacksNotices:
			known.hasBelow = current.next
		case p.Leader != image.NoLeader:
			byBroker[p.Leader] = append(byBroker[p.Leader], partitionEpoch{int32(i), p.LeaderEpoch})
		case lacksNotices && time.Since(known.epochSince) < n.manager.opts.Config().BrokerSessionTimeout:
			leaseErr = fmt.Errorf("partition %d has only just lost its leader", i)
		}
	}
	return byBroker, leaseErr
}

// notifyBrokers tells all the brokers at once. Their goroutines need no lock, because each touches only its own recipients' siblings.
func (n *notifier) notifyBrokers(ctx context.Context, meta *metadata, recipients map[int32][]partitionEpoch, current round) (err error) {
	outcomes := make(chan error, len(recipients))
	var sending sync.WaitGroup
	for broker, partitions := range recipients {
		sending.Go(func() { outcomes <- n.notifyBroker(ctx, meta, broker, partitions, current) })
	}
	sending.Wait()

	for range recipients {
		err = errors.Join(err, <-outcomes)
	}
	return err
}

// notifyBroker brings some partitions that one broker leads up to the round. It sends at least one message.
func (n *notifier) notifyBroker(ctx context.Context, meta *metadata, broker int32, recipients []partitionEpoch, current round) error {
	allHaveBelow := current.next
	for _, to := range recipients {
		allHaveBelow = min(allHaveBelow, n.siblings[to.partition].hasBelow)
	}
	firstMissing := sort.Search(len(current.queue), func(i int) bool { return current.queue[i].decidedAt >= allHaveBelow })
	missing := current.queue[firstMissing:]

	id := n.led.id
	msg := message{
		topic: id.topic, from: partitionEpoch{id.partition, n.led.epoch}, to: recipients,
		generation: meta.schedules[id.topic].generation, tick: n.manager.lamport.next(0),
	}
	for !msg.complete {
		msg.notices, missing = takeOneMessage(missing)
		msg.complete = len(missing) == 0
		if err := n.manager.sendMessage(ctx, meta, broker, msg); err != nil {
			return fmt.Errorf("broker %d: %w", broker, err)
		}
	}

	for _, to := range recipients {
		n.siblings[to.partition].leaderTold = true
		n.siblings[to.partition].hasBelow = current.next
	}
	return nil
}

// takeOneMessage splits off as many notices as go into one message.
func takeOneMessage(queue []queuedNotice) (notices []notice, rest []queuedNotice) {
	ids := 0
	for len(queue) > 0 && ids < maxNoticeIDs {
		notices = append(notices, queue[0].notice)
		ids += len(queue[0].ids)
		queue = queue[1:]
	}
	return notices, queue
}
