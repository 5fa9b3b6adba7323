package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

const searchHelp = `With --key, --contains, --header, --field or --until, the brokers search all partitions,
and send only the records that meet every condition.`

// stallRemarkAfter is how long a search waits for a partition before it says so. An election takes less.
const stallRemarkAfter = 2 * time.Second

// searchFlags are the flags of klamm consume that have the brokers scan the topics.
type searchFlags struct {
	terms find.Terms
	until string
	mark  bool
}

func searchFlagNames() []string {
	return []string{"key", "contains", "header", "field", "until", "mark"}
}

func (f *searchFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.terms.Key, "key", "k", "", "find the records with exactly this `KEY`")
	flags.StringVar(&f.terms.Text, "contains", "", "find `TEXT` in a key, value or header, in any letter case")
	flags.StringArrayVarP(&f.terms.Headers, "header", "H", nil, "find a header, as `NAME[=VALUE]`; may be repeated")
	flags.StringArrayVar(&f.terms.Fields, "field", nil, "find a field of a JSON value, as `PATH[=VALUE]`; may be repeated")
	flags.StringVar(&f.until, "until", "", "find records from before this `TIME`; one in the past implies --exit")
	flags.BoolVar(&f.terms.MatchCase, "match-case", false, "let letter case count in --contains")
	flags.BoolVar(&f.terms.Hex, "hex", false, "take --key and --contains as bytes in hex")
	flags.BoolVar(&f.mark, "mark", false, "like --uncommitted, with [aborted] or [uncommitted] before those records")
}

// checkSearchFlags refuses the flags that a search would ignore, and those that would widen it to everything by being empty.
func checkSearchFlags(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for _, name := range searchFlagNames() {
		switch {
		case !flags.Changed(name):
		case flags.Lookup(name).Value.String() == "":
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		case flags.Changed("group"):
			return fmt.Errorf("--%s searches on the brokers, which cannot be done as a member of --group", name)
		}
	}
	switch {
	case flags.Changed("match-case") && !flags.Changed("contains"):
		return errors.New("--match-case needs --contains")
	case flags.Changed("hex") && !flags.Changed("contains") && !flags.Changed("key"):
		return errors.New("--hex needs --key or --contains; to print values in hex, use --format '%v{hex}\\n'")
	}
	return nil
}

// searcher is one run of klamm consume that searches.
type searcher struct {
	*session
	consumeFlags
	printer  *recordPrinter
	progress *progress
	topics   []*topicSearch
	began    time.Time

	printed  int64
	caughtUp bool // It is set once the user has been told that the search has reached the end and waits for more.
}

// topicSearch is the search of one topic, and when it is to go on.
type topicSearch struct {
	find.Search
	dueAt time.Time
	// movedAt is when the search last moved, or had no reason to. stallShown is set while the user knows of a stall.
	movedAt    time.Time
	stallShown bool
}

func (s *session) newSearcher(ctx context.Context, names []string, f consumeFlags) (*searcher, error) {
	r := &searcher{session: s, consumeFlags: f, progress: s.newProgress(), began: time.Now()}
	r.uncommitted = f.uncommitted || f.mark
	from, filter, err := r.parseConditions()
	if err != nil {
		return nil, err
	}
	r.printer, err = s.newRecordPrinter(f.format)
	if err != nil {
		return nil, err
	}
	r.printer.marks = f.mark

	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	topics, err := s.describeTopics(ctx, names...)
	if err != nil {
		return nil, err
	}
	if err := keepPartitions(topics, f.partitions); err != nil {
		return nil, err
	}
	cursors, err := r.firstCursors(ctx, topics, from)
	for _, t := range byName(topics) {
		var newFrom int32
		if !r.exit && len(f.partitions) == 0 {
			newFrom = int32(len(t.Partitions))
		}
		r.topics = append(r.topics, &topicSearch{movedAt: time.Now(), Search: find.Search{
			Cluster: find.ThroughClient(s.client), Topic: t.Topic, NewPartitionsFrom: newFrom,
			Args: private.SearchArgs{
				TopicID: t.ID, Cursors: cursors[t.Topic], Filter: filter, Uncommitted: r.uncommitted, FieldBytes: private.MaxFieldBytes,
			},
		}})
	}
	return r, err
}

