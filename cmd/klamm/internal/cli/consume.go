package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
)

// idleTimeout is how long a poll waits for records before the consumer looks into why there are none.
const idleTimeout = 500 * time.Millisecond

type consumeFlags struct {
	from, group, format string
	partitions          []int32
	count               int64
	exit, uncommitted   bool
	hasFrom             bool // It is set if --from was given, and is not just the default.
	searchFlags
}

func (a *app) consumeCommand() *cobra.Command {
	var opts consumeFlags
	cmd := &cobra.Command{
		Use:               "consume TOPIC...",
		Short:             "Print records, or search for them",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long: `Print records from the start of the topics, and wait for more until Ctrl-C.
A pipe or file gets the exact bytes. A terminal gets control characters spelled out.
With --registry, a key or value that has a schema is printed as JSON.

` + searchHelp + `

` + positionHelp + `

A LAYOUT is text with \n, \t and these:
  %k key   %v value   %t topic   %p partition   %o offset   %d time in ms
  %h{%k=%v } each header   %v{hex}   %v{base64}   %d{strftime[%F %T]}`,
		Example: `  klamm consume orders
  klamm consume orders --from -10 --exit
  klamm consume orders --from 15m --format '%p:%o %k=%v\n'
  klamm consume orders --group billing --count 100 --json
  klamm consume orders --registry http://localhost:8081
  klamm consume orders --key order-7 --exit
  klamm consume orders --field customer.id=42 --from 2h --until 1h
  klamm consume orders --from end --contains timeout`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			return cmp.Or(checkPositive(cmd, "count"), checkSearchFlags(cmd))
		},
	}

	flags := cmd.Flags()
	flags.StringVarP(&opts.from, "from", "o", "start", "the `POSITION` to start at; a group's committed offsets come first")
	flags.BoolVarP(&opts.exit, "exit", "e", false, "stop where the topics end now")
	flags.Int64VarP(&opts.count, "count", "n", 0, "stop after `NUMBER` records")
	flags.Int32SliceVarP(&opts.partitions, "partition", "p", nil, "read only these partitions, as `NUMBER,...`")
	flags.StringVarP(&opts.group, "group", "g", "", "join the group `NAME`, and commit what was printed")
	flags.BoolVar(&opts.uncommitted, "uncommitted", false, "include the records of open and aborted transactions")
	flags.StringVarP(&opts.format, "format", "f", `%v\n`, "the `LAYOUT` of each record")
	flags.BoolVar(&a.json, "json", false, "print each record as a line of JSON")
	opts.add(cmd)
	a.addRegistryFlag(cmd)
	completeFlag(cmd, "from", "start", "end")
	cmd.MarkFlagsMutuallyExclusive("group", "partition")
	cmd.MarkFlagsMutuallyExclusive("format", "json")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, topics []string) error {
		ctx, stop := interruptible(ctx)
		defer stop()
		if slices.ContainsFunc(searchFlagNames(), flags.Changed) {
			search, err := s.newSearcher(ctx, unique(topics), opts)
			if err != nil {
				return err
			}
			return search.run(ctx)
		}

		opts.hasFrom = flags.Changed("from")
		c, err := s.newConsumer(ctx, unique(topics), opts)
		if err != nil {
			return err
		}
		// The reader may be replaced while the command runs.
		defer func() { c.reader.Close() }()
		return errors.Join(c.run(ctx), c.commit(ctx))
	})
}

// consumer is one run of klamm consume that does not search. This file has its loop, consume_position.go decides where it reads, and
// consume_exit.go decides when --exit has read everything.
type consumer struct {
	*session
	consumeFlags
	reader  *kgo.Client // The session's own client serves the admin requests.
	printer *recordPrinter

	printed         int64
	warnedOfDialing bool
	// unread holds what --exit still waits for. A partition leaves it once it has been read to its end.
	unread map[partitionID]offsetRange

	// knownTopics holds the topics as they were at topicsCheckedAt, with only the partitions that are read.
	knownTopics     kadm.TopicDetails
	topicsCheckedAt time.Time
	// startPositions is where each partition is first read, and firstCommits is what the group had committed then. Neither changes
	// while a reader is open, so kgo's callback may read them.
	startPositions map[partitionID]offsets.Resolved
	firstCommits   kadm.OffsetResponses
	fromPosition   offsets.Position
	// leaderless holds the partitions that have had no leader since the command began. None is read until its position is known.
	leaderless map[partitionID]bool

	// mu guards nextOffsets, because kgo assigns a group's partitions on a goroutine of its own.
	mu sync.Mutex
	// nextOffsets holds the offset that each partition should yield next, by which a gap is noticed. A negative one is not known.
	nextOffsets map[partitionID]int64
}

// newConsumer checks the flags and the topics, and finds the first offsets. The caller closes its reader.
func (s *session) newConsumer(ctx context.Context, names []string, f consumeFlags) (*consumer, error) {
	c := &consumer{session: s, consumeFlags: f}
	from, err := offsets.ParsePosition(f.from, time.Now())
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	c.fromPosition = from
	c.printer, err = s.newRecordPrinter(f.format)
	if err != nil {
		return nil, err
	}

	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	topics, err := s.describeTopics(ctx, names...)
	if err != nil {
		return nil, err
	}
	if err := keepPartitions(topics, f.partitions); err != nil {
		return nil, err
	}

	c.knownTopics = topics
	c.topicsCheckedAt = time.Now()
	if err := c.findStartPositions(ctx); err != nil {
		return nil, err
	}
	return c, c.openReader()
}

