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
	// A group yields to another of its own family once it has been idle for familyIdleTime. One that is the only
	// one of its family yields after loneIdleTime.
	familyIdleTime = time.Hour
	loneIdleTime   = 24 * time.Hour
)

// admitGroup says whether a client may start a group. Each shard has an equal part of max.groups.
func (s *shard) admitGroup(id string) error {
	part := s.groupLimit()
	if len(s.groups) >= part && !s.evictAbandoned(id, func(*group) int64 { return 1 }) {
		err := protocol.Errorf(kerr.GroupMaxSizeReached, "this partition of %s has %d groups, its part of max.groups (%d)",
			systopic.Offsets, part, s.opts.Config().MaxGroups)
		s.limits.groupRefusals.Note(s.opts.Log, s.sender, err)
		return err
	}
	return s.checkMemory(s.limits.memory.Owner(s.sender, id), id, int64(groupBytes+len(id)), kerr.GroupMaxSizeReached)
}

func (s *shard) groupLimit() int {
	shards := 1
	if t := s.image.Topic(systopic.Offsets); t != nil {
		shards = len(t.Partitions)
	}
	return (s.opts.Config().MaxGroups-1)/shards + 1
}

// crowd is the idle groups that one faulty program may have left behind.
type crowd struct {
	groups int
	weight int64
	oldest *group
}

// evictAbandoned deletes one idle group to make room for the group called newcomer, and reports whether it did.
//
// A group that stores nothing goes first. Otherwise the one that has been idle longest goes, out of the heaviest crowd:
// groups with like names, or with the same owner. So a program that makes a group at each start pays with its own, and
// is refused while those are fresh. Families need no owners, and so still work after a load.
func (s *shard) evictAbandoned(newcomer string, weigh func(*group) int64) bool {
	type crowdKey struct {
		family uint64
		owner  fairshare.Owner
	}
	crowds, heaviest := map[crowdKey]*crowd{}, &crowd{}
	join := func(key crowdKey, g *group) {
		c := crowds[key]
		if c == nil {
			c = &crowd{oldest: g}
			crowds[key] = c
		}
		c.groups++
		c.weight += weigh(g)
		if g.activeMs < c.oldest.activeMs {
			c.oldest = g
		}
		if c.weight > heaviest.weight || c.weight == heaviest.weight && c.oldest.activeMs < heaviest.oldest.activeMs {
			heaviest = c
		}
	}
	for _, g := range s.groups {
		switch {
		case g.id == newcomer || g.inUse():
		case len(g.offsets) == 0 && (g.share == nil || len(g.share.states) == 0):
			g.delete()
			return true
		default:
			join(crowdKey{family: g.family}, g)
			if g.owner != (fairshare.Owner{}) {
				join(crowdKey{owner: g.owner}, g)
			}
		}
	}
	if heaviest.oldest == nil || !heaviest.yieldsTo(newcomer) {
		return false
	}
	s.limits.evicted.Add(1)
	s.limits.evictionLog.Warn().Str("group", heaviest.oldest.id).Int("like_it", heaviest.groups).
		Msg("deleting an abandoned group and its offsets before their retention, to make room for another group")
	heaviest.oldest.delete()
	return true
}

func (c *crowd) yieldsTo(newcomer string) bool {
	idle := time.Duration(c.oldest.shard.opts.Clock.TrustedMs()-c.oldest.activeMs) * time.Millisecond
	switch {
	case c.groups == 1:
		return idle >= loneIdleTime
	case c.oldest.family == fairshare.Family(newcomer):
		return idle >= familyIdleTime
	}
	return true
}
