package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/broker/internal/pattern"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	groupsPerRequest = 500
	// offsetsPerCommit keeps a commit well below the size of a batch.
	offsetsPerCommit = 1000
	// firstOffsetFetchWithIDs is the version of OffsetFetch that names topics by their IDs.
	firstOffsetFetchWithIDs = 10
)

// groupSync is one copy of the offsets of the groups that this broker coordinates.
type groupSync struct {
	findings
	r      *runner
	img    *image.Image
	mirror *image.Mirror
	// final is set for the copy that a promotion relies on.
	final bool
	// topics holds the topics whose offsets are copied, by their names and by their IDs on the source.
	topics     map[string]*image.Topic
	bySourceID map[[16]byte]*image.Topic
	// ends holds the high watermarks that have been looked up. One that is a little old only lowers an offset further.
	ends map[image.PartitionRef]*offsetQuery
	// byName is set once the source has given offsets without their topics' IDs.
	byName bool
}

// copyOffsets returns the partitions of __consumer_offsets whose groups it has looked after. Promoted is nil for a periodic copy, and
// names the topics for the last one before they are promoted.
func (r *runner) copyOffsets(ctx context.Context, promoted []string) (found findings, coordinated []int32) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	select {
	case r.syncing <- struct{}{}:
		defer func() { <-r.syncing }()
	case <-ctx.Done():
		return findings{problems: []string{"an earlier copy of the group offsets is still under way"}}, nil
	}

	s := groupSync{
		r: r, img: r.m.image.Load(), final: promoted != nil,
		topics: map[string]*image.Topic{}, bySourceID: map[[16]byte]*image.Topic{}, ends: map[image.PartitionRef]*offsetQuery{},
	}
	s.mirror, coordinated = s.img.Mirror(r.name), r.m.Groups.LedPartitions()
	if s.mirror == nil || s.mirror.Groups == "" || len(coordinated) == 0 {
		return findings{}, coordinated
	}
	for _, t := range copying(s.img, r.name) {
		if _, isPromoted := slices.BinarySearch(promoted, t.Name); isPromoted || !s.final {
			s.topics[t.Name], s.bySourceID[t.Mirror.SourceID] = t, t
		}
	}
	if s.final && len(s.topics) < len(promoted) {
		return findings{problems: []string{"its metadata does not show all these topics as being copied; try again"}}, nil
	}
	if err := s.run(ctx, coordinated); err != nil {
		s.problem("group offsets: " + err.Error())
	}
	return s.findings, coordinated
}

// listGroups returns the source's groups that match, sorted by name. After an error, those of some brokers are missing.
func listGroups(
	ctx context.Context, s *source, client *kgo.Client, matching pattern.Pattern,
) (groups []kmsg.ListGroupsResponseGroup, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, shard := range client.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		if shard.Err != nil {
			err = s.failed(shard.Err)
			continue
		}
		resp := shard.Resp.(*kmsg.ListGroupsResponse)
		err = cmp.Or(err, sourceError(resp.ErrorCode))
		for _, g := range resp.Groups {
			if matching.Matches(g.Group) {
				groups = append(groups, g)
			}
		}
	}
	slices.SortFunc(groups, func(a, b kmsg.ListGroupsResponseGroup) int { return strings.Compare(a.Group, b.Group) })
	return slices.CompactFunc(groups, func(a, b kmsg.ListGroupsResponseGroup) bool { return a.Group == b.Group }), err
}

func (s *groupSync) run(ctx context.Context, coordinated []int32) error {
	matching, err := pattern.Compile(s.mirror.Groups)
	if err != nil || len(s.topics) == 0 {
		return err
	}
	client, err := s.r.source.connect(s.mirror)
	if err != nil {
		return err
	}

	listed, listErr := listGroups(ctx, s.r.source, client, matching)
	listed = slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool {
		if !slices.Contains(coordinated, s.r.m.Groups.PartitionOf(g.Group)) {
			return true
		}
		isShare := strings.EqualFold(g.GroupType, "share")
		if isShare {
			s.note(fmt.Sprintf("group %.200q is not copied: it is a share group", g.Group))
		}
		return isShare
	})
	if s.final {
		listed, err = s.withCopiedGroups(ctx, listed)
		if err != nil {
			return err
		}
	}
	for chunk := range slices.Chunk(listed, groupsPerRequest) {
		if err := s.copyGroups(ctx, client, chunk); err != nil {
			return err
		}
	}
	return listErr
}

