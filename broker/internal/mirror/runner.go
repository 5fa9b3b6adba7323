package mirror

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// runner is one broker's part of one mirror. It has three loops, so that a source which does not answer holds up no promotion, and
// a fetcher for each broker of the source that it copies from.
type runner struct {
	m      *Manager
	name   string
	log    zerolog.Logger
	source *source

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	routeNow, reportNow, syncNow chan struct{}
	// syncing has one slot, which is held while group offsets are copied. An earlier reading of the source must not be stored after a
	// later one.
	syncing chan struct{}

	copiedBytes atomic.Int64

	// mu guards the fields below, all partitions, and what each fetcher shares.
	mu         sync.Mutex
	partitions map[image.PartitionRef]*partition
	fetchers   map[int32]*fetcher // They are by the ID of the source's broker.
	// topicSync and groupSync are the outcomes of the last sync.
	topicSync, groupSync findings
}

// findings is what a sync could not copy. A problem is worth retrying, and a note is about something that is left out by rule.
type findings struct {
	problems, notes []string
	// since is when the run of syncs with problems began.
	since time.Time
}

func newRunner(m *Manager, name string) *runner {
	r := &runner{
		m: m, name: name, log: m.Log.With().Str("mirror", name).Logger(), source: newSource(m, name),
		routeNow: make(chan struct{}, 1), reportNow: make(chan struct{}, 1), syncNow: make(chan struct{}, 1),
		syncing:    make(chan struct{}, 1),
		partitions: map[image.PartitionRef]*partition{}, fetchers: map[int32]*fetcher{},
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *runner) run() {
	r.tasks.Go(r.runRoutes)
	r.tasks.Go(r.runReports)
	r.tasks.Go(r.runSyncs)
	r.tasks.Wait()
	r.source.close()
}

// reconcile brings the runner's partitions in line with those that this broker leads in img.
func (r *runner) reconcile(old, img *image.Image) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for before, after := range img.ChangedTopics(old) {
		if after == nil {
			for index := range before.Partitions {
				r.dropLocked(image.PartitionRef{TopicID: before.ID, Partition: int32(index)})
			}
		} else if after.Mirror != nil {
			for index := range after.Mirror.Partitions {
				r.reconcilePartitionLocked(after, int32(index))
			}
		}
	}

	if before := old.Mirror(r.name); before != nil && *before != *img.Mirror(r.name) {
		signal(r.syncNow)
	}
}

func (r *runner) reconcilePartitionLocked(t *image.Topic, index int32) {
	ref := image.PartitionRef{TopicID: t.ID, Partition: index}
	state, stored := t.MirrorOf(index)
	if t.Mirror.Mirror != r.name || !state.ReadOnly() || t.Partitions[index].Leader != r.m.NodeID {
		r.dropLocked(ref)
		return
	}
	leader, err := r.m.Replicas.Leader(t.Name, index, t.Partitions[index].LeaderEpoch)
	if err != nil {
		r.dropLocked(ref) // The broker is stopping.
		return
	}

	p := r.partitions[ref]
	if p == nil {
		p = newPartition(t, index)
		r.partitions[ref] = p
	}
	p.stored = stored
	if p.leader != nil && p.leader.Epoch() == leader.Epoch() && p.state == state {
		return
	}

	p.leaveSession()
	p.leader, p.state, p.writableFrom, p.unsaved = leader, state, 0, caughtUp{}
	if state != image.Mirroring {
		r.assignLocked(p, nil)
	}
	p.touch()
	if p.fetcher == nil && p.watchesSource() {
		signal(r.routeNow)
	}
	signal(r.reportNow)
}

func (r *runner) dropLocked(ref image.PartitionRef) {
	if p := r.partitions[ref]; p != nil {
		r.assignLocked(p, nil)
		delete(r.partitions, ref)
	}
}

// assignLocked moves a partition to a fetcher, or to none. A fetcher ends with the last of its partitions.
func (r *runner) assignLocked(p *partition, to *fetcher) {
	from := p.fetcher
	if from == to {
		return
	}
	if from != nil {
		p.leaveSession()
		p.touch()
		delete(from.assigned, p.key)
		if len(from.assigned) == 0 {
			from.cancel()
			delete(r.fetchers, from.broker)
		}
	}

	p.fetcher = to
	if to != nil {
		to.assigned[p.key] = p
		p.touch()
	}
}

// runSyncs copies everything but records, every mirror.sync.interval.ms. After a problem it tries again sooner.
func (r *runner) runSyncs() {
	var settings settingsWindow
	backoff := retry.Backoff{Min: time.Second, Max: time.Hour}
	for {
		var topics, groups findings
		if r.m.Controller.ControllerID() == r.m.NodeID {
			topics = r.m.followSource(r.ctx, r.source, &settings)
		}
		groups, _ = r.copyOffsets(r.ctx, nil)
		if r.ctx.Err() != nil {
			return
		}
		r.keep(&r.topicSync, topics)
		r.keep(&r.groupSync, groups)

		wait := r.m.Config().MirrorSyncInterval
		if len(topics.problems)+len(groups.problems) > 0 {
			wait = min(wait, backoff.Next())
		} else {
			backoff.Reset()
		}
		if !retry.Sleep(r.ctx, r.syncNow, wait) {
			return
		}
	}
}

// keep stores the outcome of a sync, and logs the first of a run of problems.
func (r *runner) keep(last *findings, next findings) {
	r.mu.Lock()
	began := len(next.problems) > 0 && len(last.problems) == 0
	next.since = last.since
	if began {
		next.since = time.Now()
	}
	*last = next
	r.mu.Unlock()

	if began {
		r.log.Warn().Strs("problems", next.problems).Msg("the mirror cannot copy everything from its source; it keeps trying")
	}
}

// maxFindings bounds each list of findings, since a source may have a problem with every topic.
const maxFindings = 100

func (f *findings) problem(text string) { f.problems = appendBounded(f.problems, text) }
func (f *findings) note(text string)    { f.notes = appendBounded(f.notes, text) }

func appendBounded(list []string, text string) []string {
	switch {
	case len(list) > maxFindings:
		return list
	case len(list) == maxFindings:
		return append(list, "and more")
	}
	return append(list, text)
}
