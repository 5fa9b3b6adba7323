package find

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// idlePause is the wait after a step that got nowhere or caught up, and so about how late a tail shows a record.
	idlePause = 200 * time.Millisecond
	// leadersMaxAge is how soon a search notices new partitions. After a failed call it asks for the leaders at once.
	leadersMaxAge = 2 * time.Second
)

// ErrTopicGone ends a search whose topic has been deleted, even if another has its name by now.
var ErrTopicGone = errors.New("the topic was deleted while it was being searched")

// Search is one search of one topic. Its owner sets the exported fields, and then calls Step until Done.
type Search struct {
	Cluster Cluster
	Topic   string
	// Args has the cursors that are not done yet. Step moves them, and fills in a zero TopicID.
	Args private.SearchArgs
	// NewPartitionsFrom, unless it is 0, is how many partitions the topic is known to have. Step counts each further one that appears,
	// and gives it a cursor without an end.
	NewPartitionsFrom int32

	// Failures has an error for each partition that had to be given up, such as one that is damaged.
	Failures []error

	progress  Progress // Its Left and Unknown are not kept up.
	leaders   []int32
	leadersAt time.Time
	// ends has, for each partition that has answered, where it ended then.
	ends map[int32]int64
	// toldUnreadable is set once a remark has said that records could not be decoded.
	toldUnreadable bool
}

// Progress is what a search has done so far.
type Progress struct {
	Records, Bytes int64 // These have been scanned.
	// Passed counts the offsets that the cursors have moved, and Left those that they had yet to move at their last answer.
	Passed, Left int64
	// Unknown counts the partitions that have never answered, and so are missing from Left.
	Unknown int
}

// Percent returns how much of the search is done, which is 100 only if nothing is left.
func (p Progress) Percent() int {
	switch {
	case p.Left == 0 && p.Unknown == 0:
		return 100
	case p.Passed == 0:
		return 0
	}
	return min(99, int(100*float64(p.Passed)/float64(p.Passed+p.Left)))
}

// Step is the outcome of one call to each leader.
type Step struct {
	// Matches are in the order of their offsets within each partition.
	Matches []private.Match
	// Remarks tell of records that were lost before they could be searched, or could not be decoded.
	Remarks []string
	// Moved is set if some cursor has.
	Moved bool
	// Stalled says why some partition was not searched. The next step tries it again.
	Stalled error
	// Pause is how long to wait before the next step, because there is nothing new or a quota is used up.
	Pause time.Duration

	// hasMore is set if a partition that answered has records that are yet to be searched.
	hasMore bool
}

// Done reports whether every partition has been searched to its end, or given up.
func (s *Search) Done() bool { return len(s.Args.Cursors) == 0 }

// Step calls all leaders at once. An error means that the search cannot go on. If ctx ends, the step has what had arrived by then.
func (s *Search) Step(ctx context.Context) (step Step, err error) {
	step.Stalled, err = s.maybeFindLeaders(ctx)
	if err != nil {
		return step, err
	}

	calls, waiting := s.plan()
	if len(waiting) > 0 {
		step.Stalled = cmp.Or(step.Stalled, fmt.Errorf("partition %d has no leader: %w", waiting[0].Partition, kerr.LeaderNotAvailable))
	}
	var running sync.WaitGroup
	for _, c := range calls {
		running.Go(func() { c.send(ctx, s.Cluster) })
	}
	running.Wait()
	if i := slices.IndexFunc(calls, (*call).refused); i >= 0 {
		return step, calls[i].err
	}

	// The cursors that have had a turn go last, so that a call's budget reaches each of them in time.
	var moved []private.Cursor
	for _, c := range calls {
		stayed, wentOn := s.absorb(c, &step)
		waiting, moved = append(waiting, stayed...), append(moved, wentOn...)
	}
	step.Moved = len(waiting) < len(s.Args.Cursors)
	s.Args.Cursors = slices.Concat(waiting, moved)

	if step.Stalled != nil {
		s.leadersAt = time.Time{}
	}
	// On a busy topic every step moves, so a tail that has caught up would otherwise ask without a break.
	if !step.Moved || !step.hasMore && !s.Done() {
		step.Pause = max(step.Pause, idlePause)
	}
	return step, nil
}

