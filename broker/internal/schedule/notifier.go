package schedule

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sort"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxNoticeBackoff is short because producers wait meanwhile.
const maxNoticeBackoff = 250 * time.Millisecond

// notifier brings one term's notices to the other partitions of its schedule, in rounds. It also runs while a
// delivery waits for its target.
type notifier struct {
	m *Manager
	*term
	siblings []sibling // by partition
}

// sibling is what a notifier knows of another partition.
type sibling struct {
	epoch int32
	since time.Time // when that epoch was first seen
	told  bool      // its leader in that epoch has had a complete message
	has   int64     // it has the notices that were decided below this offset
}

// round is the outbox as of one offset of the log.
type round struct {
	outbox
	next int64
}

func (n *notifier) run(ctx context.Context) {
	wake := make(chan struct{}, 1)
	defer n.log.Watch(wake)()
	logger := oncePerMinute(n.unsampled)
	var backoff time.Duration
	for ctx.Err() == nil {
		replaced := n.m.view.Load().replaced
		woken, retry := wake, (<-chan time.Time)(nil)
		if err := n.notifyAll(ctx); err == nil {
			backoff = 0
		} else {
			backoff = min(max(minBackoff, 2*backoff), maxNoticeBackoff)
			woken, retry = nil, time.After(backoff)
			if backoff == maxNoticeBackoff {
				logger.Warn().Err(err).Msgf("writes with a %s wait until the schedule's other partitions have heard of them", headerID)
			}
		}
		select {
		case <-ctx.Done():
		case <-woken:
		case <-replaced:
		case <-retry:
		}
	}
}

// notifyAll lets the writes that are committed now be acknowledged, once every partition with a leader knows of them.
func (n *notifier) notifyAll(ctx context.Context) error {
	var r round
	var loaded bool
	err := n.withState(ctx, func(s *state) { r, loaded = round{s.outbox, s.next}, n.loaded })
	// The view is read second, so that it is of the generation of each order in r, or of a later one.
	v := n.m.view.Load()
	if err != nil || !loaded || v.routes[n.id.topic] == nil {
		return err
	}
	byBroker, waitsForOffline := n.plan(v.image.TopicByID(n.id.topic), r)
	errs := make(chan error, len(byBroker))
	var wg sync.WaitGroup
	for broker, to := range byBroker {
		wg.Go(func() { errs <- n.notify(ctx, v, broker, to, r) })
	}
	wg.Wait()
	err = waitsForOffline
	for range byBroker {
		err = errors.Join(err, <-errs)
	}
	if err != nil {
		return err
	}
	sent := r.next
	for _, s := range n.siblings {
		sent = min(sent, s.has)
	}
	if err := n.withState(ctx, func(s *state) { s.outbox.trim(sent) }); err != nil {
		return err
	}
	n.notified.advance(r.next)
	return nil
}

// plan returns the partitions that need a message, by leader.
//
// A partition without a leader is left out, since its next leader asks before it delivers. But its last one may not
// know yet that it was deposed, so that has to wait until its lease has run out.
func (n *notifier) plan(t *image.Topic, r round) (byBroker map[int32][]leadership, err error) {
	byBroker = map[int32][]leadership{}
	for i, p := range t.Partitions {
		if i == len(n.siblings) {
			n.siblings = append(n.siblings, sibling{epoch: -1})
		}
		s := &n.siblings[i]
		if s.epoch != p.LeaderEpoch {
			*s = sibling{epoch: p.LeaderEpoch, since: time.Now(), has: s.has}
		}
		switch {
		case int32(i) == n.id.partition, s.told && s.has >= r.end:
			s.has = r.next
		case p.Leader != image.NoLeader:
			byBroker[p.Leader] = append(byBroker[p.Leader], leadership{int32(i), p.LeaderEpoch})
		case s.has < r.end && time.Since(s.since) < n.m.Config().BrokerSessionTimeout:
			err = fmt.Errorf("partition %d has only just lost its leader", i)
		}
	}
	return byBroker, err
}

// notify brings the partitions of one broker up to the round.
func (n *notifier) notify(ctx context.Context, v *view, broker int32, to []leadership, r round) error {
	has := r.next
	for _, l := range to {
		has = min(has, n.siblings[l.partition].has)
	}
	queue := r.queue[sort.Search(len(r.queue), func(i int) bool { return r.queue[i].decidedAt >= has }):]
	msg := message{
		topic: n.id.topic, from: leadership{n.id.partition, n.epoch}, to: to,
		generation: v.routes[n.id.topic].generation, tick: n.m.ticker.next(0),
	}
	for !msg.complete {
		msg.notices = nil
		for ids := 0; len(queue) > 0 && ids < maxNoticeIDs; queue = queue[1:] {
			msg.notices = append(msg.notices, queue[0].notice)
			ids += len(queue[0].ids)
		}
		msg.complete = len(queue) == 0
		if err := n.m.send(ctx, v, broker, msg); err != nil {
			return fmt.Errorf("broker %d: %w", broker, err)
		}
	}
	for _, l := range to {
		n.siblings[l.partition].told = true
		n.siblings[l.partition].has = r.next
	}
	return nil
}

func (m *Manager) send(ctx context.Context, v *view, broker int32, msg message) error {
	if broker == m.NodeID {
		ctx, cancel := context.WithTimeout(ctx, receiveTimeout)
		defer cancel()
		return m.receive(ctx, msg)
	}
	stale := func(img *image.Image) bool {
		p := img.TopicByID(msg.topic).Partition(msg.to[0].partition)
		return img.Index() > v.image.Index() && (p == nil || p.LeaderEpoch != msg.to[0].epoch)
	}
	return m.linkTo(broker).Send(msg, 1).Wait(ctx, m.Images, stale)[0]
}

func (m *Manager) linkTo(broker int32) *link.Link[message] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[broker] == nil {
		m.links[broker] = link.New(m.ctx, &m.tasks, m.dialer(broker), exchangeMessages)
	}
	return m.links[broker]
}

// dropStaleLinks forgets the connections to brokers that have restarted or gone, since they may lead nowhere.
func (m *Manager) dropStaleLinks(img *image.Image) {
	old := m.view.Load().image
	m.mu.Lock()
	links := maps.Clone(m.links)
	m.mu.Unlock()
	for broker, l := range links {
		if brokerEpoch(old, broker) != brokerEpoch(img, broker) {
			l.HangUp()
		}
	}
}
