package fetcher

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/storage"
)

const (
	// minBackoff is short because a leader usually refuses only while its metadata is a few milliseconds behind.
	minBackoff = 5 * time.Millisecond
	// reassignmentWait lets the other partitions of one change of metadata arrive, so that they share the next request.
	reassignmentWait = time.Millisecond
	// failureLogInterval is how often fetches that keep failing are logged.
	failureLogInterval = time.Minute
)

// Source is the leader that a fetcher reads from. A *protocol.Client is one.
type Source interface {
	Do(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	Close()
}

// Sink is a replica that a fetcher writes to. A *replica.Partition is one, and describes the methods.
type Sink interface {
	ID() storage.ID
	Annotate(*zerolog.Event) *zerolog.Event
	Follows(leader int32) (epoch int32, ok bool)
	SyncDue() bool
	Sync() error
	FetchPosition(epoch int32) (at replica.Position, startUnsaved, ok bool)
	ApplyFetch(asked replica.Position, reply *kmsg.FetchResponseTopicPartition) (throttleWait time.Duration, err error)
}

// fetcher copies some of the partitions that this broker follows from one leader.
type fetcher struct {
	pool *Pool
	team *team
	// number tells it from the other running fetchers of its team.
	number int
	// isolated is set if it was started for one slow replica.
	isolated bool
	// wake has one slot, and is signalled when changed grows.
	wake chan struct{}
	stop context.CancelFunc // It ends run.

	// Pool.mu guards these two.
	owned int  // It counts this fetcher's entries in team.owners.
	stuck bool // It was retired because a replica kept it waiting.

	// mu guards these three, which other goroutines use.
	mu          sync.Mutex
	changed     map[Sink]struct{}  // The replicas whose role or position may have changed.
	cancelFetch context.CancelFunc // It ends the fetch in flight.
	activity    activity

	// Only run uses the fields below.
	source     Source
	fetchCtx   context.Context // It serves one fetch after another, until cancelFetch ends it.
	partitions map[replica.Ref]*partition
	paused     map[*partition]struct{}
	session    session
}

// partition is one replica in one leader epoch.
type partition struct {
	sink  Sink
	epoch int32

	// inSession is set while the leader's session holds the partition, at the position sent.
	inSession bool
	sent      replica.Position
	// needsCheck is set if the last records were suspect, so that the leader has to check the next.
	needsCheck bool

	backoff  retry.Backoff
	resumeAt time.Time // It counts only while the partition is paused.
}

func (p *partition) ref() replica.Ref { return replica.RefOf(p.sink.ID()) }

func newFetcher(team *team, number int, isolated bool, stop context.CancelFunc) *fetcher {
	return &fetcher{
		pool:       team.pool,
		team:       team,
		number:     number,
		isolated:   isolated,
		stop:       stop,
		activity:   activity{slowAt: time.Now()},
		wake:       make(chan struct{}, 1),
		partitions: make(map[replica.Ref]*partition),
		paused:     make(map[*partition]struct{}),
		session:    session{toUpdate: make(map[*partition]struct{})},
	}
}

// noteChanged has the fetcher look at a replica before its next request.
func (f *fetcher) noteChanged(sink Sink) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.noteChangedLocked(sink)
}

func (f *fetcher) noteChangedLocked(sink Sink) {
	if f.changed == nil {
		f.changed = make(map[Sink]struct{})
	}
	f.changed[sink] = struct{}{}

	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *fetcher) hasChange(sink Sink) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, changed := f.changed[sink]
	return changed
}

// noteReassigned is noteChanged for a change that cannot wait. It ends the fetch in flight, if there is one. Both happen
// under one hold of the lock, or else it could end a fetch that has already taken the change in.
func (f *fetcher) noteReassigned(sink Sink) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.noteChangedLocked(sink)
	if f.cancelFetch != nil {
		f.cancelFetch()
	}
}

