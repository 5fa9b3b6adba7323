package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func quickGroups() []string {
	return []string{
		"group.min.session.timeout.ms=1", "group.consumer.min.session.timeout.ms=1", "group.consumer.assignment.interval.ms=0",
		"group.consumer.min.heartbeat.interval.ms=100", "group.consumer.heartbeat.interval.ms=100",
	}
}

// group watches what its members own of the topic of its own name, and fails the test if a partition gets two owners.
type group struct {
	*user
	name    string
	mu      sync.Mutex
	owners  map[int32]string
	revoked map[string]int
}

func (u *user) newGroup(name string, partitions int32) *group {
	u.create(name, partitions)
	return &group{user: u, name: name, owners: map[int32]string{}, revoked: map[string]int{}}
}

func (g *group) join(member string, opts ...kgo.Opt) *kgo.Client {
	assigned := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, p := range partitions[g.name] {
			if owner, taken := g.owners[p]; taken {
				g.Errorf("%s was given partition %d, which %s owns", member, p, owner)
			}
			g.owners[p] = member
		}
	}
	revoked := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.revoked[member] += len(partitions[g.name])
		maps.DeleteFunc(g.owners, func(p int32, owner string) bool { return owner == member && slices.Contains(partitions[g.name], p) })
	}
	return g.newClient(append([]kgo.Opt{
		kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.name),
		kgo.OnPartitionsAssigned(assigned), kgo.OnPartitionsRevoked(revoked), kgo.OnPartitionsLost(revoked),
	}, opts...)...)
}

// settle waits for the owners to hold these numbers of partitions, smallest first.
func (g *group) settle(want ...int) {
	g.Helper()
	g.await(fmt.Sprint("shares of ", want), func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		shares := map[string]int{}
		for _, owner := range g.owners {
			shares[owner]++
		}
		return holds(slices.Equal(slices.Sorted(maps.Values(shares)), want), g.owners)
	})
}

func (g *group) revocations(member string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.revoked[member]
}

func (g *group) protocol() string {
	g.Helper()
	listed, err := g.admin.ListGroupsByType(g.ctx, []string{"consumer"})
	g.must(err)
	if _, ok := listed[g.name]; ok {
		return "consumer"
	}
	return "classic"
}

func protocols() map[string][]kgo.Opt {
	return map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}}
}

func TestMembersShareAndTakeOver(t *testing.T) {
	c, _ := embed(t, 1, quickGroups()...)
	for name, opts := range map[string][]kgo.Opt{
		"range": {kgo.Balancers(kgo.RangeBalancer())}, "round-robin": {kgo.Balancers(kgo.RoundRobinBalancer())},
		"sticky": {kgo.Balancers(kgo.StickyBalancer())}, "cooperative": nil,
		"broker-uniform": {kgo.ServerSideBalancer()}, "broker-range": {kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer())},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := connect(t, c).newGroup(name, 2)
			g.produce(numbered(name, 0, 0), numbered(name, 1, 0))
			a := g.join("a", opts...)
			g.must(a.CommitRecords(g.ctx, g.read(a, 2)...))
			b := g.join("b", opts...)
			g.settle(1, 1)
			spare := g.join("spare", opts...)
			g.await("the spare member", func() error { id, _ := spare.GroupMetadata(); return holds(id != "") })
			g.settle(1, 1)
			a.Close()
			b.Close()
			g.settle(2)
			g.produce(numbered(name, 0, 1), numbered(name, 1, 1))
			g.equal("what follows the commit", values(g.read(spare, 2)), []string{"1", "1"})
			g.equal("another group", len(g.readTopic(name, 4, kgo.ConsumerGroup(name+"-other"))), 4)
		})
	}
}

func TestJoiningMemberTakesOnlyItsShare(t *testing.T) {
	_, u := embed(t, 1, quickGroups()...)
	g := u.newGroup("g", 6)
	g.join("a", kgo.ServerSideBalancer())
	g.settle(6)
	g.join("b", kgo.ServerSideBalancer())
	g.settle(3, 3)
	g.join("c", kgo.ServerSideBalancer())
	g.settle(2, 2, 2)
	u.equal("revoked", []any{g.revocations("a"), g.revocations("b"), g.protocol()}, []any{4, 1, "consumer"})
}

func TestLiveGroupChangesProtocolAndBack(t *testing.T) {
	_, u := embed(t, 1, quickGroups()...)
	g := u.newGroup("g", 4)
	old := g.join("old")
	g.settle(4)
	young := g.join("young", kgo.ServerSideBalancer())
	g.settle(2, 2)
	u.equal("mixed", g.protocol(), "consumer")
	old.Close()
	g.settle(4)
	g.join("old again")
	g.settle(2, 2)
	young.Close()
	g.settle(4)
	u.equal("at the end", g.protocol(), "classic")
}

