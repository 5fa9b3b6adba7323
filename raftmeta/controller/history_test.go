package controller

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// history runs one partition through random events, beside a model of how much of its log each broker holds.
type history struct {
	*cluster
	committed int
	holds     map[int32]int
	inFlight  []proposed // never removed: the network may deliver each at any time, and again
	last      *image.Partition
}

type proposed struct {
	from Member
	ISRChange
}

const historyBrokers = 4

func (h *history) anyBroker(t *rapid.T) int32 {
	return rapid.Int32Range(1, historyBrokers).Draw(t, "broker")
}

// write commits one more record if a leader could: it waits for the ISR and for all whom it has proposed.
func (h *history) write(*rapid.T) {
	p := h.p()
	if p.InSyncCount() < h.img.MinISR(h.img.Topic("t"), p) {
		return
	}
	waitsFor := p.ISR
	for _, change := range h.inFlight {
		for _, m := range change.ISR {
			// A member that has restarted since might get the record or not; assume the worse.
			if change.PartitionEpoch == p.PartitionEpoch && CheckMember(h.img, m) == nil {
				waitsFor = union(waitsFor, m.ID)
			}
		}
	}
	h.committed++
	for _, id := range waitsFor {
		h.holds[id] = h.committed
	}
}

func (h *history) propose(t *rapid.T) {
	p, id := h.p(), h.anyBroker(t)
	if p.Leader == image.NoLeader || p.Leader == id || !slices.Contains(p.Replicas, id) || h.img.Broker(id) == nil {
		return
	}
	isr := without(p.ISR, id)
	if len(isr) == len(p.ISR) {
		isr, h.holds[id] = union(isr, id), h.committed
	}
	h.inFlight = append(h.inFlight, proposed{h.member(p.Leader), h.proposal(isr...)})
	if rapid.Bool().Draw(t, "at once") {
		h.send(h.inFlight[len(h.inFlight)-1])
	}
}

func (h *history) send(change proposed) {
	if CheckMember(h.img, change.from) != nil {
		return
	}
	h.commit(AlterISR(h.img, change.from, []ISRChange{change.ISRChange}))
	if h.p().PartitionEpoch <= change.PartitionEpoch {
		h.t.Fatalf("a decided proposal left the partition epoch at %d", change.PartitionEpoch)
	}
}

func (h *history) restart(t *rapid.T) {
	id, how := h.anyBroker(t), stop(rapid.IntRange(0, 2).Draw(t, "stop"))
	if how == wiped && h.img.Broker(id) != nil {
		h.fence(id)
	}
	if how != clean {
		h.holds[id] = 0
	}
	h.start(id, how)
}

func (h *history) damage(id int32) {
	h.commit(ReportDamage(h.img, h.member(id), []PartitionRef{h.ref()}))
	if !slices.Contains(union(h.p().ISR, h.p().ELR...), id) {
		h.holds[id] = 0
	}
}

func (h *history) onBroker(do func(id int32)) func(*rapid.T) {
	return func(t *rapid.T) {
		if id := h.anyBroker(t); h.img.Broker(id) != nil {
			do(id)
		}
	}
}