// run fetches until the fetcher is retired or ctx ends.
func (f *fetcher) run(ctx context.Context) {
	f.source = f.pool.connect(f.team.leader)
	defer f.source.Close()
	defer f.retire()

	backoff := retry.Backoff{Min: minBackoff}
	var loggedAt time.Time
	for ctx.Err() == nil {
		if f.isolated && f.isolationIsOver() {
			return
		}
		err := f.fetchOnce(ctx)
		if err == nil {
			backoff.Reset()
			continue
		}

		// Nobody knows what the leader has made of the request, so the session starts again.
		f.session.epoch = newSessionEpoch
		if errors.Is(err, context.Canceled) {
			retry.Sleep(ctx, nil, reassignmentWait)
			continue
		}

		switch {
		case backoff.Last() == 0:
			loggedAt = time.Now()
			f.pool.opts.Log.Info().Err(err).Int32("leader", f.team.leader).Msg("replica fetch failed; retrying")
		case time.Since(loggedAt) >= failureLogInterval:
			loggedAt = time.Now()
			f.pool.opts.Log.Warn().Err(err).Int32("leader", f.team.leader).Msg("replica fetches keep failing; retrying")
		}
		backoff.Max = f.pool.opts.Config().ReplicaFetchBackoff
		backoff.Wait(ctx, f.wake)
	}
}

// fetchOnce sends one request and applies its reply, or sleeps if there is nothing to fetch. It returns context.Canceled if it was
// interrupted, which is no failure.
func (f *fetcher) fetchOnce(runCtx context.Context) error {
	// The fetch can be interrupted before it takes in the changes, so that a change is either taken in or interrupts it.
	f.mu.Lock()
	if f.fetchCtx == nil || f.fetchCtx.Err() != nil {
		f.fetchCtx, f.cancelFetch = context.WithCancel(runCtx)
	}
	ctx, changed := f.fetchCtx, f.changed
	f.changed = nil
	f.mu.Unlock()

	for sink := range changed {
		f.applyChange(sink)
	}
	if f.isolated && len(changed) > 0 && len(f.partitions) == 0 {
		f.retire() // Its one replica has left.
	}
	maxWait := f.resumePaused(time.Now(), f.pool.opts.Config().ReplicaFetchWaitMax)
	if len(f.partitions) == len(f.paused) {
		f.sleep(runCtx, maxWait)
		return nil
	}

	reply, err := f.source.Do(ctx, f.buildRequest(maxWait))
	if ctx.Err() != nil {
		return context.Canceled
	}
	if err != nil {
		return err
	}
	resp := reply.(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return err
	}

	f.session.advance(resp.SessionID)
	f.applyResponse(resp)
	return nil
}

// sleep waits while there is nothing to fetch. With no paused partition either, it sets no timer.
func (f *fetcher) sleep(ctx context.Context, untilResume time.Duration) {
	if len(f.paused) > 0 {
		retry.Sleep(ctx, f.wake, untilResume)
		return
	}
	select {
	case <-f.wake:
	case <-ctx.Done():
	}
}

// applyChange starts, restarts or stops fetching for a replica, as its role now demands.
func (f *fetcher) applyChange(sink Sink) {
	epoch, follows := sink.Follows(f.team.leader)
	ref := replica.RefOf(sink.ID())
	current := f.partitions[ref]

	// A partition that was taken from this broker and assigned again has two sinks, whose changes may come in either order.
	stopped := current != nil && !follows && current.sink == sink
	replaced := current != nil && follows && (current.sink != sink || current.epoch != epoch)
	if stopped || replaced {
		f.session.remove(current)
		delete(f.paused, current)
		delete(f.partitions, ref)
		current = nil
	}
	if !follows {
		f.team.release(f, sink)
		return
	}

	if current == nil {
		current = &partition{sink: sink, epoch: epoch, backoff: retry.Backoff{Min: minBackoff}}
		f.partitions[ref] = current
	}
	if !f.isPaused(current) {
		f.session.update(current)
	}
}

func (f *fetcher) isPaused(p *partition) bool {
	_, paused := f.paused[p]
	return paused
}

// pause leaves a partition out of the fetches for a while.
func (f *fetcher) pause(p *partition, duration time.Duration) {
	f.session.remove(p)
	p.resumeAt = time.Now().Add(duration)
	f.paused[p] = struct{}{}
}

// resumePaused ends the pauses that are over. It returns how long the next fetch may wait, which is no longer than any pause lasts.
//
// A leader may hold a fetch for seconds if that asks for the full wait (fetch/idle.go). So while any pause lasts, it is a little less.
func (f *fetcher) resumePaused(now time.Time, fullWait time.Duration) time.Duration {
	maxWait := fullWait
	for p := range f.paused {
		left := p.resumeAt.Sub(now)
		if left > 0 {
			maxWait = min(maxWait, left, max(fullWait-time.Millisecond, time.Millisecond))
			continue
		}
		delete(f.paused, p)
		f.session.update(p)
	}
	return maxWait
}