func TestRegexSubscriptionFindsNewTopics(t *testing.T) {
	_, u := embed(t, 1, quickGroups()...)
	u.create("in-0", 1) // franz-go joins only once it has a match of its own
	member := u.newClient(kgo.ConsumerGroup("g"), kgo.ServerSideBalancer(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^in-.*"))
	for _, topic := range []string{"out", "in-1", "in-2"} {
		u.create(topic, 1)
		u.produce(numbered(topic, 0, 0))
		if topic != "out" {
			u.equal("topic", u.read(member, 1)[0].Topic, topic)
		}
	}
}

func TestStaticMemberReturnsUnnoticed(t *testing.T) {
	_, u := embed(t, 1, quickGroups()...)
	for name, opts := range protocols() {
		g := u.newGroup(name, 4)
		g.join("a", append(opts, kgo.InstanceID("a"))...)
		g.settle(4)
		b := g.join("b", append(opts, kgo.InstanceID("b"))...)
		g.settle(2, 2)
		b.Close()
		g.settle(2)
		g.join("b", append(opts, kgo.InstanceID("b"))...)
		g.settle(2, 2)
		u.equal("revoked from the other", g.revocations("a"), 2)
	}
}

// plug is a client's network, which can be pulled so that the client says no goodbye.
type plug struct{ pulled atomic.Bool }

type pluggedConn struct {
	net.Conn
	*plug
}

func (p *plug) option() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return pluggedConn{conn, p}, nil
	})
}

func (c pluggedConn) Write(b []byte) (int, error) {
	if c.pulled.Load() {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(b)
}

func TestSilentMemberIsRemoved(t *testing.T) {
	c, _ := embed(t, 1, append(quickGroups(), "group.consumer.session.timeout.ms=2000")...)
	for name, opts := range protocols() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, network := connect(t, c), new(plug)
			u.create(name, 1)
			u.produce(numbered(name, 0, 0))
			opts := append(opts, kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.DisableAutoCommit())
			u.read(u.newClient(append(opts, network.option(), kgo.SessionTimeout(2*time.Second), kgo.RebalanceTimeout(2*patience))...), 1)
			network.pulled.Store(true)
			u.equal("the successor's records", values(u.read(u.newClient(opts...), 1)), []string{"0"})
		})
	}
}

func TestGroupsOutliveTheirCoordinator(t *testing.T) {
	t.Parallel()
	for name, opts := range protocols() {
		t.Run(name, func(t *testing.T) {
			c, u := embed(t, 3, quickGroups()...)
			g := u.newGroup(name, 1)
			member := g.join("a", append(opts, kgo.DisableAutoCommit())...)
			g.produce(numbered(name, 0, 0))
			g.must(member.CommitRecords(g.ctx, g.read(member, 1)...))
			before := fmt.Sprint(member.GroupMetadata())

			coordinator := u.admin.FindGroupCoordinators(u.ctx, name)[name]
			u.must(coordinator.Err)
			c.Node(coordinator.NodeID).Kill()
			u.equal("the first commit", u.committed(name, name), int64(1))
			g.produce(numbered(name, 0, 1))
			g.must(member.CommitRecords(g.ctx, g.read(member, 1)...))
			u.equal("member and generation", fmt.Sprint(member.GroupMetadata()), before)
		})
	}
}

func TestOffsetsAreKeptListedAndDeleted(t *testing.T) {
	const name, home = "订单组", 31 // abs(Java's hashCode) % 50
	c, u := embed(t, 1, "offsets.topic.num.partitions=50")
	u.create("t", 1)
	u.produce(numbered("t", 0, 0))
	member := u.newClient(kgo.ConsumerGroup(name), kgo.ConsumeTopics("t"),
		kgo.GreedyAutoCommit(), kgo.AutoCommitInterval(100*time.Millisecond))
	u.read(member, 1)
	u.await("an automatic commit", func() error { return holds(u.committed(name, "t") == 1) })
	u.equal("the group's partition", u.readTopic("__consumer_offsets", 1)[0].Partition, int32(home))
	_, err := u.admin.DeleteGroup(u.ctx, name)
	u.fails("deleting a live group", err, kerr.NonEmptyGroup)
	member.Close()
	u.must(commitOffset(u.ctx, u.client, "by-hand", "t", 5))

	c.Node(1).Kill()
	c.Start()
	u = connect(t, c)
	u.equal("after a crash", []int64{u.committed(name, "t"), u.committed("by-hand", "t")}, []int64{1, 5})
	deleted, err := u.admin.DeleteOffsets(u.ctx, "by-hand", kadm.TopicsSet{"t": {0: {}}})
	u.must(errors.Join(err, deleted.Error()))
	_, err = u.admin.DeleteGroup(u.ctx, name)
	u.must(err)
	c.Node(1).Restart()
	u.equal("after deletion", []int64{u.committed(name, "t"), u.committed("by-hand", "t")}, []int64{-1, -1})
}
