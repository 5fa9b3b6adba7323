//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const (
	changesPerSchedule = 3 // after the growth to five voters
	// electionLimit allows for connections that a power cut left open, and for several split votes.
	electionLimit = 15 * time.Second

	noElection history.Kind = "no election"
)

// Each schedule grows three voters to five, and then replaces, wipes, removes and adds some. One voter misses each change,
// which may be cut off at any point. Then only a bare majority runs, that voter among it, and must elect a controller.
func TestRandomMembershipChangesLeaveAQuorum(t *testing.T) {
	for i := range uint64(*schedules) {
		seed := *firstSeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("repeat with -run RandomMembership -schedules 1 -first-seed %d -count 20", seed)
				}
			})
			simulateNodes(t, 3, nil, func(c *cluster) {
				(&quorumSchedule{cluster: c, Rand: rand.New(rand.NewPCG(seed, 5)), lastID: 3}).run()
			})
		})
	}
}

// quorumSchedule has no load in the background, because it changes the list of nodes. Every node in that is a voter.
type quorumSchedule struct {
	*cluster
	*rand.Rand
	lastID    int32
	snapshots bool
	topics    []string // whose creation was acknowledged
}

// votingStage is a configuration that the quorum may be in while it changes.
type votingStage struct {
	size int
	able []*node // its voters, without one that is gone for good
}

func stageOf(voters ...*node) votingStage { return votingStage{len(voters), voters} }

// membershipChange has been prepared while the cluster was whole.
type membershipChange struct {
	name   string
	stay   []*node // voters before and after
	stages []votingStage
	begin  func()
	finish func() // repeats the operator's part, which a fault may have cut off
}

func (s *quorumSchedule) run() {
	s.snapshots = s.IntN(3) == 0
	if s.snapshots {
		s.snapshotOften(s.nodes...)
	}
	p := s.createPartition("records", nil, s.nodes...)
	s.round(s.growth())
	for range changesPerSchedule {
		s.newProducer().write(p, "key")
		switch kind := s.IntN(3); {
		case len(s.nodes) < 5:
			s.round(s.addition())
		case kind == 0:
			s.round(s.newDisk())
		default:
			s.round(s.removal(kind == 1))
		}
	}
	for _, topic := range s.topics {
		for _, n := range s.nodes {
			n.mustState(partition{Topic: topic})
		}
	}
}

func (s *quorumSchedule) pick(nodes []*node) *node { return nodes[s.IntN(len(nodes))] }

// newNode returns a machine that has not been started. Half of them are named in --peers from now on.
func (s *quorumSchedule) newNode() *node {
	s.lastID++
	n := &node{c: s.cluster, id: s.lastID, name: fmt.Sprint("n", s.lastID), disk: vfs.NewMem(), stores: raftstore.NewMemStores()}
	if s.snapshots {
		n.stores.SetCompaction(s.nodes[0].stores.Compaction())
	}
	s.nodes = append(slices.Clone(s.nodes), n)
	if s.IntN(2) == 0 {
		s.peers = peerList(s.nodes...)
	}
	return n
}

func (s *quorumSchedule) growth() membershipChange {
	old := s.nodes
	four, five := s.newNode(), s.newNode()
	s.peers = peerList(s.nodes...)
	for _, n := range old {
		n.stop()
		n.start()
		n.awaitReady()
	}
	return membershipChange{
		name: "growth to five voters", stay: old, begin: func() { four.start(); five.start() },
		stages: []votingStage{
			stageOf(old...), stageOf(old[0], old[1], old[2], four), stageOf(old[0], old[1], old[2], five), stageOf(s.nodes...),
		},
	}
}

func (s *quorumSchedule) addition() membershipChange {
	old := s.nodes
	n := s.newNode()
	return membershipChange{
		name: fmt.Sprint("addition of ", n), stay: old, begin: n.start, stages: []votingStage{stageOf(old...), stageOf(s.nodes...)},
	}
}

func (s *quorumSchedule) newDisk() membershipChange {
	n := s.pick(s.nodes)
	rest := s.others(n)
	return membershipChange{
		name: fmt.Sprint("new disk for ", n), stay: rest, begin: func() { n.wipe(); n.start() },
		stages: []votingStage{{len(s.nodes), rest}, stageOf(rest...), stageOf(s.nodes...)},
	}
}

func (s *quorumSchedule) removal(replaced bool) membershipChange {
	n := s.pick(s.nodes)
	rest := s.others(n)
	s.drain(n)
	n.stop()
	s.nodes = rest
	req := &kmsg.UnregisterBrokerRequest{BrokerID: n.id}
	change := membershipChange{
		name: fmt.Sprint("removal of ", n), stay: rest, stages: []votingStage{{len(rest) + 1, rest}, stageOf(rest...)},
		finish: func() {
			administer(s.cluster, 0, req, func(resp *kmsg.UnregisterBrokerResponse) error {
				return unless(resp.ErrorCode == 0 || resp.ErrorCode == kerr.BrokerIDNotRegistered.Code, "%v",
					kerr.ErrorForCode(resp.ErrorCode))
			})
		},
	}
	var heir *node
	if replaced {
		heir = s.newNode()
		change.name += fmt.Sprint(", with ", heir, " to take its seat")
		// An heir that the controller's --peers names need not wait for the seat.
		withBoth := votingStage{len(s.nodes) + 1, s.nodes}
		change.stages = append(change.stages, withBoth, stageOf(s.nodes...))
	}
	change.begin = func() {
		if heir != nil {
			heir.start()
		}
		for _, through := range rest {
			own := *req // Sending a request sets its version.
			s.background(func() error {
				_, err := ask[kmsg.Response](through, 0, &own)
				return err
			})
		}
	}
	return change
}

