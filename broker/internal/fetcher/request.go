package fetcher

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
)

const (
	fetchVersion = 17
	// newSessionEpoch is the session epoch of a request that names every partition, and asks for a new session.
	newSessionEpoch = 0
	// startSaveWait is how soon a follower looks again whether its new log start is saved. DeleteRecords waits to hear of that.
	startSaveWait = 10 * time.Millisecond
)

// session is the follower's side of a fetch session (KIP-227). The leader remembers each partition's position, so a request
// names only those that have changed.
type session struct {
	id, epoch int32
	// toUpdate holds the partitions whose position may differ from the one that the leader has.
	toUpdate map[*partition]struct{}
	// toForget holds the partitions that the next request takes out of the session.
	toForget []replica.Ref
}

func (s *session) update(p *partition) { s.toUpdate[p] = struct{}{} }

func (s *session) remove(p *partition) {
	delete(s.toUpdate, p)
	if p.inSession {
		p.inSession = false
		s.toForget = append(s.toForget, p.ref())
	}
}

// advance follows a reply with the given session ID. That is 0 if the leader keeps no session.
func (s *session) advance(id int32) {
	s.id = id
	s.epoch = s.epoch%math.MaxInt32 + 1 // It wraps round to 1.
	if id == 0 {
		s.epoch = newSessionEpoch
	}
}

// buildRequest returns the next request of the session, which the leader may hold for up to maxWait.
func (f *fetcher) buildRequest(maxWait time.Duration) *kmsg.FetchRequest {
	cfg := f.pool.opts.Config()
	req := kmsg.NewPtrFetchRequest()
	req.Version = fetchVersion
	req.ReplicaState.ID, req.ReplicaState.Epoch = f.pool.opts.NodeID, f.pool.opts.BrokerEpoch
	replica.SetFetcherNumber(req, f.number)
	req.MinBytes, req.MaxBytes = 1, int32(cfg.ReplicaFetchResponseMaxBytes)
	req.SessionID, req.SessionEpoch = f.session.id, f.session.epoch

	if f.session.epoch == newSessionEpoch {
		f.restartSession()
	}
	f.syncBeforeReporting()
	awaitsSave := f.addPositions(req, int32(cfg.ReplicaFetchMaxBytes))
	if awaitsSave {
		maxWait = min(maxWait, startSaveWait)
	}
	f.addForgotten(req)

	// The wait is rounded up, or the fetcher would spin through the last millisecond of a pause.
	req.MaxWaitMillis = int32((maxWait + time.Millisecond - 1) / time.Millisecond)
	return req
}

// restartSession makes the next request name every partition that is not paused.
func (f *fetcher) restartSession() {
	f.session.toForget = nil
	for _, p := range f.partitions {
		if !f.isPaused(p) {
			p.inSession = false
			f.session.update(p)
		}
	}
}

// syncBeforeReporting runs, side by side, the fsyncs that have to come before the partitions' new positions are sent.
func (f *fetcher) syncBeforeReporting() {
	type runningSync struct {
		sink Sink
		done chan struct{}
	}
	var syncs []runningSync
	for p := range f.session.toUpdate {
		if p.sink.SyncDue() {
			done := make(chan struct{})
			syncs = append(syncs, runningSync{p.sink, done})
			go func() {
				defer close(done)
				_ = p.sink.Sync() // After a failure the fsync is still due, so the partition gives no position.
			}()
		}
	}

	for _, each := range syncs {
		f.begin(each.sink) // Even a retired fetcher waits, so that no fsync outlives the Pool.
		<-each.done
	}
	f.end()
}

// addPositions adds the positions that the leader does not have yet. It reports whether some partition's log start is still being
// saved. Such a partition is looked at again for the next request.
func (f *fetcher) addPositions(req *kmsg.FetchRequest, maxBytes int32) (awaitsSave bool) {
	for p := range f.session.toUpdate {
		at, startUnsaved, ok := p.sink.FetchPosition(p.epoch)
		if !ok {
			f.pause(p, minBackoff)
			continue
		}

		at.MaxBytes, at.CheckRecords = maxBytes, p.needsCheck
		if !p.inSession || at != p.sent {
			p.inSession, p.sent = true, at
			at.AddTo(req, p.ref(), len(f.session.toUpdate))
		}
		if startUnsaved {
			awaitsSave = true
		} else {
			delete(f.session.toUpdate, p)
		}
	}
	return awaitsSave
}

func (f *fetcher) addForgotten(req *kmsg.FetchRequest) {
	for _, ref := range f.session.toForget {
		// The leader forgets after it adds, so a partition that this same request brings back must not be listed.
		p := f.partitions[ref]
		broughtBack := p != nil && p.inSession
		if !broughtBack {
			forgotten := kmsg.FetchRequestForgottenTopic{TopicID: ref.TopicID, Partitions: []int32{ref.Partition}}
			req.ForgottenTopics = append(req.ForgottenTopics, forgotten)
		}
	}
	f.session.toForget = nil
}
