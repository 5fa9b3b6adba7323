package audit

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/protocol"
)

// ErrFull refuses a request that cannot be recorded. It is never written.
var ErrFull = protocol.Errorf(kerr.PolicyViolation,
	"refused because __audit_log cannot be written, and audit.failure.policy is reject; only super users are served")

// Options is what a Log needs from its start.
type Options struct {
	NodeID     int32
	Settings   config.Audit
	SuperUsers []string
	Clock      *clock.Clock
	Log        zerolog.Logger
}

// Log is the queue of one broker's events. It is safe for concurrent use.
type Log struct {
	options Options
	// filled and urgent each have room for one signal. The first says that there are events, and the second that they should not wait.
	filled, urgent chan struct{}
	// writer is nil until Start.
	writer *writer

	// bytes is the size of the events that are queued or being written. It rises only under mu.
	bytes                     atomic.Int64
	written, dropped, refused atomic.Int64
	// failingSince is nil unless the last attempt to write has failed.
	failingSince atomic.Pointer[time.Time]

	// mu guards the fields below.
	mu    sync.Mutex
	queue []*entry
	// foldable has those entries of queue that take repeats.
	foldable map[Event]*entry
	noise    noiseBudget
}

// entry is an event with its repeats.
type entry struct {
	Event
	count           int
	firstMs, lastMs int64
}

// New returns nil unless audit.enable is set. Events queue until Start.
func New(options Options) *Log {
	if !options.Settings.Enable {
		return nil
	}
	return &Log{
		options: options, filled: make(chan struct{}, 1), urgent: make(chan struct{}, 1),
		foldable: map[Event]*entry{},
	}
}

// Covers reports whether any events of the type are recorded.
func (l *Log) Covers(eventType Type) bool {
	return l != nil && slices.Contains(l.options.Settings.EventTypes, string(eventType))
}

// Records reports whether a principal's events of the type are recorded.
func (l *Log) Records(eventType Type, principal string) bool {
	return l.Covers(eventType) && !slices.Contains(l.options.Settings.ExcludedPrincipals, principal)
}

// Admit returns ErrFull if a request must be refused because its events could not be kept.
func (l *Log) Admit(eventType Type, principal string) error {
	if !l.Records(eventType, principal) || !l.rejects() || l.bytes.Load() < l.options.Settings.QueueMaxBytes || l.isSuperUser(principal) {
		return nil
	}
	l.refused.Add(1)
	return ErrFull
}

func (l *Log) rejects() bool { return l.options.Settings.FailurePolicy == "reject" }

func (l *Log) isSuperUser(principal string) bool {
	return slices.Contains(l.options.SuperUsers, principal)
}

// Record queues an event, unless the settings leave it out. It never blocks.
func (l *Log) Record(e Event) {
	if !l.wants(&e) {
		return
	}
	e.normalize()
	next := entry{Event: e, count: 1, firstMs: l.options.Clock.NowMs()}
	next.lastMs = next.firstMs

	if !l.enqueue(next) {
		l.dropped.Add(1)
		if l.isSuperUser(e.Principal) && e.isChange() {
			l.logUnwritten(new(next))
		}
	}
}

func (l *Log) wants(e *Event) bool {
	switch {
	case l == nil:
		return false
	case e.Type == lifecycle:
		return true
	case e.isFailedLogin():
		// The name is only claimed, so it must not excuse whoever guesses at an excluded user's password.
		return l.Covers(Authenticate)
	}
	isExcluded := func(r Resource) bool {
		return r.Type == "topic" && slices.Contains(l.options.Settings.ExcludedTopics, r.Name)
	}
	return l.Records(e.Type, e.Principal) && !isExcluded(e.Resources[0]) && !isExcluded(e.Resources[1])
}

// enqueue reports whether there was room.
func (l *Log) enqueue(next entry) bool {
	l.mu.Lock()
	defer l.mu.Unlock()

	isNoise, isHalfFull := l.isNoise(&next.Event), l.bytes.Load() >= l.options.Settings.QueueMaxBytes/2
	switch {
	case l.foldable[next.Event] != nil:
	case isNoise && (isHalfFull || !l.noise.spend(&next.Event)):
		next.Event = withoutNames(next.Event)
	case isHalfFull && !next.isChange():
		// Any user could otherwise fill the queue by logging in under ever new client IDs.
		next.ClientID = ""
	}
	if earlier := l.foldable[next.Event]; earlier != nil {
		earlier.count++
		earlier.lastMs = next.lastMs
		return true
	}
	if l.bytes.Load() >= l.roomFor(&next.Event, isNoise) {
		return false
	}

	queued := new(next)
	l.queue = append(l.queue, queued)
	if !next.isChange() {
		l.foldable[next.Event] = queued
	}
	isFillingUp := l.bytes.Add(next.size()) > l.options.Settings.QueueMaxBytes/4
	if next.isChange() || isFillingUp {
		signal(l.urgent)
	}
	signal(l.filled)
	return true
}

// roomFor returns the queue's size up to which it takes the event. Requests that Admit has let through have a second share, so
// that their events are kept even if the queue has filled meanwhile.
func (l *Log) roomFor(e *Event, isNoise bool) int64 {
	switch {
	case isNoise:
		return l.options.Settings.QueueMaxBytes / 4 * 3
	case l.rejects() || l.isSuperUser(e.Principal) || e.Type == lifecycle:
		return 2 * l.options.Settings.QueueMaxBytes
	}
	return l.options.Settings.QueueMaxBytes
}

// take empties the queue. Its entries count towards bytes until they are written.
func (l *Log) take() []*entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.queue
	l.queue, l.foldable = nil, map[Event]*entry{}
	return taken
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Change makes a change and records its outcome. It returns ErrFull without calling apply if that could not be recorded. An error
// of apply counts as a failure, unless it is one after which the change may yet take effect, such as a timeout.
func (l *Log) Change(actor Actor, operation string, resource Resource, apply func() error) error {
	if err := l.Admit(Management, actor.Principal); err != nil {
		return err
	}
	err := apply()
	e := Event{Type: Management, Actor: actor, Operation: operation, Resources: [2]Resource{resource}}
	e.SetError(err)
	l.Record(e)
	return err
}

// Deny records that an actor lacked the right to an operation.
func (l *Log) Deny(actor Actor, operation string, resource Resource) {
	l.Record(Event{Type: Denied, Actor: actor, Operation: operation, Resources: [2]Resource{resource}, Status: ocsf.StatusFailure})
}

// Login records an attempt to log in, which has succeeded if failure is nil. The failure's text must hold no secret. Login returns
// failure, or else ErrFull if the login must be refused after all.
func (l *Log) Login(actor Actor, mechanism string, failure error) error {
	e := Event{Type: Authenticate, Actor: actor, Operation: Logon, Mechanism: mechanism, Status: ocsf.StatusSuccess}
	if failure != nil {
		e.Status, e.Reason = ocsf.StatusFailure, failure.Error()
	} else if err := l.Admit(Authenticate, actor.Principal); err != nil {
		return err
	}
	l.Record(e)
	return failure
}
