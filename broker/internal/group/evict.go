package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	// maxEvictions bounds the groups that one request deletes.
	maxEvictions = 64

	// A set of related groups counts as leaked by a faulty program if it has at least minLeakedGroups, and takes
	// at least one part in leakedShareDivisor of what the limit leaves to its shard.
	minLeakedGroups    = 8
	leakedShareDivisor = 10

	// familyIdleTime is the longest that a leaked group must have been idle before it is evicted.
	familyIdleTime = time.Hour
	// defaultIdleTime is how long any other group must have been idle.
	defaultIdleTime = 24 * time.Hour
)

// checkCanCreateGroup checks that the sender may create a group, and evicts an abandoned one if the shard is full.
// Each shard has an equal part of max.groups.
func (s *shard) checkCanCreateGroup(id string) error {
	limit := s.groupLimit()
	if len(s.groups) >= limit && !s.evictAbandoned(id, int64(limit), func(*group) int64 { return 1 }) {
		err := protocol.Errorf(kerr.GroupMaxSizeReached, "this partition of %s has %d groups, its part of max.groups (%d)",
			systopic.Offsets, limit, s.opts.Config().MaxGroups)
		s.limits.groupRefusals.Note(s.opts.Log, s.sender, err)
		return err
	}
	return s.checkMemory(s.limits.memory.Owner(s.sender, id), id, int64(groupBytes+len(id)), kerr.GroupMaxSizeReached)
}

func (s *shard) groupLimit() int { return (s.opts.Config().MaxGroups-1)/s.shardCount() + 1 }

func (s *shard) shardCount() int {
	if topic := s.image.Topic(systopic.Offsets); topic != nil {
		return len(topic.Partitions)
	}
	return 1
}

// relatedGroups is a set of groups without members that have similar names, or the same owner. A program that makes
// a new group at each start leaves such a set behind.
type relatedGroups struct {
	count       int
	weight      int64 // Their use of the limit that was reached: a number of groups, or of bytes.
	longestIdle *group
}

// relationKey has exactly one field set.
type relationKey struct {
	family uint64
	owner  fairshare.Owner
}

func (r *relatedGroups) add(g *group, weight int64) {
	r.count++
	r.weight += weight
	if r.longestIdle == nil || g.activeMs < r.longestIdle.activeMs {
		r.longestIdle = g
	}
}

func (r *relatedGroups) outweighs(other *relatedGroups) bool {
	if other == nil {
		return true
	}
	if r.weight != other.weight {
		return r.weight > other.weight
	}
	return r.longestIdle.activeMs < other.longestIdle.activeMs
}

// evictAbandoned deletes one unused group to make room for the group newGroupID, and reports whether it did.
// shardLimit is the shard's part of the limit that was reached, in the unit of weigh.
//
// A group that stores nothing goes first. Otherwise the candidate is the longest idle of the heaviest set of related
// groups, so the program that leaked them is the one that pays. Owners are forgotten at a failover, which is why
// names relate groups too.
func (s *shard) evictAbandoned(newGroupID string, shardLimit int64, weigh func(*group) int64) bool {
	sets := map[relationKey]*relatedGroups{}
	var heaviest *relatedGroups
	addToSet := func(key relationKey, g *group) {
		if sets[key] == nil {
			sets[key] = &relatedGroups{}
		}
		sets[key].add(g, weigh(g))
		if sets[key].outweighs(heaviest) {
			heaviest = sets[key]
		}
	}

	for _, g := range s.groups {
		if g.id == newGroupID || g.inUse() {
			continue
		}
		if len(g.offsets) == 0 && !g.membership.storesProgress() {
			g.delete()
			return true
		}
		addToSet(relationKey{family: g.family}, g)
		if g.owner != (fairshare.Owner{}) {
			addToSet(relationKey{owner: g.owner}, g)
		}
	}
	if heaviest == nil {
		return false
	}

	// TrustedMs is 0 while this broker's clock is in doubt, and then no group has been idle for long enough.
	candidate := heaviest.longestIdle
	idle := time.Duration(s.opts.Clock.TrustedMs()-candidate.activeMs) * time.Millisecond
	if idle < heaviest.requiredIdleTime(newGroupID, shardLimit) {
		return false
	}

	s.limits.evicted.Add(1)
	s.limits.evictionLog.Warn().Str("group", candidate.id).Int("like_it", heaviest.count).
		Msg("deleting an abandoned group and its offsets before their retention, to make room for another group")
	candidate.delete()
	return true
}

// requiredIdleTime returns how long the longest idle of the set must have been unused to count as abandoned. Having no
// members proves nothing: Flink, Spark and every consumer that assigns its own partitions commit without joining.
func (r *relatedGroups) requiredIdleTime(newGroupID string, shardLimit int64) time.Duration {
	leaked := r.count >= minLeakedGroups && r.weight >= shardLimit/leakedShareDivisor
	candidate := r.longestIdle
	switch {
	case !leaked:
		return defaultIdleTime
	case candidate.family == fairshare.Family(newGroupID):
		// The program that leaks groups is refused while its own are fresh.
		return familyIdleTime
	}

	// A group that was used once goes at once, so that a burst of them locks nobody out. One that was used for
	// some time may be between two commits, and must have been silent for just as long.
	usedFor := time.Duration(candidate.activeMs-candidate.firstActiveMs) * time.Millisecond
	return min(usedFor, familyIdleTime)
}