// maybeFindLeaders keeps the leaders that it knows if the cluster does not answer, and returns that failure as stalled.
func (s *Search) maybeFindLeaders(ctx context.Context) (stalled, err error) {
	if time.Since(s.leadersAt) < leadersMaxAge {
		return nil, nil
	}
	id, leaders, err := s.Cluster.Leaders(ctx, s.Topic)
	isReplaced := err == nil && s.Args.TopicID != [16]byte{} && id != s.Args.TopicID
	switch {
	case isReplaced || errors.Is(err, kerr.UnknownTopicOrPartition):
		return nil, ErrTopicGone
	case isFinal(err):
		return nil, err
	case err != nil:
		return err, nil
	}

	for ; s.NewPartitionsFrom > 0 && int(s.NewPartitionsFrom) < len(leaders); s.NewPartitionsFrom++ {
		s.Args.Cursors = append(s.Args.Cursors, private.NewCursor(s.NewPartitionsFrom, private.LogStart, private.NoEnd))
	}
	// A broker whose metadata is behind may know fewer partitions, which would then seem to have no leader.
	if len(leaders) >= len(s.leaders) {
		s.Args.TopicID, s.leaders, s.leadersAt = id, leaders, time.Now()
	}
	return nil, nil
}

// plan shares the cursors out among their leaders.
func (s *Search) plan() (calls []*call, leaderless []private.Cursor) {
	byLeader := map[int32][]private.Cursor{}
	for _, cursor := range s.Args.Cursors {
		if int(cursor.Partition) >= len(s.leaders) || s.leaders[cursor.Partition] < 0 {
			leaderless = append(leaderless, cursor)
			continue
		}
		leader := s.leaders[cursor.Partition]
		byLeader[leader] = append(byLeader[leader], cursor)
	}

	for _, leader := range slices.Sorted(maps.Keys(byLeader)) {
		for cursors := range slices.Chunk(byLeader[leader], private.MaxSearchCursors) {
			c := &call{broker: leader, args: s.Args}
			c.args.Cursors = cursors
			calls = append(calls, c)
		}
	}
	return calls, leaderless
}

// absorb adds a call's outcome to the step, and returns those of its cursors that are not done.
func (s *Search) absorb(c *call, step *Step) (stayed, moved []private.Cursor) {
	if c.err != nil {
		step.Stalled = cmp.Or(step.Stalled, c.err)
		return c.args.Cursors, nil
	}
	step.Matches = append(step.Matches, c.result.Matches...)
	step.Pause = max(step.Pause, c.throttle)
	s.progress.Records += c.result.ScannedRecords
	s.progress.Bytes += int64(c.result.ScannedBytes)
	if c.result.Unreadable != "" && !s.toldUnreadable {
		s.toldUnreadable = true
		step.Remarks = append(step.Remarks, "some records were searched as bytes only; the first reason: "+c.result.Unreadable)
	}

	for i := range c.result.Partitions {
		p := &c.result.Partitions[i]
		s.notePosition(p, step)
		err := p.Err()
		if err != nil {
			err = fmt.Errorf("partition %d: %w", p.Next.Partition, err)
		}
		if isFinal(err) {
			s.Failures = append(s.Failures, fmt.Errorf("%w; it was not searched from offset %d on", err, max(p.Next.From, 0)))
			continue
		}

		step.Stalled = cmp.Or(step.Stalled, err)
		step.hasMore = step.hasMore || err == nil && p.Next.From < min(p.Next.To, p.End)
		before := c.args.Cursors[i]
		switch {
		case p.Next.Done():
		case p.Next.From == before.From && p.Next.SeekSince == before.SeekSince:
			stayed = append(stayed, p.Next)
		default:
			moved = append(moved, p.Next)
		}
	}
	return stayed, moved
}

func (s *Search) notePosition(p *private.SearchedPartition, step *Step) {
	if p.End < 0 {
		return
	}
	if s.ends == nil {
		s.ends = map[int32]int64{}
	}
	s.ends[p.Next.Partition] = p.End
	s.progress.Passed += p.Next.From - p.First

	if p.CutAt != nil {
		step.Remarks = append(step.Remarks,
			fmt.Sprintf("partition %d: an unclean election has cut the log at offset %d", p.Next.Partition, *p.CutAt))
	}
	if p.Deleted > 0 {
		step.Remarks = append(step.Remarks, fmt.Sprintf("partition %d: offsets %d to %d were deleted before they were searched",
			p.Next.Partition, p.First-p.Deleted, p.First-1))
	}
}

// Progress returns how far the search has come.
func (s *Search) Progress() Progress {
	p := s.progress
	for _, cursor := range s.Args.Cursors {
		end, known := s.ends[cursor.Partition]
		switch {
		case !known:
			p.Unknown++
		case cursor.To == private.NoEnd:
			p.Left += max(0, end-cursor.From)
		default:
			p.Left += cursor.To - cursor.From
		}
	}
	return p
}

// SkipToEnds moves the cursors that follow their partitions to where those ended at their last answer, for a tail that cannot keep
// up. It returns how many offsets that leaves out.
func (s *Search) SkipToEnds() (skipped int64) {
	for i := range s.Args.Cursors {
		cursor := &s.Args.Cursors[i]
		if end, known := s.ends[cursor.Partition]; known && cursor.To == private.NoEnd && end > cursor.From {
			skipped += end - cursor.From
			cursor.From = end
		}
	}
	return skipped
}
