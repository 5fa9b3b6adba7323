package schedule

import (
	"cmp"
	"sort"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// order ranks the batches of all a schedule's partitions. It is a Lamport timestamp: a batch that is sent after
// another was acknowledged has the higher one, whatever any clock says. Within a partition it rises with the offset.
//
// The zero order is the lowest. It is that of batches without IDs, and of those from before the schedule had a
// second partition.
type order struct {
	tick       int64
	generation uint32
	partition  int32 // breaks ties between brokers
}

func (o order) before(other order) bool {
	return cmp.Or(cmp.Compare(o.generation, other.generation), cmp.Compare(o.tick, other.tick), cmp.Compare(o.partition, other.partition)) < 0
}

func (o order) appendTo(b []byte) []byte {
	return kbin.AppendInt32(kbin.AppendInt64(kbin.AppendUint32(b, o.generation), o.tick), o.partition)
}

func readOrder(r *kbin.Reader) order {
	return order{generation: r.Uint32(), tick: r.Int64(), partition: r.Int32()}
}

// generationOf rises with each election in t and each partition that is added. So a new leader outranks all that was
// acknowledged without its being told, and needs to ask nobody before it takes writes.
func generationOf(t *image.Topic) (generation uint32) {
	for _, p := range t.Partitions {
		generation += uint32(p.LeaderEpoch) + 1
	}
	return generation
}

// ticker gives out the ticks of one broker.
type ticker struct {
	mu   sync.Mutex
	last int64
}

// next returns a tick above all that were given out or witnessed. The wall time only makes the order of writes that
// overlap, or that nobody waits for, the one that people expect.
func (t *ticker) next(nowMicros int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = max(t.last+1, nowMicros)
	return t.last
}

// witness takes in another broker's tick.
func (t *ticker) witness(tick int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = max(t.last, tick)
}

// run gives an order to the entries from its offset up to the next run's. Unless the order is zero, offset is that of
// the control record that holds it.
type run struct {
	offset int64
	order  order
}

// runs is empty in a schedule that never had a second partition.
type runs []run

func (rs runs) at(offset int64) run {
	if i := sort.Search(len(rs), func(i int) bool { return rs[i].offset > offset }); i > 0 {
		return rs[i-1]
	}
	return run{}
}

// extend comes before an entry of r is added.
func (rs *runs) extend(r run) {
	var last run
	if len(*rs) > 0 {
		last = (*rs)[len(*rs)-1]
	}
	if r != last && (r.order != order{} || last.order != order{}) {
		*rs = append(*rs, r)
	}
}

// replayFrom returns where a replay must start to find both the record at offset and its order.
func (rs runs) replayFrom(offset int64) int64 {
	if r := rs.at(offset); r.order != (order{}) {
		return r.offset
	}
	return offset
}

// of returns the runs that x still has entries in.
func (rs runs) of(x *index) (kept runs) {
	var i int32
	for n, r := range rs {
		for i < x.n && x.at(i).offset < r.offset {
			i++
		}
		if i < x.n && (n+1 == len(rs) || x.at(i).offset < rs[n+1].offset) {
			kept.extend(r)
		}
	}
	return kept
}