// withCopiedGroups adds the groups that have been copied before. A source leaves a group out of its list without any error while the
// group has no coordinator, or once the mirror may not describe it. Only a request for that group's offsets shows the fault.
func (s *groupSync) withCopiedGroups(ctx context.Context, listed []kmsg.ListGroupsResponseGroup) ([]kmsg.ListGroupsResponseGroup, error) {
	copied, err := s.r.m.Groups.ListMirrored(ctx, s.topics)
	for _, g := range listed {
		delete(copied, g.Group)
	}
	for name := range copied {
		listed = append(listed, kmsg.ListGroupsResponseGroup{Group: name})
	}
	return listed, err
}

func (s *groupSync) copyGroups(ctx context.Context, client *kgo.Client, groups []kmsg.ListGroupsResponseGroup) error {
	offsets, err := s.readOffsets(ctx, client, groups)
	if err != nil {
		return err
	}
	if err := s.dropReplaced(ctx, offsets); err != nil {
		return err
	}
	s.r.m.findOwnOffsets(ctx, s.img, inspect.HighWatermark, offsets, s.ends)

	for _, g := range groups {
		if len(offsets[g.Group]) == 0 {
			continue
		}
		if s.final && g.GroupState != "" && g.GroupState != "Empty" && g.GroupState != "Dead" {
			s.note(fmt.Sprintf("group %.200q still has members on the source; what they commit from now on is not copied", g.Group))
		}
		if err := s.store(ctx, g.Group, offsets[g.Group]); err != nil {
			s.problem(fmt.Sprintf("group %.200q: %v", g.Group, err))
		}
	}
	return nil
}

// readOffsets returns the offsets that groups have on the mirror's topics. The last copy waits for none, and so refuses an offset that
// a transaction is about to replace (KIP-447).
func (s *groupSync) readOffsets(
	ctx context.Context, client *kgo.Client, groups []kmsg.ListGroupsResponseGroup,
) (map[string][]group.MirroredOffset, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.RequireStable = s.final
	for _, g := range groups {
		req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: g.Group, MemberEpoch: -1})
	}

	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	offsets := map[string][]group.MirroredOffset{}
	for _, shard := range client.RequestSharded(ctx, req) {
		if shard.Err != nil {
			s.problem("group offsets: " + s.r.source.failed(shard.Err).Error())
			continue
		}
		resp := shard.Resp.(*kmsg.OffsetFetchResponse)
		s.byName = s.byName || resp.Version < firstOffsetFetchWithIDs
		for _, g := range resp.Groups {
			read, err := s.offsetsIn(g)
			if err != nil {
				s.problem(fmt.Sprintf("group %.200q: %v", g.Group, err))
			}
			offsets[g.Group] = read
		}
	}
	return offsets, ctx.Err()
}