// openReader leaves c.reader as it was if it fails.
func (c *consumer) openReader() error {
	reader, err := c.newClient(c.readerOptions()...)
	if err != nil {
		return err
	}

	c.reader = reader
	if c.group != "" {
		// The group assigns a partition whether or not it has a leader.
		for id := range c.leaderless {
			reader.PauseFetchPartitions(map[string][]int32{id.topic: {id.partition}})
		}
	}
	return nil
}

func (c *consumer) readerOptions() []kgo.Opt {
	opts := []kgo.Opt{
		// A transaction's marker may be the last thing before the end, and --exit has to see that it got there.
		kgo.KeepControlRecords(),
		// If retention overtakes the consumer, it goes on with what is left. noteFetched tells the user.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
	}
	if !c.uncommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}

	if c.group != "" {
		return append(opts,
			kgo.ConsumeTopics(c.knownTopics.Names()...),
			kgo.ConsumerGroup(c.group),
			kgo.AutoCommitMarks(),
			// All members must share an assignor, and range is the one that other clients have by default.
			kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
			kgo.AdjustFetchOffsetsFn(c.adjustAssignedOffsets),
		)
	}

	offsets := partitionOffsets{}
	for name, t := range c.knownTopics {
		offsets[name] = map[int32]kgo.Offset{}
		for p := range t.Partitions {
			id := partitionID{name, p}
			start, resolved := c.startPositions[id]
			if _, unread := c.unread[id]; unread || resolved && !c.exit {
				offsets[name][p] = kgo.NewOffset().At(start.Offset)
			}
		}
	}
	return append(opts, kgo.ConsumePartitions(offsets))
}

func (c *consumer) finished() bool {
	reachedEnd := c.exit && len(c.unread) == 0
	reachedCount := c.count > 0 && c.printed == c.count
	return reachedEnd || reachedCount
}

// run prints records until the flags are satisfied or ctx ends. Ctrl-C is the usual way to stop, and so is no error.
func (c *consumer) run(ctx context.Context) error {
	for !c.finished() {
		pollCtx, cancel := context.WithTimeout(ctx, idleTimeout)
		fetches := c.reader.PollFetches(pollCtx)
		cancel()
		if err := c.printAll(ctx, fetches); err != nil || ctx.Err() != nil {
			return err
		}
		if err := c.checkFetchErrors(ctx, fetches); err != nil {
			return err
		}

		idle := fetches.NumRecords() == 0
		if !c.finished() && time.Since(c.topicsCheckedAt) > topicCheckInterval {
			if err := c.checkTopics(ctx, idle); err != nil {
				return err
			}
		}
		if idle {
			if err := c.handleIdle(ctx); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
	return nil
}

// checkFetchErrors returns the errors that kgo does not get over by itself.
func (c *consumer) checkFetchErrors(ctx context.Context, fetches kgo.Fetches) error {
	for _, e := range fetches.Errors() {
		_, lost := errors.AsType[*kgo.ErrDataLoss](e.Err)
		_, rejoining := errors.AsType[*kgo.ErrGroupSession](e.Err)
		switch {
		case errors.Is(e.Err, context.DeadlineExceeded):
			// The poll ended without records.
		case lost, rejoining && isTransientGroupError(e.Err):
			c.remark("klamm: %v", e.Err)
		case errors.Is(e.Err, kerr.UnknownTopicID):
			// checkTopics can tell whether the topic was also created again.
			return cmp.Or(c.checkTopics(ctx, false), c.abandonTopic(e.Topic, "deleted"))
		case e.Topic == "":
			return resourceError("group", c.group, e.Err, "")
		default:
			return resourceError("topic", e.Topic, e.Err, "")
		}
	}
	return nil
}

// handleIdle looks for a reason why no records come: a login that is refused, a broker that cannot be reached, or nothing visible
// before the end.
func (c *consumer) handleIdle(ctx context.Context) error {
	dialErr := c.lastDialError.Load()
	if dialErr != nil && errors.Is(*dialErr, kerr.SaslAuthenticationFailed) {
		if c.config.user == "" {
			return errors.New("a broker refuses the login; its token or ticket may have expired")
		}
		return fmt.Errorf("a broker refuses the login of %q, who may have been deleted or have a new password", c.config.user)
	}
	if dialErr != nil && !c.warnedOfDialing {
		c.warnedOfDialing = true
		c.remark("klamm: still trying: %v", *dialErr)
	}
	if !c.exit {
		return nil
	}
	return c.skipInvisible(ctx)
}

// printAll prints the fetched records, up to --count or the end. It marks them for the group to commit only once they have been
// written, so a closed pipe loses none.
func (c *consumer) printAll(ctx context.Context, fetches kgo.Fetches) error {
	var consumed []*kgo.Record
	fetches.EachPartition(c.noteFetched)

	for r := range fetches.RecordsAll() {
		if c.finished() {
			break
		}
		if c.exit && !c.advance(partitionID{r.Topic, r.Partition}, r.Offset) {
			continue
		}
		consumed = append(consumed, r)
		if r.Attrs.IsControl() {
			continue
		}

		c.printed++
		c.printer.print(ctx, r, "")
	}

	if err := c.printer.flush(); err != nil {
		return err
	}
	c.reader.MarkCommitRecords(consumed...)
	return nil
}

// commit saves the group's offsets at the end. It runs after Ctrl-C too, and so ignores that ctx has ended.
func (c *consumer) commit(ctx context.Context) error {
	if c.group == "" {
		return nil
	}
	ctx, cancel := c.withTimeout(context.WithoutCancel(ctx))
	defer cancel()
	return resourceError("group", c.group, c.reader.CommitMarkedOffsets(ctx), "")
}

// isTransientGroupError reports whether a group's error ends with the next rebalance.
func isTransientGroupError(err error) bool {
	code, coded := errors.AsType[*kerr.Error](err)
	return !coded || code.Retriable || isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress)
}
