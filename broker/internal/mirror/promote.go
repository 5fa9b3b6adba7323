package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// stillTime is how long the source's ends must not have moved before a promotion. A mirror cannot stop the source's producers, so
// this is its only sign that they have been stopped.
const stillTime = 10 * time.Second

// readiness is the outcome of comparing some topics with their source.
type readiness struct {
	compared private.MirrorFindings
	// obstacles say why a promotion would lose records, or might.
	obstacles []string
	// wait is how much longer it takes to show that the ends which have moved last are standing still.
	wait time.Duration
}

// promote carries out a planned cut-over, unless it would lose anything. A dry run also copies the group offsets, which does no harm.
func (m *Manager) promote(ctx context.Context, from *source, args private.AlterMirrorArgs) (outcome private.MirrorOutcome, err error) {
	if _, _, err := m.targets(args); err != nil {
		return outcome, err
	}
	synced := m.followSource(ctx, from, nil)
	if len(synced.problems) > 0 && len(args.Topics) == 0 {
		return outcome, refuseToPromote(synced.problems)
	}
	mirror, topics, err := m.targets(args)
	if err != nil {
		return outcome, err
	}
	if len(topics) == 0 {
		args.Found = new(private.MirrorFindings)
		return m.decide(ctx, args)
	}

	ready := m.compare(ctx, from, mirror, topics)
	if args.DryRun && ready.wait > 0 {
		return private.MirrorOutcome{Topics: namesOf(topics), Notes: ready.obstacles, WaitMs: ready.wait.Milliseconds() + 1}, nil
	}
	if len(ready.obstacles) > 0 {
		return outcome, refuseToPromote(ready.obstacles)
	}
	notes, err := m.copyOffsetsEverywhere(ctx, mirror, namesOf(topics))
	if err != nil {
		return outcome, refuseToPromote([]string{err.Error()})
	}
	// A producer may have written while the offsets were being copied.
	ready = m.compare(ctx, from, mirror, topics)
	if len(ready.obstacles) > 0 {
		return outcome, refuseToPromote(ready.obstacles)
	}

	args.Found = &ready.compared
	outcome, err = m.decide(ctx, args)
	outcome.Notes = slices.Concat(synced.problems, synced.notes, notes)
	return outcome, err
}

func refuseToPromote(reasons []string) error {
	return refusal(errors.New("nothing was promoted: " + summarize(reasons)))
}

// compare asks the source where its logs end, and then the leaders here what they have.
func (m *Manager) compare(ctx context.Context, from *source, mirror *image.Mirror, topics []*image.Topic) (ready readiness) {
	view, err := from.look(ctx, mirror, namesOf(topics))
	if err != nil {
		return readiness{obstacles: []string{err.Error()}}
	}
	var ends []*offsetQuery
	for _, t := range topics {
		source, err := view.topic(t.Name, t.Mirror.SourceCluster, t.Mirror.SourceID)
		if err == nil && (len(source.Partitions) != len(t.Partitions) || slices.Contains(partitionsOf(source), nil)) {
			err = fmt.Errorf("it has %d partitions here, and %d on the source", len(t.Partitions), len(source.Partitions))
		}
		if err != nil {
			return readiness{obstacles: []string{fmt.Sprintf("topic %s: %v", t.Name, err)}}
		}
		ready.compared.Topics = append(ready.compared.Topics, sourceTopic(source, nil))
		for _, p := range partitionsOf(source) {
			ends = append(ends, &offsetQuery{topic: t.Name, partition: p.Partition, leader: p.Leader, leaderEpoch: p.LeaderEpoch})
		}
	}
	listOffsets(from.offsetsFrom(ctx, view.client), logEndOffset(), ends)

	described, err := m.Describe(ctx, private.DescribeMirrorsArgs{Mirror: mirror.Name})
	if err != nil {
		return readiness{obstacles: []string{err.Error()}}
	}
	here := map[string][]private.MirrorPartition{}
	for _, t := range described.Mirrors[0].Topics {
		here[t.Name] = t.Partitions
	}
	for _, end := range ends {
		var p private.MirrorPartition
		if int(end.partition) < len(here[end.topic]) {
			p = here[end.topic][end.partition]
		}
		ready.judge(end, p)
	}
	return ready
}

// judge notes the first reason for which a partition is not ready, given the end of its log on the source.
func (r *readiness) judge(end *offsetQuery, p private.MirrorPartition) {
	still, reason := time.Duration(p.StillMs)*time.Millisecond, ""
	switch {
	case end.err != nil:
		still, reason = stillTime, "cannot find its end on the source: "+end.err.Error()
	case p.End == nil || p.SourceEnd == nil:
		reason = "its leader here has not heard from the source yet"
		if p.Obstacle != "" {
			reason = p.Obstacle
		}
	case *p.End != end.offset:
		reason = fmt.Sprintf("it ends at offset %d here, and at %d on the source", *p.End, end.offset)
	case p.OpenTransactions:
		reason = "a transaction is open on the source"
	case still < stillTime:
		reason = fmt.Sprintf("its end on the source is known to have stood still for only %s of %s", still.Round(time.Second/10), stillTime)
	case p.Obstacle != "":
		reason = p.Obstacle
	default:
		return
	}
	r.wait = max(r.wait, stillTime-still)
	r.obstacles = append(r.obstacles, fmt.Sprintf("partition %d of %s: %s", end.partition, end.topic, reason))
}

// copyOffsetsEverywhere has each coordinator copy its groups' offsets of the topics, and fails unless all of them have.
func (m *Manager) copyOffsetsEverywhere(ctx context.Context, mirror *image.Mirror, topics []string) (notes []string, err error) {
	if mirror.Groups == "" {
		return nil, nil
	}
	return m.askCoordinators(ctx, private.AlterMirrorArgs{Action: private.MirrorCopyOffsets, Mirror: mirror.Name, Topics: topics})
}

// askCoordinators has every broker act for the groups that it coordinates, and fails unless that has covered all groups.
func (m *Manager) askCoordinators(ctx context.Context, args private.AlterMirrorArgs) (notes []string, err error) {
	img := m.Images.Current()
	offsets := img.Topic(systopic.Offsets)
	if offsets == nil {
		return nil, fmt.Errorf("%s does not exist yet", systopic.Offsets)
	}

	m.Controller.Announce(ctx, img.Index())
	answers, missing := askBrokers(ctx, m, args, func() (private.MirrorOutcome, error) { return m.AlterForPeer(ctx, args) })
	for _, broker := range missing {
		if !broker.Down {
			return nil, fmt.Errorf("broker %d could not update the group offsets: %s", broker.Broker, broker.Reason)
		}
	}

	for index, p := range offsets.Partitions {
		if !slices.Contains(answers[p.Leader].Coordinated, int32(index)) {
			return nil, fmt.Errorf("partition %d of %s has no settled leader to update its groups' offsets", index, systopic.Offsets)
		}
	}
	for _, answer := range answers {
		notes = append(notes, answer.Notes...)
	}
	slices.Sort(notes)
	return notes, nil
}