func (s *groupSync) offsetsIn(g kmsg.OffsetFetchResponseGroup) (offsets []group.MirroredOffset, err error) {
	err = sourceError(g.ErrorCode)
	for _, topic := range g.Topics {
		here := s.topics[topic.Topic]
		if topic.TopicID != [16]byte{} {
			here = s.bySourceID[topic.TopicID]
		}
		for _, p := range topic.Partitions {
			switch {
			case here.Partition(p.Partition) == nil:
			case p.ErrorCode != 0:
				err = sourceError(p.ErrorCode)
			case p.Offset >= 0:
				offset := group.MirroredOffset{TopicID: here.ID, Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
				if p.Metadata != nil {
					offset.Metadata = *p.Metadata
				}
				offsets = append(offsets, offset)
			}
		}
	}
	return offsets, err
}

// dropReplaced removes the offsets that may belong to another topic of the same name, since older sources give no IDs with them.
// The metadata is read after the offsets, so it shows any replacement that they could reflect.
func (s *groupSync) dropReplaced(ctx context.Context, offsets map[string][]group.MirroredOffset) error {
	used := map[[16]byte]bool{}
	var names []string
	for _, ofGroup := range offsets {
		for _, o := range ofGroup {
			if !used[o.TopicID] {
				used[o.TopicID], names = true, append(names, s.img.TopicByID(o.TopicID).Name)
			}
		}
	}
	if len(names) == 0 || !s.byName {
		return nil
	}
	view, err := s.r.source.look(ctx, s.mirror, names)
	if err != nil {
		return err
	}

	for _, name := range names {
		t := s.topics[name]
		if _, err := view.topic(name, t.Mirror.SourceCluster, t.Mirror.SourceID); err != nil {
			s.problem(fmt.Sprintf("the group offsets of topic %s: %v", name, err))
			used[t.ID] = false
		}
	}
	for name, ofGroup := range offsets {
		offsets[name] = slices.DeleteFunc(ofGroup, func(o group.MirroredOffset) bool { return !used[o.TopicID] })
	}
	return nil
}

// findOwnOffsets looks up in this cluster an offset of each partition on which a group has one, unless found already has it.
func (m *Manager) findOwnOffsets(
	ctx context.Context, img *image.Image, kind inspect.OffsetKind,
	offsets map[string][]group.MirroredOffset, found map[image.PartitionRef]*offsetQuery,
) {
	queries := map[protocol.TopicPartition]*offsetQuery{}
	for _, ofGroup := range offsets {
		for _, o := range ofGroup {
			ref := image.PartitionRef{TopicID: o.TopicID, Partition: o.Partition}
			if found[ref] != nil {
				continue
			}
			t := img.TopicByID(o.TopicID)
			found[ref] = &offsetQuery{topic: t.Name, partition: o.Partition, leaderEpoch: t.Partitions[o.Partition].LeaderEpoch}
			queries[protocol.TopicPartition{Topic: t.Name, Partition: o.Partition}] = found[ref]
		}
	}

	view := inspect.Open(img, m.DialBroker).WithReplicas(m.Replicas)
	defer view.Close()
	for tp, answer := range view.FencedOffsets(ctx, slices.Collect(maps.Keys(queries)), kind) {
		q := queries[tp]
		q.offset, q.offsetEpoch, q.err = answer.Offset, answer.LeaderEpoch, answer.Err
	}
}

// store commits a group's offsets. One that is past the records here is lowered to their end: after a failover other records will
// get those offsets, and the group must not skip them.
func (s *groupSync) store(ctx context.Context, name string, offsets []group.MirroredOffset) (err error) {
	known := offsets[:0]
	for _, o := range offsets {
		end := s.ends[image.PartitionRef{TopicID: o.TopicID, Partition: o.Partition}]
		switch {
		case end.err != nil:
			err = fmt.Errorf("cannot find the end of partition %d of %s here: %w", end.partition, end.topic, end.err)
			continue
		case o.Offset > end.offset:
			o.Offset, o.LeaderEpoch = end.offset, end.offsetEpoch
		case o.LeaderEpoch >= end.leaderEpoch:
			// Until the partition's epoch has been raised, a consumer with this one would ignore the partition's metadata.
			o.LeaderEpoch = unknown
		}
		known = append(known, o)
	}

	skipped := false
	for chunk := range slices.Chunk(known, offsetsPerCommit) {
		inUse, storeErr := s.r.m.Groups.StoreMirrored(ctx, name, chunk)
		skipped, err = skipped || inUse, errors.Join(err, storeErr)
	}
	if skipped {
		s.note(fmt.Sprintf("group %.200q has members here, or offsets that were committed here, which are left as they are", name))
	}
	return err
}
