package raftmeta

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// This file has the controller ask a silent broker's witnesses, and has them answer. liveness/witness.go gives the rule.

const (
	// minInquirySpacing is how soon the controller asks again about a broker that some witness had still heard.
	minInquirySpacing = 50 * time.Millisecond
	// maxInquirySpacing is how often it looks for suspects while it knows of no broker that could become one sooner.
	maxInquirySpacing = 500 * time.Millisecond
	// inquiryTimeout is how long a witness is waited for. One that does not answer has confirmed nothing.
	inquiryTimeout = 250 * time.Millisecond
)

// suspect is a broker from which the controller has heard nothing for the limit that the broker itself has named.
type suspect struct {
	broker *image.Broker
	rpc.Witnesses
}

// watchForSilence runs beside the controller's loop until ctx ends, since it waits for other nodes.
func (c *activeController) watchForSilence(ctx context.Context) {
	// Looking at a lease starts it, and the time that this node needs to take office must not be taken off.
	if c.awaitReady(ctx) != nil {
		return
	}
	for ctx.Err() == nil {
		changed := c.changed.Next()
		if c.quorum.Alone() {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}

		suspects, untilNext := c.findSuspects()
		if len(suspects) > 0 {
			c.askWitnesses(ctx, suspects)
		}
		retry.Sleep(ctx, nil, untilNext)
	}
}

// findSuspects also returns when to look again.
func (c *activeController) findSuspects() (suspects []suspect, untilNext time.Duration) {
	untilNext = maxInquirySpacing
	for _, broker := range c.images.Current().Brokers() {
		if broker.Fenced || broker.ID == c.self.NodeID {
			continue
		}
		witnesses := c.leases.Witnesses(broker)
		if witnesses == nil {
			continue
		}
		left := witnesses.Limit - c.witness.Silence(broker.ID)
		if left <= 0 {
			suspects = append(suspects, suspect{broker, *witnesses})
			left = minInquirySpacing
		}
		untilNext = min(untilNext, left)
	}
	return suspects, untilNext
}

// askWitnesses has each suspect fenced that none of its witnesses has heard during its limit before the call.
func (c *activeController) askWitnesses(ctx context.Context, suspects []suspect) {
	askedAt := time.Now()
	answers := c.inquire(ctx, suspects)
	for _, s := range suspects {
		// Each witness has counted back from some moment between askedAt and now, so only this much is sure to be common to all.
		unconfirmed := func(witness int32) bool { return answers[witness][s.broker.ID]-time.Since(askedAt) < s.Limit }
		if unconfirmed(c.self.NodeID) || slices.ContainsFunc(s.IDs, unconfirmed) {
			continue
		}
		c.leases.MarkUnheard(s.broker, askedAt.Add(-s.Limit))
		c.changed.Fire() // This wakes the controller's loop.
	}
}

// inquire returns how long each witness, and this node, has not heard each suspect. A witness that is itself a suspect is
// not asked, since the wait for it would be taken off every other answer.
func (c *activeController) inquire(ctx context.Context, suspects []suspect) map[int32]map[int32]time.Duration {
	inquiry := &rpc.Inquiry{Term: c.leadership.Term()}
	witnesses := map[int32]bool{}
	for _, s := range suspects {
		inquiry.Brokers = append(inquiry.Brokers, s.broker.ID)
		for _, id := range s.IDs {
			witnesses[id] = true
		}
	}

	ctx, cancel := context.WithTimeout(ctx, inquiryTimeout)
	defer cancel()
	var asking sync.WaitGroup
	var mu sync.Mutex // It guards answers.
	answers := map[int32]map[int32]time.Duration{}
	for id := range witnesses {
		member, isMember := c.quorum.Member(id)
		if !isMember || id == c.self.NodeID || slices.Contains(inquiry.Brokers, id) {
			continue
		}
		asking.Go(func() {
			resp, err := c.peers.Exchange(ctx, c.peers.Resolve(member.Server), &rpc.Request{Inquiry: inquiry})
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			answers[id] = resp.Silences
		})
	}
	asking.Wait()

	answers[c.self.NodeID] = c.witness.Silences(inquiry.Brokers)
	return answers
}

// answerInquiry confirms nothing while this node may still act as an earlier controller, whose grant would restore the
// suspect's lease.
func (n *Node) answerInquiry(inquiry *rpc.Inquiry) *rpc.Response {
	if n.quorum.Term() != inquiry.Term || n.active.Load() != nil {
		return &rpc.Response{}
	}
	return &rpc.Response{Silences: n.witness.Silences(inquiry.Brokers)}
}
