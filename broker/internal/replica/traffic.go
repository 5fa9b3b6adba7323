package replica

import (
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The counters in this file take no lock. They only ever rise, from the broker's start or the topic's creation.

// flowCounters counts one partition's records. Its topic keeps it when the replica moves away, so that the topic's sum never falls.
type flowCounters struct {
	recordsIn, bytesIn, recordsOut, bytesOut atomic.Int64
}

func (c *flowCounters) load() private.Flow {
	return private.Flow{
		RecordsIn: c.recordsIn.Load(), BytesIn: c.bytesIn.Load(), RecordsOut: c.recordsOut.Load(), BytesOut: c.bytesOut.Load(),
	}
}

// Traffic returns what this replica has appended as the leader, and what it has sent to consumers. Replication counts in neither.
func (p *Partition) Traffic() private.Flow { return p.flow.load() }

// CountSent counts records that go out to a consumer.
func (p *Partition) CountSent(flow private.Flow) {
	p.flow.recordsOut.Add(flow.RecordsOut)
	p.flow.bytesOut.Add(flow.BytesOut)
}

// Partition returns the partition that the cursor is attached to, or nil.
func (c *Cursor) Partition() *Partition { return c.partition }

// RefusalCount is how often one API has answered with one error code.
type RefusalCount struct {
	API   kmsg.Key
	Code  int16
	Count int64
}

// refusalCounters is a list that grows at its head. Its length is bounded by the error codes that this broker has.
type refusalCounters struct {
	head atomic.Pointer[refusalCounter]
}

type refusalCounter struct {
	api   kmsg.Key
	code  int16
	count atomic.Int64
	next  *refusalCounter
}

func (r *refusalCounters) add(api kmsg.Key, code int16) {
	for {
		head := r.head.Load()
		for counter := head; counter != nil; counter = counter.next {
			if counter.api == api && counter.code == code {
				counter.count.Add(1)
				return
			}
		}
		r.head.CompareAndSwap(head, &refusalCounter{api: api, code: code, next: head})
	}
}

func (r *refusalCounters) load() (counts []RefusalCount) {
	for counter := r.head.Load(); counter != nil; counter = counter.next {
		counts = append(counts, RefusalCount{counter.api, counter.code, counter.count.Load()})
	}
	return counts
}

// CountRefusal counts an error that a client gets for a partition, and returns the topic's name. All topics that do not exist share
// their counters and the name "", since a client can make up any number of them.
func (m *Manager) CountRefusal(ref Ref, api kmsg.Key, code int16) (topic string) {
	hosted := m.hostedTopic(ref)
	if hosted == nil {
		m.unknownTopicRefusals.add(api, code)
		return ""
	}
	hosted.refusals.add(api, code)
	return hosted.name
}

// UnknownTopicRefusals returns the refusals for topics that did not exist.
func (m *Manager) UnknownTopicRefusals() []RefusalCount { return m.unknownTopicRefusals.load() }

// TopicTraffic is one topic's traffic on this broker.
type TopicTraffic struct {
	ID   [16]byte
	Name string
	private.Flow
	ByError []RefusalCount
	// Partitions has the replicas by index, with nil for those that are not hosted here. It must not be changed.
	Partitions []*Partition
}

// EachTopicTraffic visits every topic that has had a replica or a refusal on this broker, in no particular order.
func (m *Manager) EachTopicTraffic(visit func(TopicTraffic)) {
	for id, value := range m.byID.Range {
		hosted := value.(*topic)
		sum := TopicTraffic{ID: id.([16]byte), Name: hosted.name, ByError: hosted.refusals.load(), Partitions: hosted.partitions}
		for _, refusal := range sum.ByError {
			sum.Refusals += refusal.Count
		}
		for _, flow := range hosted.flows {
			if flow != nil {
				sum.Add(flow.load())
			}
		}
		if len(hosted.flows) > 0 || len(sum.ByError) > 0 {
			visit(sum)
		}
	}
}

// flowOf returns the counters of a partition. t must not have been published yet, and must own its flows.
func (t *topic) flowOf(index int) *flowCounters {
	if index >= len(t.flows) {
		t.flows = append(t.flows, make([]*flowCounters, len(t.partitions)-len(t.flows))...)
	}
	if t.flows[index] == nil {
		t.flows[index] = new(flowCounters)
	}
	return t.flows[index]
}

// Changes counts what has happened to the partitions that this broker leads, so that a sum over the brokers counts each event once.
type Changes struct {
	// ISRShrinks and ISRExpands count the replicas that have left and joined an ISR.
	ISRShrinks, ISRExpands atomic.Int64
	// Elections counts the partitions that it has taken over, and UncleanElections those of them that may have lost records.
	Elections, UncleanElections atomic.Int64
}

// Changes returns the counters, which the caller only reads.
func (m *Manager) Changes() *Changes { return &m.changes }

// count compares two states of a partition, of which this broker leads the second. A replica's first state is no change.
func (c *Changes) count(before, after *image.Partition) {
	if before.LeaderEpoch < 0 {
		return
	}
	c.ISRShrinks.Add(countMissing(before.ISR, after.ISR))
	c.ISRExpands.Add(countMissing(after.ISR, before.ISR))
	if before.Leader != after.Leader {
		c.Elections.Add(1)
	}
	if before.LossyEpoch != after.LossyEpoch {
		c.UncleanElections.Add(1)
	}
}

// countMissing counts the brokers of one list that the other lacks.
func countMissing(brokers, other []int32) (count int64) {
	for _, id := range brokers {
		if !slices.Contains(other, id) {
			count++
		}
	}
	return count
}
