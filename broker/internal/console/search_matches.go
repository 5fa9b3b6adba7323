package console

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	maxSearches = 8
	// maxStreamTime ends a stream, so that the browser logs in again for the next one.
	maxStreamTime = 10 * time.Minute
	// A step takes up to stepMatches from each broker. A search waits for its user once it has sent streamMatches.
	stepMatches   = 100
	streamMatches = 200

	// A tail takes a step every tailPause. If it cannot show all that arrives, it jumps to the end once it is maxTailLag offsets behind.
	tailPause  = 250 * time.Millisecond
	maxTailLag = 5000
	// maxQuietTime is the longest silence in a stream, since proxies close connections that are idle.
	maxQuietTime = 5 * time.Second
)

// matchesEvent is one line of the stream. Its counts are of this stream alone.
type matchesEvent struct {
	// Rows is HTML.
	Rows    string `json:"rows"`
	Records int64  `json:"records"`
	Passed  int64  `json:"passed"`
	Left    int64  `json:"left"`
	Skipped int64  `json:"skipped"`
	// Waiting says why some partition is not being searched for now. Remarks tell of records that never will be.
	Waiting string   `json:"waiting"`
	Remarks []string `json:"remarks,omitempty"`
	// Resume is the parameter with which another request goes on after these rows.
	Resume string `json:"resume"`
	// End is set in the last line: "done", "incomplete", "failed", "full" or "expired".
	End string `json:"end"`
}

// streamMatches runs a search or a tail, and sends a line of JSON for each step. The browser stops it by hanging up.
func (r *pageRequest) streamMatches(w http.ResponseWriter) error {
	topic, err := r.findReadableTopic()
	if err != nil {
		return err
	}
	search, err := r.parseSearch(topic)
	if err != nil {
		return err
	}
	if r.schemaReader() != nil {
		search.Args.FieldBytes = maxListDecodeBytes // Only a whole value can be decoded.
	}
	search.Cluster = find.ThroughClient(r.client())
	stream := matchStream{r: r, search: search, tail: r.text("mode") == modeTail, began: time.Now()}

	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise hold the lines back.
	stream.run(w)
	return nil
}

// matchStream is a search for the time of one request.
type matchStream struct {
	r      *pageRequest
	search *find.Search
	tail   bool
	began  time.Time

	sent    int
	skipped int64
}

// run returns after the last line, or when the browser has gone.
func (s *matchStream) run(w http.ResponseWriter) {
	for {
		event, pause := s.step()
		line, _ := json.Marshal(event) // It has only strings and integers.
		if sendNow(w, append(line, '\n')) != nil || event.End != "" {
			return
		}
		// A quota can ask for a pause of days.
		for ; pause > maxQuietTime && !s.expired(); pause -= maxQuietTime {
			if !retry.Sleep(s.r.Context(), nil, maxQuietTime) || sendNow(w, []byte("\n")) != nil {
				return
			}
		}
		if !retry.Sleep(s.r.Context(), nil, min(pause, maxQuietTime)) {
			return
		}
	}
}

// expired reports whether the browser must log in again before it gets any more.
func (s *matchStream) expired() bool {
	return time.Since(s.began) > maxStreamTime || s.r.loginChanged()
}

func (s *matchStream) step() (event matchesEvent, pause time.Duration) {
	if s.expired() {
		return s.withProgress(matchesEvent{End: "expired"}), 0
	}
	failuresBefore := len(s.search.Failures)
	step, err := s.search.Step(s.r.Context())
	if err == nil {
		event.Rows, err = s.render(step.Matches)
	}
	if err != nil {
		return matchesEvent{End: "failed", Remarks: []string{explain(err)}}, 0
	}
	s.sent += len(step.Matches)

	event.Remarks = step.Remarks
	for _, failure := range s.search.Failures[failuresBefore:] {
		event.Remarks = append(event.Remarks, failure.Error())
	}
	switch {
	case step.Stalled != nil:
		event.Waiting = step.Stalled.Error()
	case step.Pause > time.Second:
		event.Waiting = "your fetch quota is used up for " + formatAge(step.Pause)
	}

	pause = step.Pause
	if s.tail && len(step.Matches) > 0 {
		pause = max(pause, tailPause)
	}
	if s.tail && len(step.Matches) >= stepMatches && s.search.Progress().Left > maxTailLag {
		s.skipped += s.search.SkipToEnds()
	}

	event.End = s.end()
	return s.withProgress(event), pause
}

func (s *matchStream) withProgress(event matchesEvent) matchesEvent {
	progress := s.search.Progress()
	event.Records, event.Passed, event.Left, event.Skipped = progress.Records, progress.Passed, progress.Left, s.skipped
	event.Resume = resumeToken(s.search)
	return event
}

func (s *matchStream) end() string {
	switch {
	case s.search.Done() && len(s.search.Failures) > 0:
		return "incomplete"
	case s.search.Done():
		return "done"
	case !s.tail && s.sent >= streamMatches:
		return "full"
	}
	return ""
}

// render puts a step's matches, which come partition by partition, in the order of their times.
func (s *matchStream) render(matches []private.Match) (string, error) {
	slices.SortStableFunc(matches, func(a, b private.Match) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	rows := make([]recordRow, len(matches))
	for i := range matches {
		rows[i] = newMatchRow(s.search.Topic, &matches[i])
	}
	s.r.decodeRows(s.search.Topic, rows)
	var html strings.Builder
	err := s.r.templates.ExecuteTemplate(&html, "match-rows", rows)
	return html.String(), err
}
