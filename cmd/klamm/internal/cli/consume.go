package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// idleCheck is the silence after which a consumer looks into why.
const idleCheck = 500 * time.Millisecond

type consumeFlags struct {
	from, group, format string
	partitions          []int32
	count               int64
	exit, uncommitted   bool
	hasFrom             bool
}

func (a *app) consumeCommand() *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use: "consume TOPIC...", Short: "Print records", Args: takes(1, many), ValidArgsFunction: a.completing(topicNames),
		Long: `Print records from the start of the topics, and wait for more until Ctrl-C.
A pipe or file gets the exact bytes. A terminal gets control characters spelled out.

` + positionHelp + `

A LAYOUT is text with \n, \t and these:
  %k key   %v value   %t topic   %p partition   %o offset   %d time in ms
  %h{%k=%v } each header   %v{hex}   %v{base64}   %d{strftime[%F %T]}`,
		Example: `  klamm consume orders
  klamm consume orders --from -10 --exit
  klamm consume orders --from 15m --format '%p:%o %k=%v\n'
  klamm consume orders --group billing --count 100 --json`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPositive(cmd, "count") },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.from, "from", "o", "start", "the `POSITION` to start at; a group's committed offsets come first")
	flags.BoolVarP(&f.exit, "exit", "e", false, "stop where the topics end now")
	flags.Int64VarP(&f.count, "count", "n", 0, "stop after `NUMBER` records")
	flags.Int32SliceVarP(&f.partitions, "partition", "p", nil, "read only these partitions, as `NUMBER,...`")
	flags.StringVarP(&f.group, "group", "g", "", "join the group `NAME`, and commit what was printed")
	flags.BoolVar(&f.uncommitted, "uncommitted", false, "include the records of open and aborted transactions")
	flags.StringVarP(&f.format, "format", "f", `%v\n`, "the `LAYOUT` of each record")
	flags.BoolVar(&a.json, "json", false, "print each record as a line of JSON")
	completeFlag(cmd, "from", "start", "end")
	cmd.MarkFlagsMutuallyExclusive("group", "partition")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return a.lasting(cmd, func(ctx context.Context, s *session, topics []string) error {
		ctx, stop := interruptible(ctx)
		defer stop()
		f.hasFrom = flags.Changed("from")
		c, err := s.newConsumer(ctx, unique(topics), f)
		if err != nil {
			return err
		}
		defer c.reader.Close()
		return errors.Join(c.run(ctx), c.commit(ctx))
	})
}

type consumer struct {
	*session
	consumeFlags
	reader    *kgo.Client
	formatter *kgo.RecordFormatter
	out       *bufio.Writer
	printed   int64
	unread    map[partitionID]span // what --exit still waits for
	warned    bool

	// known holds the topics as they were at topicsChecked, with only the partitions that are read.
	known         kadm.TopicDetails
	topicsChecked time.Time
	// places is where each partition is first read, and firstCommits is what the group had committed then. Neither changes.
	places       map[partitionID]place
	firstCommits kadm.OffsetResponses

	mu sync.Mutex // kgo assigns a group's partitions on a goroutine of its own.
	// next is the offset that is due in each partition, by which a gap is noticed.
	next map[partitionID]int64
}

func (s *session) newConsumer(ctx context.Context, names []string, f consumeFlags) (*consumer, error) {
	c := &consumer{session: s, consumeFlags: f, out: bufio.NewWriterSize(s.Out, 64<<10)}
	from, err := parsePosition(f.from, time.Now())
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	if c.formatter, err = kgo.NewRecordFormatter(f.format); err != nil {
		return nil, fmt.Errorf("--format %q: %w; see klamm consume --help", f.format, err)
	}
	ctx, cancel := s.step(ctx)
	defer cancel()
	topics, err := s.topics(ctx, names...)
	if err != nil {
		return nil, err
	}
	if err := keepPartitions(topics, f.partitions); err != nil {
		return nil, err
	}
	c.known = topics
	c.topicsChecked = time.Now()
	if err := c.findStarts(ctx, from); err != nil {
		return nil, err
	}
	c.reader, err = s.newClient(c.options(from)...)
	return c, err
}

