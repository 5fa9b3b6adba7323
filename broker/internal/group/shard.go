package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// shard holds the groups of one partition. An empty one has no maps and no timer.
type shard struct {
	*coord.Shard
	opts *Options

	groups       map[string]*group
	transactions map[int64]map[*group]struct{} // the groups in which each producer has pending offsets
	expiry       *coord.Timer

	limits    *limits
	account   *fairshare.Account
	sender    fairshare.Client    // of the request being served
	grown     *group              // the one that this request has reserved memory for
	changing  map[*group]struct{} // to be measured
	measuring *coord.Timer

	image         *image.Image // the one that operations work from
	topicsVersion uint64       // rises when a topic appears, disappears or grows

	key, value []byte // scratch for encoding
}

func (s *shard) log() Log { return s.Log().(Log) }

// add registers a group. The caller gives it a protocol.
func (s *shard) add(g *group) *group {
	if s.groups == nil {
		s.groups = map[string]*group{}
	}
	s.groups[g.id] = g
	g.family = fairshare.Family(g.id)
	if s.image != nil { // not during a load
		g.markActive(s.nowMs())
		g.takeOwner()
		g.charge(int64(groupBytes + len(g.id)))
		s.scheduleExpiry()
	}
	return g
}

func (s *shard) addClassic(id string) *group {
	g := s.add(&group{shard: s, id: id})
	g.membership = newClassicGroup(g)
	return g
}

// catchUp moves the shard to the newest image. Every operation begins with it, so a client that has
// deleted a topic through this broker finds its offsets gone.
func (s *shard) catchUp() {
	old := s.image
	if s.image = s.Image(); s.image == old || len(s.groups) == 0 {
		return
	}
	var deleted map[string]bool
	for before, after := range s.image.ChangedTopics(old) {
		if before == nil || after == nil || len(before.Partitions) != len(after.Partitions) {
			s.topicsVersion++
		}
		if after == nil {
			if deleted == nil {
				deleted = map[string]bool{}
			}
			deleted[before.Name] = true
		}
	}
	if deleted != nil {
		for _, g := range s.groups {
			g.forgetDeletedTopics(deleted)
		}
	}
}

// mostVoted returns the name with the most votes, or "". A tie goes as it does in Kafka, where it is
// settled by the order of a small Java hash map.
func mostVoted(votes map[string]int) string {
	if len(votes) == 0 {
		return ""
	}
	bucket := func(name string) uint32 {
		hash := uint32(coord.JavaHash(name))
		return (hash ^ hash>>16) % 16
	}
	return slices.MinFunc(slices.Collect(maps.Keys(votes)), func(a, b string) int {
		return cmp.Or(cmp.Compare(votes[b], votes[a]), cmp.Compare(bucket(a), bucket(b)), cmp.Compare(a, b))
	})
}

// tally adds n to a count, and keeps no zeros.
func tally(counts map[string]int, name string, n int) {
	if counts[name] += n; counts[name] == 0 {
		delete(counts, name)
	}
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func (s *shard) nowMs() int64 { return s.opts.Clock.NowMs() }

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