func (s *quorumSchedule) drain(n *node) {
	states, err := n.states()
	s.must("describe the partitions", err)
	for p, before := range states {
		if slices.Contains(before.Replicas, n.id) {
			target := s.others(n)[:3]
			s.reassign(p, target...)
			s.awaitState(p, "moved", func(now state) bool { return sameNodes(now.Replicas, target...) })
		}
	}
}

func (s *quorumSchedule) round(change membershipChange) {
	absent := s.pick(change.stay)
	s.logf("%s, which %v misses", change.name, absent)
	[]func(){absent.kill, absent.stop, absent.pause, absent.isolate}[s.IntN(4)]()
	from, to := s.pick(s.nodes), s.pick(s.nodes)
	s.net.SetLatency(from.name, to.name, time.Duration(s.IntN(100))*time.Millisecond)
	change.begin()
	running := s.bareMajority(change.stages, absent)
	if cutOff := s.IntN(3) == 0; cutOff {
		time.Sleep(time.Millisecond << s.IntN(12))
	} else {
		s.disturb(change.stay, absent)
		s.complete(change, s.others(absent))
		running = s.bareMajority(change.stages[len(change.stages)-1:], absent)
	}

	s.logf("only %v run", running)
	coldStart := s.IntN(3) == 0
	for _, n := range s.nodes {
		if coldStart || !slices.Contains(running, n) {
			n.kill()
		}
	}
	s.net.HealAll()
	for _, n := range running {
		n.repair()
		n.start()
	}
	s.demandElection(absent, change.stay)
	s.heal()
	s.complete(change, s.nodes)
}

// disturb restarts a voter, or cuts one of its links, for a while in the middle of a change.
func (s *quorumSchedule) disturb(among []*node, absent *node) {
	n, other := s.pick(among), s.pick(s.nodes)
	restart, before, during := s.IntN(2) == 0, time.Millisecond<<s.IntN(10), time.Millisecond<<s.IntN(12)
	if n == absent || other == absent || n == other {
		return
	}
	time.Sleep(before)
	if restart {
		n.kill()
	} else {
		s.net.Cut(n.name, other.name)
	}
	time.Sleep(during)
	n.start()
	s.net.Heal(n.name, other.name)
}

// complete waits until each of the nodes is ready, and the voters are the nodes that there now are.
func (s *quorumSchedule) complete(change membershipChange, present []*node) {
	if change.finish != nil {
		change.finish()
	}
	s.eventually("the "+change.name+" is complete", func() error {
		for _, n := range present {
			if !n.answers() {
				return fmt.Errorf("%v does not serve clients", n)
			}
		}
		voters, err := s.voters()
		listed := slices.Sorted(maps.Keys(voters))
		return errors.Join(err, unless(sameNodes(listed, s.nodes...), "the voters are %v", listed))
	})
	// The controller lists a voter before that is committed, and decides nothing else until it is.
	s.createOn(present[0], change.stay)
}

// bareMajority draws nodes, beginning with first, until they are a majority in every stage.
func (s *quorumSchedule) bareMajority(stages []votingStage, first *node) []*node {
	rest := s.others(first)
	s.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
	running := []*node{first}
	lacksMajority := func(stage votingStage) bool {
		votes := 0
		for _, n := range stage.able {
			if slices.Contains(running, n) {
				votes++
			}
		}
		return votes <= stage.size/2
	}
	for slices.ContainsFunc(stages, lacksMajority) {
		running, rest = append(running, rest[0]), rest[1:]
	}
	return running
}

func (s *quorumSchedule) demandElection(through *node, stay []*node) {
	s.within(electionLimit, "a majority of the voters has elected a controller", func() error {
		_, err := through.quorum()
		return unless(err == nil, "finding: %s: %v", noElection, err)
	})
	s.createOn(through, stay)
}

// createOn commits a change of the metadata that must never be lost.
func (s *quorumSchedule) createOn(through *node, stay []*node) {
	name := fmt.Sprint("t", len(s.topics))
	replicas := slices.DeleteFunc(slices.Clone(stay), func(n *node) bool { return n == through })[:2]
	s.eventually("a topic is created through "+through.name, func() error {
		resp, err := ask[*kmsg.CreateTopicsResponse](through, 7, createRequest(name, nil, append([]*node{through}, replicas...)))
		if err != nil || resp.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	})
	s.topics = append(s.topics, name)
}
