package announce

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	// announceTimeout is the most that a silent broker delays an acknowledgement.
	announceTimeout = time.Second
	// attemptTimeout ends an attempt on a connection that has died silently. Between two observers no probe would notice that.
	attemptTimeout = 2 * announceTimeout
	// fencedAttempts is how often a fenced broker is tried. More than one is needed, since an idle connection may have been closed.
	fencedAttempts = 3
)

// Sender tells the other brokers of the changes that this one is about to acknowledge.
type Sender struct {
	ctx      context.Context // It ends when the node stops.
	peers    *rpc.Peers
	links    *liveness.Links
	images   *image.Feed
	answered notify.Signal // It fires when a target has answered, or is no longer waited for.

	mu      sync.Mutex // It guards targets, and all but the broker of each target.
	targets map[int32]*target
	sending sync.WaitGroup // It is added to only with mu held, and while ctx is live.
}

// target is one broker in one state. A broker that restarts or is unfenced gets a new one, so its earlier silence is not
// held against it.
type target struct {
	broker        *image.Broker
	wantedIndex   uint64
	answeredIndex uint64
	silentSince   time.Time // It is zero exactly while no goroutine is announcing to the broker.
}

// NewSender returns a Sender that works until ctx ends.
func NewSender(ctx context.Context, peers *rpc.Peers, links *liveness.Links, images *image.Feed) *Sender {
	return &Sender{ctx: ctx, peers: peers, links: links, images: images, targets: map[int32]*target{}}
}

// Announce returns once no live broker will answer a client from an image older than index. It waits a second at most, and
// not at all for a broker that has been silent for that long.
func (s *Sender) Announce(ctx context.Context, index uint64) {
	ctx, cancel := notify.WithStop(ctx, s.ctx)
	defer cancel()

	began := time.Now()
	for _, awaited := range s.startAnnouncing(index) {
		for {
			answered := s.answered.Next()
			left := min(s.timeLeftFor(awaited, index), announceTimeout-time.Since(began))
			if left <= 0 || !retry.Sleep(ctx, answered, left) {
				break
			}
		}
	}
}

// Wait returns when no announcement is being sent. The Sender's context must have ended.
func (s *Sender) Wait() {
	s.mu.Lock()
	clear(s.targets) // Whoever takes the lock after this sees that the context has ended, and starts nothing.
	s.mu.Unlock()
	s.sending.Wait()
}

// startAnnouncing has index sent to every other broker, and returns those that are worth waiting for. A fenced broker is told
// too, since clients may still ask it, but it is not waited for.
func (s *Sender) startAnnouncing(index uint64) (unfenced []*target) {
	img := s.images.Current()
	for _, incarnation := range s.dropOldTargets(img) {
		s.peers.HangUp(incarnation)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, broker := range img.Brokers() {
		if broker.ID == s.peers.Self().NodeID || s.ctx.Err() != nil {
			continue
		}
		to := s.targets[broker.ID]
		if to == nil || to.broker != broker {
			to = &target{broker: broker}
			s.targets[broker.ID] = to
		}

		to.wantedIndex = max(to.wantedIndex, index)
		if to.answeredIndex < index && to.silentSince.IsZero() {
			to.silentSince = time.Now()
			s.sending.Go(func() { s.sendUntilAnswered(to) })
		}
		if !broker.Fenced {
			unfenced = append(unfenced, to)
		}
	}
	return unfenced
}

// dropOldTargets forgets the brokers whose state has changed. It returns the processes that have been replaced,
// whose idle connections a power cut may have left open.
func (s *Sender) dropOldTargets(img *image.Image) (ended [][16]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.targets, func(id int32, known *target) bool {
		current := img.Broker(id)
		if current != nil && current.Epoch > known.broker.Epoch {
			ended = append(ended, known.broker.Incarnation)
		}
		return current != known.broker
	})
	return ended
}

// timeLeftFor returns how much longer the target's answer for index is worth waiting for.
func (s *Sender) timeLeftFor(to *target, index uint64) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if to.answeredIndex >= index || to.silentSince.IsZero() {
		return 0
	}
	return announceTimeout - time.Since(to.silentSince)
}

// sendUntilAnswered always sends the newest index that is wanted, so concurrent changes share an exchange.
func (s *Sender) sendUntilAnswered(to *target) {
	defer s.answered.Fire()
	backoff := rpc.NewBackoff()
	for failures := 0; ; {
		index, due := s.nextIndexFor(to, s.mayAnswer(to.broker, failures))
		if !due {
			return
		}

		ctx, cancel := context.WithTimeout(s.ctx, attemptTimeout)
		// Any response will do. The first release refuses the request, and so is not waited for.
		_, err := s.peers.Exchange(ctx, s.peers.Resolve(rpc.ServerOfBroker(to.broker)), &rpc.Request{Announce: index})
		cancel()
		if err == nil {
			failures = 0
			s.recordAnswer(to, index)
		} else {
			failures++
			backoff.Wait(s.ctx, nil)
		}
	}
}

// mayAnswer reports whether it is worth trying again to reach this registration of a broker, after so many failures in a row.
func (s *Sender) mayAnswer(broker *image.Broker, failures int) bool {
	current := s.images.Current().Broker(broker.ID)
	if s.ctx.Err() != nil || current == nil || current.Epoch != broker.Epoch {
		return false
	}
	// An observer has no link to another. It learns of a death from the fencing, and of a fenced broker's life only by trying.
	link := s.links.To(rpc.ServerOfBroker(broker))
	worthTrying := !current.Fenced || failures < fencedAttempts
	return link.Up || worthTrying && link.DeadIncarnation != broker.Incarnation
}

// nextIndexFor returns the index to announce. If none is due, the caller must end, and the next announcement starts afresh.
func (s *Sender) nextIndexFor(to *target, mayAnswer bool) (index uint64, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !mayAnswer || to.answeredIndex >= to.wantedIndex {
		to.silentSince = time.Time{}
		return 0, false
	}
	return to.wantedIndex, true
}

func (s *Sender) recordAnswer(to *target, index uint64) {
	s.mu.Lock()
	to.answeredIndex = index
	to.silentSince = time.Now()
	s.mu.Unlock()
	s.answered.Fire()
}
