package schedule

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// queryTimeout bounds a tool's wait for a partition, which may be loading.
	queryTimeout = 10 * time.Second
	// maxPageBytes is the size of records at which a page takes no more.
	maxPageBytes = 4 << 20
)

// DescribeSchedules answers private.DescribeSchedules. It waits for no I/O.
func (m *Manager) DescribeSchedules(args private.DescribeSchedulesArgs) (list []private.SchedulePartition) {
	meta, now := m.metadata.Load(), m.opts.Clock.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, led := range m.led {
		schedule := meta.schedules[id.topic]
		if schedule == nil {
			continue
		}
		topic := meta.image.TopicByID(id.topic).Name
		if args.Topic != "" && topic != args.Topic {
			continue
		}

		p := led.describe(now)
		p.Topic, p.Target, p.Partition = topic, schedule.targetName, id.partition
		list = append(list, p)
	}

	slices.SortFunc(list, func(a, b private.SchedulePartition) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return list
}

// describe names the obstacle of a runner that cannot load its log too, since that one has no overdue records to show for it.
func (r *runner) describe(now time.Time) private.SchedulePartition {
	var counts stats
	r.addStats(&counts, now)
	p := private.SchedulePartition{
		Loading: counts.loading > 0, Pending: counts.pending, Overdue: counts.late, FirstDueMs: counts.firstDueMs,
	}
	if obstacle := r.obstacle.Load(); obstacle != nil && (p.Overdue > 0 || p.Loading) {
		p.Obstacle = (*obstacle).Error()
	}
	return p
}

// ledByName returns a partition that this broker runs, or the error for a client that asked about it.
func (m *Manager) ledByName(name string, partition int32) (*ledPartition, error) {
	meta := m.metadata.Load()
	topic := meta.image.Topic(name)
	switch {
	case topic.Partition(partition) == nil:
		return nil, kerr.UnknownTopicOrPartition
	case meta.schedules[topic.ID] == nil:
		return nil, protocol.Errorf(kerr.InvalidTopicException, "topic %s is not a schedule: it has no %s", name, config.ScheduleTarget)
	}
	led := m.ledPartition(partitionID{topic.ID, partition})
	if led == nil {
		return nil, kerr.NotLeaderForPartition
	}
	return led, nil
}

// query calls use with a state that has all that was acknowledged before the call. It holds both of the runner's locks meanwhile.
func (r *runner) query(ctx context.Context, use func(*state)) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	loaded := false
	err := r.withState(ctx, func(s *state) {
		r.mu.Lock()
		defer r.mu.Unlock()
		loaded = r.loaded
		if loaded {
			use(s)
		}
	})
	if err == nil && !loaded {
		return protocol.Errorf(kerr.OffsetNotAvailable, "the partition has a new leader, which does not know yet what is committed")
	}
	return err
}

// ListTimers answers private.ListTimers.
func (m *Manager) ListTimers(ctx context.Context, args private.ListTimersArgs) (private.TimerPage, error) {
	if args.Limit < 1 || args.Limit > private.MaxTimers {
		return private.TimerPage{}, protocol.Errorf(kerr.InvalidRequest, "the limit must be from 1 to %d", private.MaxTimers)
	}
	found := newTimerSearch(args)
	for _, partition := range slices.Compact(slices.Sorted(slices.Values(args.Partitions))) {
		led, err := m.ledByName(args.Topic, partition)
		if err == nil {
			err = found.search(ctx, led.runner, partition)
		}
		if err != nil {
			return private.TimerPage{}, err
		}
	}
	return found.readPage()
}

// timerSearch gathers the entries of one page from several partitions. It keeps one more than the limit, to know if there are more.
type timerSearch struct {
	id    idHash
	after *private.TimerPosition
	limit int

	found []foundTimer
	// last is a position that nothing on the page lies beyond. It is nil until enough has been found.
	last *private.TimerPosition
}

type foundTimer struct {
	private.TimerPosition
	entry      entry
	log        Log
	delivering bool
}

func newTimerSearch(args private.ListTimersArgs) *timerSearch {
	search := &timerSearch{after: args.After, limit: args.Limit}
	if args.ID != nil {
		search.id = hashID(append([]byte{}, bytes.TrimSpace(args.ID)...)) // An ID of only spaces matches nothing.
	}
	return search
}

// search takes time in proportion to the timers up to the page's end, and not to all that are pending.
func (t *timerSearch) search(ctx context.Context, r *runner, partition int32) error {
	offer := func(e *entry, delivering bool) (inReach bool) {
		position := private.TimerPosition{DueMs: e.dueMs(), Partition: partition, Offset: e.originalOffset()}
		if t.last != nil && position.Compare(*t.last) > 0 {
			return false
		}
		wanted := e.is(pending) && (!t.id.isSet() || e.id == t.id)
		if wanted && (t.after == nil || position.Compare(*t.after) > 0) {
			t.add(foundTimer{position, *e, r.log, delivering})
		}
		return true
	}

	return r.query(ctx, func(s *state) {
		if r.hasOpenDelivery() {
			for i := range s.delivery.entries {
				offer(&s.delivery.entries[i], true)
			}
		}
		if !t.id.isSet() {
			s.walkHeap(func(e *entry) bool { return offer(e, false) })
		} else if e := s.pendingWithID(t.id); e != nil {
			offer(e, false)
		}
	})
}

func (t *timerSearch) add(timer foundTimer) {
	t.found = append(t.found, timer)
	if len(t.found) > 2*t.limit {
		t.keepFirst()
	}
}

func (t *timerSearch) keepFirst() {
	slices.SortFunc(t.found, func(a, b foundTimer) int { return a.Compare(b.TimerPosition) })
	if len(t.found) > t.limit {
		t.found = t.found[:t.limit+1]
		t.last = new(t.found[t.limit].TimerPosition)
	}
}

// readPage reads the records, which needs no lock: stored bytes never change while a leader leads.
func (t *timerSearch) readPage() (page private.TimerPage, err error) {
	t.keepFirst()
	size := 0
	for _, found := range t.found {
		if len(page.Timers) == t.limit || size >= maxPageBytes {
			page.More = true
			break
		}
		records, err := readRecords(found.log, []entry{found.entry})
		if err != nil {
			return page, err
		}
		size += int(found.entry.size)

		record, headers := records[0], headersOf(records[0])
		timer := private.Timer{TimerPosition: found.TimerPosition, ID: headers.id.value, Key: record.Key, Delivering: found.delivering}
		if found.entry.is(repeats) {
			timer.Repeats = headers.describeRepeat()
		}
		if t.id.isSet() {
			timer.Value = record.Value
			for key, value := range record.EachHeader {
				timer.Headers = append(timer.Headers, private.TimerHeader{Key: key, Value: value})
			}
		}
		page.Timers = append(page.Timers, timer)
	}
	return page, nil
}
