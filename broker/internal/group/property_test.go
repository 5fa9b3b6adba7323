package group

import (
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// client is a well-behaved member of either protocol.
type client interface {
	step()               // sends its next request
	quit()               // stops consuming and leaves
	consuming() []string // partitions
	subscription() []string
}

type modernClient struct {
	consumer
	topics []string
	regex  string
}

func (c *modernClient) step() {
	code := c.send(func(r *heartbeatRequest) { r.SubscribedTopicNames, r.SubscribedTopicRegex = c.topics, &c.regex })
	if code != 0 {
		c.epoch, c.owned = 0, nil
	}
}

func (c *modernClient) quit()               { c.leave(epochLeave) }
func (c *modernClient) consuming() []string { return c.partitions() }

func (c *modernClient) subscription() []string {
	if c.regex != "" {
		return append([]string{"b"}, c.topics...)
	}
	return c.topics
}

// classicClient gives up everything before it joins, unless it is cooperative.
type classicClient struct {
	cooperative bool
	f           *fixture
	topics      []string
	id          string
	joined      *kmsg.JoinGroupResponse // nil when it must join
	joining     <-chan *kmsg.JoinGroupResponse
	syncing     <-chan *kmsg.SyncGroupResponse
	owned       []string
}

func (c *classicClient) step() {
	switch {
	case len(c.joining) > 0:
		resp := <-c.joining
		c.joining = nil
		if c.ok(resp.ErrorCode) {
			c.id, c.joined, c.syncing = resp.MemberID, resp, c.f.sync(resp, c.assign(resp.Members)...)
		} else if resp.ErrorCode == kerr.MemberIDRequired.Code {
			c.id = resp.MemberID
		}
	case c.joining != nil, c.syncing != nil && len(c.syncing) == 0:
	case c.syncing != nil:
		c.collect()
	case c.joined == nil:
		req := joinRequest(c.id, c.topics...)
		req.Version, req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = 9, 45_000, 45_000
		sub := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.topics}
		for _, p := range c.owned {
			sub.OwnedPartitions = append(sub.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{
				Topic: p[:1], Partitions: []int32{int32(p[1] - '0')},
			})
		}
		req.Protocols[0].Metadata = sub.AppendTo(nil)
		c.joining = c.f.join(req)
	default:
		c.ok(c.f.heartbeat(c.joined))
	}
}

// collect starts consuming as soon as the answer to a SyncGroup has come.
func (c *classicClient) collect() {
	if len(c.syncing) == 0 {
		return
	}
	resp := <-c.syncing
	var assignment kmsg.ConsumerMemberAssignment
	c.syncing = nil
	if !c.ok(resp.ErrorCode) {
		return
	}
	if len(resp.MemberAssignment) > 0 {
		c.f.equal(assignment.ReadFrom(resp.MemberAssignment), nil)
	}
	before := c.owned
	c.owned = nil
	for _, t := range assignment.Topics {
		for _, p := range t.Partitions {
			c.owned = append(c.owned, fmt.Sprint(t.Topic, p))
		}
	}
	if slices.ContainsFunc(before, func(p string) bool { return !slices.Contains(c.owned, p) }) {
		c.joined = nil // so that what it gave up is assigned
	}
}

func (c *classicClient) ok(code int16) bool {
	if code != 0 {
		c.joined = nil
	}
	if code == kerr.UnknownMemberID.Code || code == kerr.IllegalGeneration.Code || code != 0 && !c.cooperative {
		c.owned = nil
	}
	if code == kerr.UnknownMemberID.Code {
		c.id = ""
	}
	return code == 0
}

// assign deals each topic's partitions out to its subscribers in turn, but holds back those that
// another member still has.
func (c *classicClient) assign(members []kmsg.JoinGroupResponseMember) (parts []string) {
	subscribers, holders := map[string][]int{}, map[string]int{}
	for i, m := range members {
		sub, _ := decodeEmbeddedSubscription(m.ProtocolMetadata)
		for _, topic := range sub.Topics {
			subscribers[topic] = append(subscribers[topic], i)
		}
		for _, t := range sub.OwnedPartitions {
			holders[fmt.Sprint(t.Topic, t.Partitions[0])] = i
		}
	}
	assignments := make([]kmsg.ConsumerMemberAssignment, len(members))
	for topic, takers := range subscribers {
		for p := range c.f.image.Topic(topic).Partitions {
			taker := takers[p%len(takers)]
			if holder, held := holders[fmt.Sprint(topic, p)]; held && holder != taker {
				continue
			}
			a := &assignments[taker]
			a.Topics = append(a.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: []int32{int32(p)}})
		}
	}
	for i, m := range members {
		parts = append(parts, m.MemberID, string(assignments[i].AppendTo(nil)))
	}
	return parts
}

func (c *classicClient) quit()                  { c.f.leave(c.id) }
func (c *classicClient) subscription() []string { return c.topics }

func (c *classicClient) consuming() []string {
	c.collect()
	return c.owned
}

// world is a group with clients that come and go, under either protocol.
type world struct {
	*fixture
	clients []client
	serial  int
}

func (w *world) owners() map[string]int {
	owners := map[string]int{}
	for i, c := range w.clients {
		for _, p := range c.consuming() {
			if other, taken := owners[p]; taken {
				w.t.Fatalf("clients %d and %d both consume %s", other, i, p)
			}
			owners[p] = i
		}
	}
	return owners
}

