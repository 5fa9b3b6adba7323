//go:build synctests

package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
)

const shareResetSetting = "share.auto.offset.reset"

// delayMetadata holds the metadata log back from n, which goes on sending heartbeats. A node that is also
// unannounced cannot tell that it is behind.
func (c *cluster) delayMetadata(n *node, unannounced bool) *simnet.Rule {
	return c.hold(func(p packet) bool { return p.To == n.name && (p.channel == peer.Raft || unannounced && p.announces()) })
}

// createBacklog gives each node a partition to lead, with records that no group has read.
func (c *cluster) createBacklog() []partition {
	partitions, producer := c.createTopic("backlog", nil, c.spread(len(c.nodes))...), c.newProducer()
	for _, p := range partitions {
		producer.write(p, keys(3)...)
	}
	return partitions
}

func (p planner) slowMetadata() fault { return p.slowMetadataFault(false) }

// slowMetadataAlone is a round in which nothing else happens, so that every node that hears announcements is live.
func (p planner) slowMetadataAlone() []fault {
	f := p.slowMetadataFault(true)
	f.at = 0
	f.lasts = p.millis(3 * time.Second)
	return []fault{f}
}

// slowMetadataFault delays one node's metadata. Meanwhile a new share group is set to start at the first record, and
// turns to that node at once.
func (p planner) slowMetadataFault(alone bool) fault {
	order, unannounced := p.Perm(p.nodes), p.IntN(2) == 0
	var rule *simnet.Rule
	name := fmt.Sprintf("slow metadata on n%d, unannounced: %t", order[0]+1, unannounced)
	return p.onNetwork(name, func(w *mixedLoad) {
		slow, admin, backlog := w.nodes[order[0]], w.nodes[order[1]], w.backlog[order[0]]
		rule = w.delayMetadata(slow, unannounced)
		var live []*node
		if alone && unannounced {
			live = w.others(slow)
		} else if alone {
			live = w.nodes
		}
		group := w.clientName("latecomers")
		q := &queue{w.history.NewQueue(group, false, backlog), w.cluster, group, []partition{backlog}}
		w.queues = append(w.queues, q)
		w.readers.spawn("member", func(member string) {
			if w.readers.persist(func() error { return q.resetToEarliest(admin) }) {
				q.checkResetOn(live)
				w.readers.joinAndWork(q, member, admin, slow)
			}
		})
	}, func(*mixedLoad) { rule.Release() })
}

// persist repeats attempt until it succeeds, and reports whether it did before the load was stopped.
func (l *load) persist(attempt func() error) bool {
	for attempt() != nil {
		if !l.pace(200 * time.Millisecond) {
			return false
		}
	}
	return true
}

func (q *queue) resetToEarliest(through *node) error {
	return through.setConfig(kmsg.ConfigResourceTypeGroupConfig, q.name, settings{shareResetSetting: "earliest"})
}

func (n *node) setConfig(kind kmsg.ConfigResourceType, name string, configs settings) error {
	resp, err := askWithin[*kmsg.IncrementalAlterConfigsResponse](n, 10*time.Second, 1, setConfigRequest(kind, name, configs))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

// checkResetOn asks all the nodes at once. One that does not answer has shown nothing wrong.
func (q *queue) checkResetOn(live []*node) {
	change := q.c.history.Changed("the setting of " + q.name)
	req := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.name, ConfigNames: []string{shareResetSetting}},
	}}
	for _, n := range live {
		q.c.wg.Go(func() {
			if resp, err := ask[*kmsg.DescribeConfigsResponse](n, 4, new(req)); err == nil {
				q.c.history.Shown(change, n.id, *resp.Resources[0].Configs[0].Value == "earliest")
			}
		})
	}
}

func (q *queue) join(through *node, member string) error {
	coordinator, err := through.findCoordinator(groupKey, q.name)
	if err != nil {
		return err
	}
	req := &kmsg.ShareGroupHeartbeatRequest{GroupID: q.name, MemberID: member, SubscribedTopicNames: []string{q.partitions[0].Topic}}
	resp, err := ask[*kmsg.ShareGroupHeartbeatResponse](coordinator, 1, req)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// joinAndWork consumes q's one partition from the first node, and after an error from any.
func (l *load) joinAndWork(q *queue, member string, through, first *node) {
	if !l.persist(func() error { return q.join(through, member) }) {
		return
	}
	l.persist(func() error {
		s, err := q.open(cmp.Or(first, l.c.nodes[rand.N(len(l.c.nodes))]), q.partitions[0], member)
		first = nil
		if err != nil {
			return err
		}
		defer s.client.Close()
		for err == nil {
			err = s.work()
			if !l.pace(time.Second) {
				return nil
			}
		}
		return err
	})
}
