package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// fetchBytes is how much is read at a time. A transaction ends once its copies have maxTransactionBytes, or with the fetch.
	fetchBytes          = 1 << 20
	maxTransactionBytes = 8 << 20
	// kgo takes a limit on a batch's size only between these.
	minBatchBytes, maxBatchBytes = 512, 64 << 20
	// maxListedGone bounds Outcome.Gone.
	maxListedGone = 100

	abortTimeout  = 5 * time.Second
	minRetryDelay = 20 * time.Millisecond
	maxRetryDelay = time.Second
)

// Redrive copies a share group's dead letters to a topic, from where the last redrive ended.
type Redrive struct {
	Group    string
	From, To string // From is the dead-letter topic.
	// Timeout bounds each step, of which a redrive may take any number.
	Timeout time.Duration
	// DryRun counts, and neither writes nor keeps another redrive from running.
	DryRun bool
}

// Outcome is what a redrive has committed, also if it has then failed.
type Outcome struct {
	Redriven int64 `json:"redriven"`
	// Skipped counts the letters that hold no copy, and whose records have been deleted. Gone lists the first of those.
	Skipped int64    `json:"skipped"`
	Gone    []Origin `json:"gone,omitzero"`
}

// ProgressGroup returns the consumer group that holds the progress of a share group's redrives. It is also their transactional ID.
func ProgressGroup(shareGroup string) string { return shareGroup + protocol.RedriveSuffix }

// ClientOptions returns those that the client of Run needs. Its batches fit the target's max.message.bytes, or the default if the
// user may not see that setting.
func (r Redrive) ClientOptions(ctx context.Context, admin *kadm.Client) []kgo.Opt {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	options := []kgo.Opt{kgo.TransactionalID(ProgressGroup(r.Group))}
	target, _ := kadm.FirstE(admin.DescribeTopicConfigs(ctx, r.To))
	for _, setting := range target.Configs {
		if limit, err := strconv.Atoi(setting.MaybeValue()); err == nil && setting.Key == "max.message.bytes" {
			options = append(options, kgo.ProducerBatchMaxBytes(int32(min(max(limit, minBatchBytes), maxBatchBytes))))
		}
	}
	return options
}

// redriving is a Redrive under way.
type redriving struct {
	Redrive
	client             *kgo.Client
	letters, originals reader
	fromID             [16]byte
	outcome            Outcome
}

// Run redrives the letters that the topic has when it starts, so a record that dies again meanwhile is left for the next run.
func (r Redrive) Run(ctx context.Context, client *kgo.Client) (Outcome, error) {
	run := &redriving{Redrive: r, client: client, letters: reader{client: client}, originals: reader{client: client}}
	spans, err := run.plan(ctx)
	for _, span := range spans {
		for err == nil && span.from < span.end {
			span.from, err = run.step(ctx, span)
		}
	}
	return run.outcome, err
}

// span is the part of one partition of the dead-letter topic that is still to be redriven.
type span struct {
	partition int32
	from, end int64
}

func (r *redriving) plan(ctx context.Context) (spans []span, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	if r.To == r.From {
		return nil, fmt.Errorf("%s is the dead-letter topic itself", r.To)
	}
	admin := kadm.NewClient(r.client)
	topics, err := admin.ListTopics(ctx, r.From, r.To)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{r.From, r.To} {
		if err := topics[name].Err; err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
	}
	r.fromID = topics[r.From].ID

	// Taking the transactional ID ends an earlier run's transaction, so that the offsets that are read next are final.
	if !r.DryRun {
		if _, _, err := r.client.ProducerID(ctx); err != nil {
			return nil, fmt.Errorf("transactional ID %q: %w", ProgressGroup(r.Group), err)
		}
	}
	committed, err := admin.FetchOffsets(kadm.RequireStable(ctx), ProgressGroup(r.Group))
	if err := cmp.Or(err, committed.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("group %q: %w", ProgressGroup(r.Group), err)
	}
	starts, startsErr := admin.ListStartOffsets(ctx, r.From)
	ends, endsErr := admin.ListEndOffsets(ctx, r.From)
	if err := cmp.Or(startsErr, starts.Error(), endsErr, ends.Error()); err != nil {
		return nil, fmt.Errorf("topic %q: %w", r.From, err)
	}
	for partition := range int32(len(ends[r.From])) {
		from := max(starts[r.From][partition].Offset, committed[r.From][partition].At)
		spans = append(spans, span{partition, from, ends[r.From][partition].Offset})
	}
	return spans, nil
}