func (w *world) act(t *rapid.T) {
	topics := rapid.SampledFrom([][]string{{"a"}, {"a"}, {"a", "b"}, {"b"}})
	pick := func() int { return rapid.IntRange(0, len(w.clients)-1).Draw(t, "client") }
	n := rapid.IntRange(0, 19).Draw(t, "action")
	switch {
	case n < 12 && len(w.clients) > 0:
		w.clients[pick()].step()
	case n < 15:
		w.serial++
		id := fmt.Sprint("m", w.serial)
		if rapid.Bool().Draw(t, "classic") {
			w.clients = append(w.clients, &classicClient{
				f: w.fixture, topics: topics.Draw(t, "topics"), cooperative: rapid.Bool().Draw(t, "cooperative"),
			})
		} else {
			instance := rapid.SampledFrom([]*string{nil, &id}).Draw(t, "instance")
			w.clients = append(w.clients, &modernClient{
				consumer: consumer{f: w.fixture, id: id, instance: instance}, topics: topics.Draw(t, "topics"),
			})
		}
	case n == 15:
		w.failOver()
	case len(w.clients) == 0:
	case n == 16:
		i := pick()
		w.clients[i].quit()
		w.clients = slices.Delete(w.clients, i, i+1)
	case n == 17:
		if c, ok := w.clients[pick()].(*modernClient); ok {
			c.topics, c.regex = topics.Draw(t, "topics"), rapid.SampledFrom([]string{"", "b.*"}).Draw(t, "regex")
		}
	case n == 18:
		w.txnCommit(rapid.Int64Range(1, 2).Draw(t, "producer"), "a", rapid.Int32Range(0, 1).Draw(t, "partition"), int64(w.serial))
	default:
		w.endTxn(rapid.Int64Range(1, 2).Draw(t, "producer"), rapid.Bool().Draw(t, "commit"))
	}
	synctest.Wait()
}

// settle lets sessions of departed members run out while the others keep going.
func (w *world) settle() {
	for range 12 {
		for range 4 {
			for _, c := range w.clients {
				c.step()
				w.owners()
			}
		}
		time.Sleep(10 * time.Second)
	}
}

func offsetValues(all offsets) map[string]offset {
	values := map[string]offset{}
	for tp, o := range all {
		values[fmt.Sprint(tp)] = *o
	}
	return values
}

// lasting renders the state that must survive a fail-over.
func lasting(s *shard) string {
	g := s.groups[testGroup]
	if g == nil {
		g = &group{}
	}
	text := fmt.Sprintln(offsetValues(g.offsets))
	for _, producerID := range slices.Sorted(maps.Keys(g.pending)) {
		text += fmt.Sprintln(producerID, offsetValues(g.pending[producerID]))
	}
	if c, ok := g.membership.(*consumerGroup); ok {
		text += fmt.Sprintln(c.groupEpoch, c.target, c.topics, c.assignorVotes, c.classicMembers, c.protocolCounts, len(c.owners))
		for _, id := range slices.Sorted(maps.Keys(c.members)) {
			m := c.members[id]
			text += fmt.Sprintln(id, hex.EncodeToString(m.subscription.AppendTo(nil)), m.currentAssignment, m.target)
		}
	}
	return text
}

// checkReplay loads the log into a spare shard, whole and as compaction would leave it.
func (w *world) checkReplay() {
	batches := w.log.Batches()
	newest := map[string]int64{}
	for _, b := range batches {
		if !b.Transactional() {
			w.equal(b.Each(func(r batch.Record) error { newest[string(r.Key)] = r.Offset; return nil }), nil)
		}
	}
	w.equal(w.do(w.ctx, testGroup, func(live *shard) error {
		for _, compacted := range []bool{false, true} {
			spare := &shard{Shard: live.Shard, opts: live.opts}
			for _, b := range batches {
				if commit, _, err := b.Marker(); b.Control() && err == nil {
					spare.ReplayMarker(b.ProducerID(), commit)
				} else if err := b.Each(func(r batch.Record) error {
					if compacted && r.Offset < newest[string(r.Key)] {
						return nil
					}
					return spare.Replay(b, r)
				}); err != nil {
					return err
				}
			}
			if g := spare.groups[testGroup]; g != nil && len(g.replayed) > 0 {
				g.membership = restoreConsumerGroup(g)
			}
			if got, want := lasting(spare), lasting(live); got != want {
				return fmt.Errorf("replayed (compacted: %v):\n%s\nlive:\n%s", compacted, got, want)
			}
		}
		return nil
	}), nil)
}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := &world{fixture: newFixture(t,
				"group.consumer.assignment.interval.ms", rapid.SampledFrom([]string{"0", "1000"}).Draw(t, "interval"),
				"group.consumer.migration.policy", rapid.SampledFrom([]string{"bidirectional", "upgrade"}).Draw(t, "policy"))}
			defer w.Close()
			for range 80 {
				w.act(t)
				w.owners()
			}
			w.checkReplay()
			w.settle()
			w.checkReplay()
			owners := w.owners()
			for _, c := range w.clients {
				for _, topic := range c.subscription() {
					for p := range w.image.Topic(topic).Partitions {
						owner, ok := owners[fmt.Sprint(topic, p)]
						if !ok || !slices.Contains(w.clients[owner].subscription(), topic) {
							t.Fatalf("no subscriber consumes %s%d; the group is %v", topic, p, w.groups())
						}
					}
				}
			}
		})
	})
}
