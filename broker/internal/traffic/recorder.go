package traffic

import (
	"context"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// Step is the time that one point of a chart stands for. Steps begin at its multiples in Unix time, on all brokers alike.
	Step = 15 * time.Second
	// Span is how far back a Recorder knows.
	Span = time.Hour

	stepsInSpan = int64(Span / Step)

	// maxStepTopics and maxStepParts bound the rows of a step. The open step may grow to maxOpenParts before it is trimmed, so
	// that trimming is rare.
	maxStepTopics = 1000
	maxStepParts  = 1000
	maxOpenParts  = 4 * maxStepParts
	// A step that is older than detailedSteps keeps only maxOldStepParts.
	detailedSteps   = 5
	maxOldStepParts = 64
)

// stepAt returns the number of the step that holds a time.
func stepAt(t time.Time) int64 { return t.UnixMilli() / Step.Milliseconds() }

func startOf(step int64) time.Time { return time.UnixMilli(step * Step.Milliseconds()) }

// TopicTotal is all that has gone through one topic on this broker. It only ever rises.
type TopicTotal struct {
	ID   [16]byte
	Name string
	private.Flow
}

// Sources is where a Recorder gets its counts. They are called with no lock held.
type Sources struct {
	// Meters returns those of the open connections.
	Meters func() []*Meter
	// Topics returns the topics that have had any traffic.
	Topics func() []TopicTotal
	// Lags returns the lags of the groups that this broker coordinates, and how many of those groups they cover. Only Run calls it.
	Lags func(context.Context) ([]GroupLag, private.Coverage)
}

// step is what has happened in one Step.
type step struct {
	number int64
	topics []private.TopTopic
	parts  []private.TopPart
	// lags is from the step's end.
	lags        []lagRow
	lagCoverage private.Coverage
}

// steps holds each step at its number modulo the length. It is a little longer than Span, since a question ends a moment ago.
type steps [stepsInSpan + 2]*step

func (s *steps) slot(number int64) **step {
	length := int64(len(s))
	return &s[(number%length+length)%length]
}

// get returns nil for a step that was not recorded.
func (s *steps) get(number int64) *step {
	found := *s.slot(number)
	if found == nil || found.number != number {
		return nil
	}
	return found
}

// Recorder keeps the last hour of one broker. It is safe for concurrent use.
type Recorder struct {
	sources Sources
	started time.Time
	// lastLags belongs to Run. While nothing moves, it saves trimming again, and all steps share its rows.
	lastLags trimmedLags

	// mu guards the fields below. Only Run writes sealed, open and totals.
	mu     sync.Mutex
	sealed steps
	// open is the number of the step that is not sealed yet, and openParts is what has been taken from the meters for it.
	open      int64
	openParts tally
	// totals has those of the topics at the open step's start, by ID. It is replaced, and never changed.
	totals map[[16]byte]private.Flow
}

// NewRecorder returns a Recorder, which seals no step until Run is called.
func NewRecorder(sources Sources) *Recorder {
	now := time.Now()
	return &Recorder{sources: sources, started: now, open: stepAt(now), openParts: tally{}}
}

// Run seals a step at the end of each, until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	for retry.Sleep(ctx, nil, time.Until(startOf(stepAt(time.Now())+1))) {
		// The timer may fire a moment early by the wall clock.
		if next := stepAt(time.Now()); next != r.open {
			r.addLags(ctx, r.seal(next))
		}
	}
}

// Retire takes what is left on the meter of a connection that has closed.
func (r *Recorder) Retire(m *Meter) {
	if r != nil && m != nil {
		r.addToOpenStep(m.take(nil))
	}
}

func (r *Recorder) takeFromMeters() {
	var parts []private.TopPart
	for _, m := range r.sources.Meters() {
		parts = m.take(parts[:0])
		r.addToOpenStep(parts)
	}
}

func (r *Recorder) addToOpenStep(parts []private.TopPart) {
	if len(parts) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.openParts.add(parts...)
	if len(r.openParts) > maxOpenParts {
		r.openParts.trim(maxStepParts)
	}
}

// seal ends the open step and returns it. If the process has been held up, the steps between it and next stay unknown.
func (r *Recorder) seal(next int64) *step {
	r.takeFromMeters()
	topics := r.sources.Topics()
	totals := make(map[[16]byte]private.Flow, len(topics))
	for _, topic := range topics {
		totals[topic.ID] = topic.Flow
	}
	sealed := &step{number: r.open, topics: trimTopics(flowsSince(r.totals, topics), maxStepTopics)}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.openParts.trim(maxStepParts)
	sealed.parts = r.openParts.parts()
	*r.sealed.slot(sealed.number) = sealed
	r.open, r.openParts, r.totals = next, tally{}, totals

	for i, old := range r.sealed {
		if old != nil && len(old.parts) > maxOldStepParts && (old.number <= sealed.number-detailedSteps || old.number > sealed.number) {
			r.sealed[i] = old.withFewerParts()
		}
	}
	return sealed
}

func (s step) withFewerParts() *step {
	parts := tally{}
	parts.add(s.parts...)
	parts.trim(maxOldStepParts)
	s.parts = parts.parts()
	return &s
}

// flowsSince returns a row for each topic whose total has risen.
func flowsSince(before map[[16]byte]private.Flow, now []TopicTotal) (rows []private.TopTopic) {
	for _, topic := range now {
		old := before[topic.ID]
		if topic.Flow != old {
			rows = append(rows, private.TopTopic{Topic: topic.Name, Flow: private.Flow{
				RecordsIn: topic.RecordsIn - old.RecordsIn, BytesIn: topic.BytesIn - old.BytesIn,
				RecordsOut: topic.RecordsOut - old.RecordsOut, BytesOut: topic.BytesOut - old.BytesOut,
				Refusals: topic.Refusals - old.Refusals,
			}})
		}
	}
	return rows
}