func (h *history) check(t *rapid.T) {
	p, last := h.p(), h.last
	h.last = p
	require := func(ok bool, what string) {
		if !ok {
			t.Fatalf("%s: %+v after %+v; committed %d, held %v", what, p, last, h.committed, h.holds)
		}
	}
	if p.LossyEpoch != last.LossyEpoch {
		require(p.LossyEpoch > last.LeaderEpoch, "loss is recorded in the new epoch")
		h.committed = h.holds[p.Leader]
	}
	sets := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	require(len(slices.Compact(slices.Sorted(slices.Values(sets)))) == len(sets), "the sets are disjoint")
	require(len(without(slices.Concat(sets, p.Adding, p.Removing), p.Replicas...)) == 0, "the sets hold only replicas")
	for _, id := range slices.Concat(p.ISR, p.ELR) {
		require(h.holds[id] >= h.committed, "every electable replica is complete")
	}
	active := newDecision(h.img).active
	require(len(filter(p.ISR, active)) == len(p.ISR), "the ISR is active")
	require(slices.Contains(p.ISR, p.Leader) || p.Leader == image.NoLeader && len(p.ISR) == 0, "the leader is in the ISR")
	lessSick := func(id int32) bool { return newDecision(h.img).compareSickness(id, p.Leader) < 0 }
	require(!slices.ContainsFunc(p.ISR, lessSick), "the least sick member leads")
	require(p.Leader != image.NoLeader || !slices.ContainsFunc(p.ELR, active), "an eligible replica leads if it can")
	sameLeader := p.LeaderEpoch == last.LeaderEpoch && p.Leader == last.Leader
	require(p.LeaderEpoch > last.LeaderEpoch || sameLeader, "a new leader has a new epoch")
	require(p.PartitionEpoch > last.PartitionEpoch || reflect.DeepEqual(p, last), "a change raises the partition epoch")
}

func TestRandomHistories(t *testing.T) {
	base := newCluster(t, historyBrokers).withPartition(1, 2, 3)
	rapid.Check(t, func(t *rapid.T) {
		c := *base
		c.t = t
		h := &history{cluster: &c, holds: map[int32]int{}, last: c.p()}
		events := map[string]func(*rapid.T){
			"write": h.write, "propose": h.propose, "propose again": h.propose, "restart": h.restart,
			"deliver": func(t *rapid.T) {
				if n := len(h.inFlight); n > 0 {
					h.send(h.inFlight[n-1-rapid.IntRange(0, n-1).Draw(t, "age")])
				}
			},
			"fence":      h.onBroker(func(id int32) { h.fence(id) }),
			"unfence":    h.onBroker(func(id int32) { h.commit(Unfence(h.img, h.member(id))) }),
			"hand over":  h.onBroker(func(id int32) { h.commit(HandOver(h.img, h.member(id))) }),
			"damage":     h.onBroker(h.damage),
			"report":     h.onBroker(func(id int32) { h.report(id, 0, int64(h.holds[id])) }),
			"unregister": h.onBroker(func(id int32) { h.unregister(id) }),
			"sickness": func(t *rapid.T) {
				s := rapid.SampledFrom(append(image.Sicknesses(), image.Well, image.Well)).Draw(t, "sickness")
				h.onBroker(func(id int32) { h.sicken(s, id) })(t)
			},
			"reconcile": func(*rapid.T) { h.reconcile() },
			"elect":     func(t *rapid.T) { h.elect(rapid.Int8Range(0, 1).Draw(t, "type")) },
			"cancel":    func(*rapid.T) { h.reassign() },
			"reassign": func(t *rapid.T) {
				h.reassign(rapid.SliceOfNDistinct(rapid.Int32Range(1, historyBrokers), 1, 3, rapid.ID).Draw(t, "replicas")...)
			},
			"min ISR": func(t *rapid.T) {
				h.set(image.TopicConfig, "t", image.MinISRConfig, strconv.Itoa(rapid.IntRange(1, 3).Draw(t, "n")))
			},
		}
		for _, event := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(events))), 40, 120).Draw(t, "events") {
			events[event](t)
			h.check(t)
			if rapid.Bool().Draw(t, "write") {
				h.write(t)
			}
		}
		var snapshot bytes.Buffer
		h.is(h.img.WriteSnapshot(&snapshot), nil)
		restored, err := image.ReadSnapshot(&snapshot)
		h.is(err, nil)
		if !reflect.DeepEqual(restored.Topic("t"), h.img.Topic("t")) || !reflect.DeepEqual(restored.Brokers(), h.img.Brokers()) {
			t.Fatal("the snapshot differs")
		}
	})
}