// parseConditions makes a --from that is a time a condition too, since a log's timestamps need not be in order.
func (r *searcher) parseConditions() (from offsets.Position, filter private.Filter, err error) {
	from, err = offsets.ParsePosition(r.from, r.began)
	if err != nil {
		return from, filter, fmt.Errorf("--from: %w", err)
	}
	r.terms.Since = from.Time

	if r.until != "" {
		until, err := offsets.ParsePosition(r.until, r.began)
		if err != nil || until.Time.IsZero() {
			return from, filter, fmt.Errorf("--until: %q is not a time; use one like 15m, 30d or 2026-03-01T12:00:00Z", r.until)
		}
		r.terms.Until = until.Time
		r.exit = r.exit || !until.Time.After(r.began)
	}
	filter, err = r.terms.Filter()
	return from, filter, err
}

// firstCursors leaves the two ends of a log for its leader to fill in, so that a partition without a leader holds up no other.
func (r *searcher) firstCursors(
	ctx context.Context, topics kadm.TopicDetails, from offsets.Position,
) (map[string][]private.Cursor, error) {
	start, end := int64(private.LogStart), int64(private.NoEnd)
	if r.exit {
		end = private.LogEnd
	}
	var resolved map[partitionID]offsets.Resolved
	switch from {
	case offsets.Position{}:
	case offsets.Position{FromEnd: true}:
		start = private.LogEnd
	default:
		var err error
		resolved, err = r.resolvePosition(ctx, topics, from, !r.uncommitted)
		if err != nil {
			return nil, err
		}
		r.remarkOnPositions(resolved)
	}

	cursors := map[string][]private.Cursor{}
	for name, t := range topics {
		for _, p := range t.Partitions.Sorted() {
			cursor := private.NewCursor(p.Partition, start, end)
			if found, ok := resolved[partitionID{name, p.Partition}]; ok {
				cursor.From = found.Offset
			}
			cursors[name] = append(cursors[name], cursor)
		}
	}
	return cursors, nil
}

// run prints matches until the flags are satisfied or ctx ends. It fails if any part of the topics could not be searched.
func (r *searcher) run(ctx context.Context) (err error) {
	for t := r.nextDue(); t != nil && err == nil; t = r.nextDue() {
		if !retry.Sleep(ctx, nil, time.Until(t.dueAt)) {
			break
		}
		err = r.step(ctx, t)
	}
	r.progress.clear()

	if ctx.Err() != nil {
		err = nil // Ctrl-C is the usual way to stop.
	}
	failed := err
	for _, t := range r.topics {
		for _, failure := range t.Failures {
			failed = errors.Join(failed, fmt.Errorf("topic %q: %w", t.Topic, failure))
		}
	}
	total := r.total()
	switch {
	case ctx.Err() != nil && !r.caughtUp && total.Percent() < 100:
		r.remark("klamm: stopped at %d%%: %s", total.Percent(), r.describe(total))
	case failed == nil && r.ErrTerminal:
		r.remark("klamm: %s, in %v", r.describe(total), time.Since(r.began).Round(time.Millisecond))
	}
	return failed
}

// nextDue returns nil once there is nothing more to print.
func (r *searcher) nextDue() *topicSearch {
	open := slices.DeleteFunc(slices.Clone(r.topics), (*topicSearch).Done)
	if len(open) == 0 || r.hasEnough() {
		return nil
	}
	return slices.MinFunc(open, func(a, b *topicSearch) int { return a.dueAt.Compare(b.dueAt) })
}

func (r *searcher) hasEnough() bool { return r.count > 0 && r.printed >= r.count }

