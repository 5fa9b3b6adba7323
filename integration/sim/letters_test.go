//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	// deadLetterPrefix is how the audit knows the topics whose records are letters.
	deadLetterPrefix = "dlq."
	// fewDeliveries is so low that some records reach it.
	fewDeliveries = 2
)

func (c *cluster) createDeadLetterTopic(name string, assignment ...[]*node) []partition {
	return c.createTopic(name, settings{"errors.deadletterqueue.group.enable": "true"}, assignment...)
}

// sendLettersTo gives the group a dead-letter topic with copies, few deliveries and a back-off.
func (q *queue) sendLettersTo(topic string) {
	q.c.t.Helper()
	req := setConfigRequest(kmsg.ConfigResourceTypeGroupConfig, q.name, settings{
		"errors.deadletterqueue.topic.name": topic, "errors.deadletterqueue.copy.record.enable": "true",
		"share.delivery.count.limit": fmt.Sprint(fewDeliveries), "share.retry.backoff.ms": "300",
	})
	administer(q.c, 1, req, func(resp *kmsg.IncrementalAlterConfigsResponse) error {
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	})
	q.c.history.ExpectLetters(q.Queue, fewDeliveries)
}

func letterOf(r *kgo.Record) history.Letter {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	number := func(key string) int {
		n, err := strconv.Atoi(headers[key])
		if err != nil {
			return -1
		}
		return n
	}
	return history.Letter{
		Group:  headers[protocol.DeadLetterGroup],
		Of:     partition{Topic: headers[protocol.DeadLetterTopic], Index: int32(number(protocol.DeadLetterPartition))},
		Offset: int64(number(protocol.DeadLetterOffset)), Deliveries: number(protocol.DeadLetterDeliveryCount),
		Rejected: strings.Contains(headers[protocol.DeadLetterMessage], "rejected"),
	}
}

// rejectNext has a member reject the one record that is available, and leave.
func (q *queue) rejectNext(leader *node, p partition) {
	q.c.t.Helper()
	member := q.mustOpen(leader, p)
	defer member.client.Close()
	records, err := member.fetch()
	q.c.expect(err == nil && len(records) == 1, "the fetch got %d records: %v", len(records), err)
	q.c.history.Rejecting(q.c.history.Delivered(q.Queue, history.ShareFetch{}, p, recordOf(records[0])))
	offset := records[0].Offset
	q.c.must("reject", member.acknowledge([]shareAck{{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{3}}}))
}

// No consumer is left when the leader changes, so it is the coordinator that has the new one go on.
func TestDeadLetterInDoubtIsWrittenOnce(t *testing.T) {
	for name, reply := range map[string]bool{"late request": false, "lost reply": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, nil, func(c *cluster, a, b, z *node) {
				p, target := c.createPartition("t", nil, b, a, z), c.createDeadLetterTopic("dlq.t", []*node{z, a, b})[0]
				q := c.newQueue("q", false, p)
				q.sendLettersTo(target.Topic)
				c.newProducer().write(p, "key")
				held := c.hold(func(p packet) bool {
					return p.is(kmsg.Produce) && p.Reply == reply && (p.between(b, z) || p.between(z, b))
				})
				q.rejectNext(b, p)
				c.awaitMatch("the letter is under way", held)

				b.pause()
				c.awaitLeader(p, a, z)
				q.drain()
				held.Release()
				c.heal()
				c.throughout(2*time.Second, "there is one letter", func() error {
					end, err := z.latestOffset(target)
					return errors.Join(err, unless(end == 1, "the dead-letter topic ends at %d", end))
				})
			})
		})
	}
}

func TestDeadLetterOutwaitsItsTopicAndEveryBroker(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		q := c.newQueue("q", false, p)
		q.sendLettersTo("dlq.t")
		c.newProducer().write(p, "key")
		q.rejectNext(a, p)
		c.eventually("the leader names the cause", func() error {
			return unless(c.journal.has(a, "the dead-letter topic dlq.t does not exist"), "it has not")
		})

		for _, n := range c.nodes {
			n.kill()
		}
		c.heal()
		c.createDeadLetterTopic("dlq.t", c.spread(1)...)
		q.drain()
	})
}