// step redrives a first part of a span in one transaction, and returns the offset after that part.
func (r *redriving) step(ctx context.Context, s span) (next int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	at := Origin{r.From, s.partition, s.from}
	if err := r.letters.fetch(ctx, at); err != nil {
		return 0, fmt.Errorf("read %v: %w", at, err)
	}

	var (
		copies []*kgo.Record
		gone   []Origin
		bytes  int
	)
	// Each original may take a fetch of its own, so half of the time is left for the transaction.
	began := time.Now()
	next = min(r.letters.next, s.end)
	for _, letter := range r.letters.records {
		isFull := bytes >= maxTransactionBytes || len(copies)+len(gone) > 0 && time.Since(began) > r.Timeout/2
		if letter.Offset >= s.end || isFull {
			next = min(next, letter.Offset)
			break
		}
		origin, isOurs := parseLetter(letter, r.Group)
		if !isOurs {
			continue
		}
		// Whoever may write to the dead-letter topic could name any record, and have it copied with this user's rights.
		if isBare(letter) && !isFromBroker(letter) && origin.Topic != r.To {
			if letter.Offset == s.from {
				return 0, fmt.Errorf("a client wrote the letter at %v, so its %v is copied to no other topic; reset group %s to pass it",
					at, origin, ProgressGroup(r.Group))
			}
			next = letter.Offset
			break
		}
		copied, err := r.recordOf(ctx, letter, origin)
		switch {
		case err != nil:
			return 0, fmt.Errorf("read the original at %v: %w", origin, err)
		case copied == nil:
			gone = append(gone, origin)
		default:
			copies, bytes = append(copies, copied), bytes+sizeOf(copied)
		}
	}

	// Without a copy there is no transaction. The next one passes over these letters too, or else the next run reads them again.
	if len(copies) > 0 && !r.DryRun {
		if err := r.commit(ctx, copies, s.partition, next); err != nil {
			return 0, err
		}
	}
	r.outcome.Redriven += int64(len(copies))
	r.outcome.Skipped += int64(len(gone))
	r.outcome.Gone = append(r.outcome.Gone, gone[:min(len(gone), maxListedGone-len(r.outcome.Gone))]...)
	return next, nil
}

// recordOf returns the record that a letter stands for, or nil if the letter has no copy of it and it has been deleted.
func (r *redriving) recordOf(ctx context.Context, letter *kgo.Record, origin Origin) (*kgo.Record, error) {
	if !isBare(letter) {
		return copyOf(letter, r.To), nil
	}
	original, err := r.originals.original(ctx, origin)
	if original == nil {
		return nil, err
	}
	// The original points into its fetch, which may be far larger.
	copied := copyOf(original, r.To)
	copied.Key, copied.Value = slices.Clone(copied.Key), slices.Clone(copied.Value)
	for i := range copied.Headers {
		copied.Headers[i].Value = slices.Clone(copied.Headers[i].Value)
	}
	return copied, nil
}

func sizeOf(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// commit writes the copies and the progress on a partition of the dead-letter topic, or neither.
func (r *redriving) commit(ctx context.Context, copies []*kgo.Record, partition int32, next int64) error {
	if err := r.client.BeginTransaction(); err != nil {
		return err
	}
	err := r.client.ProduceSync(ctx, copies...).FirstErr()
	if err != nil {
		err = fmt.Errorf("write to %s: %w", r.To, err)
	} else {
		err = r.commitOffset(ctx, partition, next)
	}
	if err == nil {
		return r.client.EndTransaction(ctx, kgo.TryCommit)
	}

	// A transaction that stayed open would hold up the target's read_committed consumers until its timeout.
	aborting, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	_ = r.client.EndTransaction(aborting, kgo.TryAbort)
	return err
}

// commitOffset adds an offset to the open transaction. kgo does that only for a member of the group, and joining would take seconds.
func (r *redriving) commitOffset(ctx context.Context, partition int32, next int64) error {
	name := ProgressGroup(r.Group)
	id, epoch, err := r.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := kmsg.AddOffsetsToTxnRequest{TransactionalID: name, ProducerID: id, ProducerEpoch: epoch, Group: name}
	added, err := add.RequestWith(ctx, r.client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(added.ErrorCode); err != nil {
		return fmt.Errorf("group %q: %w", name, err)
	}

	offset, commit := kmsg.NewTxnOffsetCommitRequestTopicPartition(), kmsg.NewPtrTxnOffsetCommitRequest()
	offset.Partition, offset.Offset = partition, next
	commit.TransactionalID, commit.Group, commit.ProducerID, commit.ProducerEpoch = name, name, id, epoch
	commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: r.From, TopicID: r.fromID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{offset}},
	}
	committed, err := commit.RequestWith(ctx, r.client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode); err != nil {
		return fmt.Errorf("commit to group %q: %w", name, err)
	}
	return nil
}
