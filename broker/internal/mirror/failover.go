package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// raiseTimeout is all that silent brokers add to the answer to a failover. They do not hold up the failover itself.
const raiseTimeout = 5 * time.Second

// failover makes copies writable as they are.
//
// A log's start follows the source's at once, and group offsets only at each sync. So an application that deletes what it has read
// leaves its copied offset below the start. Its consumer would get OFFSET_OUT_OF_RANGE, and by default go on at the log's end, past
// records that it has never read. Such offsets are therefore raised to the start, once that has stopped following.
func (m *Manager) failover(ctx context.Context, args private.AlterMirrorArgs) (private.MirrorOutcome, error) {
	outcome, err := m.decide(ctx, args)
	img := m.Images.Current()
	mirror := img.Mirror(args.Mirror)
	if err != nil || args.DryRun || mirror == nil || mirror.Groups == "" || img.Topic(systopic.Offsets) == nil {
		return outcome, err
	}

	ctx, cancel := context.WithTimeout(ctx, raiseTimeout)
	defer cancel()
	raise := private.AlterMirrorArgs{Action: private.MirrorRaiseOffsets, Mirror: args.Mirror, Topics: args.Topics}
	if _, err := m.askCoordinators(ctx, raise); err != nil {
		outcome.Notes = append(outcome.Notes,
			fmt.Sprintf("a group offset may lie below the start of its log, so run failover again before consumers start: %v", err))
	}
	return outcome, nil
}

// raiseOffsets raises to the start of its log each copied offset that lies below it, for the groups that this broker coordinates.
func (m *Manager) raiseOffsets(ctx context.Context, args private.AlterMirrorArgs) (outcome private.MirrorOutcome, err error) {
	img, topics := m.image.Load(), map[string]*image.Topic{}
	named := slices.Sorted(slices.Values(args.Topics))
	for _, t := range img.MirroredTopics(args.Mirror) {
		if _, isNamed := slices.BinarySearch(named, t.Name); isNamed || len(named) == 0 {
			topics[t.Name] = t
		}
	}
	outcome.Coordinated = m.Groups.LedPartitions()
	copied, err := m.Groups.ListMirrored(ctx, topics)
	if err != nil {
		return outcome, err
	}
	starts := map[image.PartitionRef]*offsetQuery{}
	m.findOwnOffsets(ctx, img, inspect.LogStart, copied, starts)

	var problems []string
	for _, start := range starts {
		if start.err != nil {
			problems = append(problems, fmt.Sprintf("the start of partition %d of %s: %v", start.partition, start.topic, start.err))
		}
	}
	for name, offsets := range copied {
		for chunk := range slices.Chunk(raisedToStarts(offsets, starts), offsetsPerCommit) {
			if err := m.Groups.RaiseMirrored(ctx, name, chunk); err != nil {
				problems = append(problems, fmt.Sprintf("group %.200q: %v", name, err))
			}
		}
	}
	if len(problems) > 0 {
		return outcome, refusal(errors.New(summarize(sortedSet(problems))))
	}
	return outcome, nil
}

// raisedToStarts returns the new values of those offsets that lie below the starts of their logs.
func raisedToStarts(offsets []group.MirroredOffset, starts map[image.PartitionRef]*offsetQuery) (raised []group.MirroredOffset) {
	for _, o := range offsets {
		start := starts[image.PartitionRef{TopicID: o.TopicID, Partition: o.Partition}]
		if start.err == nil && o.Offset < start.offset {
			o.Offset, o.LeaderEpoch = start.offset, unknown
			raised = append(raised, o)
		}
	}
	return raised
}
