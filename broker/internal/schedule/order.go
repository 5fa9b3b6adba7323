package schedule

import (
	"cmp"
	"sort"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// order ranks the batches of all a schedule's partitions, by generation, then tick, then partition. A batch that is sent after
// another was acknowledged has the higher order, for one of two reasons:
//
//   - Its partition's leader was told of the first batch, and has observed a tick at least as high.
//   - It was not told, because it did not lead yet. Then there has been an election since, and the generation is higher.
//
// Within a partition the order of clients' batches rises with the offset. The zero order is the lowest. It is that of batches
// without IDs, and of those from before the partitions exchanged notices.
type order struct {
	tick       int64
	generation uint32
	partition  int32 // It breaks ties between brokers.
}

func (o order) isSet() bool { return o != order{} }

func (o order) before(other order) bool {
	return cmp.Or(
		cmp.Compare(o.generation, other.generation),
		cmp.Compare(o.tick, other.tick),
		cmp.Compare(o.partition, other.partition),
	) < 0
}

func (o order) appendTo(b []byte) []byte {
	b = kbin.AppendUint32(b, o.generation)
	b = kbin.AppendInt64(b, o.tick)
	return kbin.AppendInt32(b, o.partition)
}

func readOrder(r *kbin.Reader) order {
	return order{generation: r.Uint32(), tick: r.Int64(), partition: r.Int32()}
}

// generationOf returns a number that rises with each election in the topic and each partition that is added. So a new leader
// outranks all that was acknowledged before its time, and needs to ask nobody before it takes writes.
func generationOf(topic *image.Topic) (generation uint32) {
	for _, p := range topic.Partitions {
		generation += uint32(p.LeaderEpoch) + 1
	}
	return generation
}

// lamportClock gives out the ticks of one broker. It need not survive a restart, which brings new leader epochs and so a higher
// generation.
type lamportClock struct {
	mu   sync.Mutex
	last int64 // It is guarded by mu.
}

// next returns a tick above all that were given out or observed. Safety does not rest on the wall time. It only gives writes that
// overlap, or that nobody waits for, the order that people expect.
func (c *lamportClock) next(nowMicros int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = max(c.last+1, nowMicros)
	return c.last
}

// observe takes in another broker's tick.
func (c *lamportClock) observe(tick int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = max(c.last, tick)
}

// orderRun gives one order to the entries from its offset up to the next run's. Runs keep the order out of each entry, which it
// would make 16 bytes larger. If the order is set, offset is that of the control record that holds it.
type orderRun struct {
	offset int64
	order  order
}

// orderRuns is sorted by offset. It is empty in a schedule that never had a second partition.
type orderRuns []orderRun

// at returns the run of the entry at offset. Entries before the first run have the zero order.
func (runs orderRuns) at(offset int64) orderRun {
	after := sort.Search(len(runs), func(i int) bool { return runs[i].offset > offset })
	if after == 0 {
		return orderRun{}
	}
	return runs[after-1]
}

// extend must be called before an entry of run is added. Neighbouring runs with the zero order are kept as one.
func (runs *orderRuns) extend(run orderRun) {
	var last orderRun
	if len(*runs) > 0 {
		last = (*runs)[len(*runs)-1]
	}

	bothZero := !run.order.isSet() && !last.order.isSet()
	if run != last && !bothZero {
		*runs = append(*runs, run)
	}
}

// replayFrom returns where a replay must start to find both the record at offset and its order.
func (runs orderRuns) replayFrom(offset int64) int64 {
	if run := runs.at(offset); run.order.isSet() {
		return run.offset
	}
	return offset
}

// stillUsedBy returns the runs that the index has entries in.
func (runs orderRuns) stillUsedBy(x *index) (kept orderRuns) {
	var first int32 // It is the first entry that is not before the run.
	for i, run := range runs {
		for first < x.count && x.at(first).offset < run.offset {
			first++
		}
		if first == x.count {
			break
		}

		isLast := i+1 == len(runs)
		if isLast || x.at(first).offset < runs[i+1].offset {
			kept.extend(run)
		}
	}
	return kept
}