func (c *consumer) options(from position) []kgo.Opt {
	// Markers are kept because one may be the last thing before the end.
	opts := []kgo.Opt{kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())}
	if !c.uncommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if c.group != "" {
		return append(opts, kgo.ConsumeTopics(c.known.Names()...), kgo.ConsumerGroup(c.group), kgo.AutoCommitMarks(),
			kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()), kgo.AdjustFetchOffsetsFn(c.startAssigned(from)))
	}
	offsets := map[string]map[int32]kgo.Offset{}
	for name, t := range c.known {
		offsets[name] = map[int32]kgo.Offset{}
		for p := range t.Partitions {
			id := partitionID{name, p}
			if _, unread := c.unread[id]; unread || !c.exit {
				offsets[name][p] = c.firstOffset(id, from)
			}
		}
	}
	return append(opts, kgo.ConsumePartitions(offsets))
}

func (c *consumer) finished() bool {
	return c.exit && len(c.unread) == 0 || c.count > 0 && c.printed == c.count
}

func (c *consumer) run(ctx context.Context) error {
	for !c.finished() {
		poll, cancel := context.WithTimeout(ctx, idleCheck)
		fetches := c.reader.PollFetches(poll)
		cancel()
		if err := c.printAll(fetches); err != nil || ctx.Err() != nil {
			return err
		}
		if err := c.check(ctx, fetches); err != nil {
			return err
		}
		if !c.finished() && time.Since(c.topicsChecked) > topicCheck {
			if err := c.checkTopics(ctx, fetches.NumRecords() == 0); err != nil {
				return err
			}
		}
		if fetches.NumRecords() == 0 {
			if err := c.idle(ctx); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
	return nil
}

// check returns the errors that kgo does not get over by itself.
func (c *consumer) check(ctx context.Context, fetches kgo.Fetches) error {
	for _, e := range fetches.Errors() {
		_, lost := errors.AsType[*kgo.ErrDataLoss](e.Err)
		_, rejoining := errors.AsType[*kgo.ErrGroupSession](e.Err)
		switch {
		case errors.Is(e.Err, context.DeadlineExceeded):
		case lost || rejoining && transient(e.Err):
			c.remark("klamm: %v", e.Err)
		case errors.Is(e.Err, kerr.UnknownTopicID):
			return cmp.Or(c.checkTopics(ctx, false), c.topicGone(e.Topic, "deleted"))
		case e.Topic == "":
			return failure("group", c.group, e.Err, "")
		default:
			return failure("topic", e.Topic, e.Err, "")
		}
	}
	return nil
}

func (c *consumer) idle(ctx context.Context) error {
	if cause := c.unreachable.Load(); cause != nil && !c.warned {
		c.warned = true
		c.remark("klamm: still trying: %v", *cause)
	}
	if !c.exit {
		return nil
	}
	return c.skipInvisible(ctx)
}

// printAll marks records for the group only once they have been written.
func (c *consumer) printAll(fetches kgo.Fetches) error {
	var taken []*kgo.Record
	var buf []byte
	fetches.EachPartition(c.noteFetched)
	for r := range fetches.RecordsAll() {
		if c.finished() {
			break
		}
		if c.exit && !c.advance(partitionID{r.Topic, r.Partition}, r.Offset) {
			continue
		}
		if taken = append(taken, r); r.Attrs.IsControl() {
			continue
		}
		c.printed++
		// A failed write fails the Flush too.
		switch {
		case c.json:
			_ = writeJSON(c.out, toJSON(r), "")
		case c.OutTerminal:
			_, _ = c.out.WriteString(escape(string(c.formatter.AppendRecord(nil, r)), layout))
		default:
			buf = c.formatter.AppendRecord(buf[:0], r)
			_, _ = c.out.Write(buf)
		}
	}
	if err := c.out.Flush(); err != nil {
		return err
	}
	c.reader.MarkCommitRecords(taken...)
	return nil
}

func (c *consumer) commit(ctx context.Context) error {
	if c.group == "" {
		return nil
	}
	ctx, cancel := c.step(context.WithoutCancel(ctx))
	defer cancel()
	return failure("group", c.group, c.reader.CommitMarkedOffsets(ctx), "")
}

// transient reports whether a group's error ends with the next rebalance.
func transient(err error) bool {
	code, coded := errors.AsType[*kerr.Error](err)
	return !coded || code.Retriable || isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress)
}