func (r *searcher) step(ctx context.Context, t *topicSearch) error {
	if r.count > 0 {
		t.Args.MaxMatches = int(r.count - r.printed)
	}
	failuresBefore := len(t.Failures)
	step, err := t.Step(ctx)
	if err != nil {
		return fmt.Errorf("topic %q: %w", t.Topic, err)
	}
	t.dueAt = time.Now().Add(step.Pause)

	if len(step.Matches) > 0 {
		r.progress.clear()
	}
	if err := errors.Join(r.printMatches(ctx, t, step.Matches), r.printer.flush()); err != nil {
		return err
	}
	for _, remark := range step.Remarks {
		r.say("topic %q: %s", t.Topic, remark)
	}
	if !r.exit {
		// The command may run for hours before it ends with these.
		for _, failure := range t.Failures[failuresBefore:] {
			r.say("topic %q: %v", t.Topic, failure)
		}
	}
	r.showProgress()
	return r.checkStall(ctx, t, step)
}

func (r *searcher) say(format string, args ...any) {
	r.progress.clear()
	r.remark("klamm: "+format, args...)
}

func (r *searcher) printMatches(ctx context.Context, t *topicSearch, matches []private.Match) error {
	for _, m := range matches {
		if r.hasEnough() {
			break
		}
		if err := r.complete(ctx, t, &m); err != nil {
			return partitionError(partitionID{t.Topic, m.Partition}, fmt.Errorf("read offset %d: %w", m.Offset, err), "")
		}
		r.printed++
		r.printer.print(ctx, find.Record(t.Topic, &m), m.Txn)
	}
	return nil
}

// complete reads the rest of a record that one reply could not hold.
func (r *searcher) complete(ctx context.Context, t *topicSearch, m *private.Match) error {
	at := find.Address{Topic: t.Topic, TopicID: t.Args.TopicID, Partition: m.Partition, Offset: m.Offset}
	return find.Complete(m, func(start, size int) (private.Match, error) {
		ctx, cancel := r.withTimeout(ctx)
		defer cancel()
		return find.Read(ctx, t.Cluster, at, start, size)
	})
}

// checkStall tells of a partition that does not answer. With --exit it gives up once nothing has moved for --timeout.
func (r *searcher) checkStall(ctx context.Context, t *topicSearch, step find.Step) error {
	if ctx.Err() != nil {
		return nil
	}
	// A search with an end is well while it gets nearer to that. One without may have nothing to do.
	well := step.Stalled == nil
	if r.exit {
		well = step.Moved
	}
	if well {
		t.movedAt, t.stallShown = t.dueAt, t.stallShown && step.Stalled != nil
		return nil
	}

	cause := cmp.Or(step.Stalled, errors.New("its leader does not show the last records yet"))
	switch stalledFor := time.Since(t.movedAt); {
	case r.exit && stalledFor > r.config.timeout:
		return fmt.Errorf("topic %q was not searched to its end: %w: %w", t.Topic, cause, context.DeadlineExceeded)
	case stalledFor > stallRemarkAfter && !t.stallShown:
		t.stallShown = true
		r.say("still trying: topic %q: %v", t.Topic, cause)
	}
	return nil
}

func (r *searcher) showProgress() {
	total := r.total()
	switch {
	case r.caughtUp:
	case total.Percent() < 100:
		r.progress.update("searched %d%%: %s", total.Percent(), r.describe(total))
	case !r.exit:
		r.caughtUp = true
		if r.ErrTerminal {
			r.say("%s; waiting for more until Ctrl-C (--exit stops here)", r.describe(total))
		}
	}
}

func (r *searcher) total() (sum find.Progress) {
	for _, t := range r.topics {
		p := t.Progress()
		sum = find.Progress{
			Records: sum.Records + p.Records, Bytes: sum.Bytes + p.Bytes,
			Passed: sum.Passed + p.Passed, Left: sum.Left + p.Left, Unknown: sum.Unknown + p.Unknown,
		}
	}
	return sum
}

func (r *searcher) describe(p find.Progress) string {
	return fmt.Sprintf("%s among %s (%s)", plural(r.printed, "match"), plural(p.Records, "record"), byteSize(p.Bytes))
}
