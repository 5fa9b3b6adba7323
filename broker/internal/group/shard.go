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

// shard holds the groups of one partition of __consumer_offsets. An empty one has no maps and no timer, since a broker
// may lead fifty of them and use none.
type shard struct {
	*coord.Shard
	opts *Options

	groups       map[string]*group
	transactions map[int64]map[*group]struct{} // By producer ID, the groups in which it has pending offsets.
	expiry       *coord.Timer                  // Runs while there are groups.

	limits       *limits
	account      *fairshare.Account  // What this shard's groups hold of limits.memory.
	sender       fairshare.Client    // Who sent the request that is being served.
	grown        *group              // The group that this request has reserved memory for.
	unmeasured   map[*group]struct{} // The groups whose size may have changed since it was last measured.
	measureTimer *coord.Timer

	// image is the metadata that operations work from. It is nil during a load, and changes only in refreshImage.
	image *image.Image
	// topicsVersion rises whenever a topic appears, disappears or grows. It saves each heartbeat from looking at the topics.
	topicsVersion uint64
	// recentTopics names the topic of each of the last rises of topicsVersion, oldest first.
	recentTopics []string

	key, value []byte // Scratch space for encoding records.
}

func (s *shard) log() Log { return s.Log().(Log) }

// addGroup registers a group. The caller gives it a membership.
func (s *shard) addGroup(g *group) *group {
	if s.groups == nil {
		s.groups = map[string]*group{}
	}
	s.groups[g.id] = g
	g.family = fairshare.Family(g.id)
	if s.image != nil { // During a load, all of this is left to Loaded.
		g.markActive(s.nowMs())
		g.maybeAssignOwner()
		g.charge(int64(groupBytes + len(g.id)))
		s.scheduleExpiry()
	}
	return g
}

// addClassicGroup registers an empty classic group.
func (s *shard) addClassicGroup(id string) *group {
	g := s.addGroup(&group{shard: s, id: id})
	g.membership = newClassicGroup(g)
	return g
}

// refreshImage moves the shard to the newest image. Every operation begins with it, so a client that has
// deleted a topic through this broker finds its offsets gone.
func (s *shard) refreshImage() {
	old := s.image
	s.image = s.Image()
	if s.image == old || len(s.groups) == 0 {
		return
	}

	var deleted map[string]bool
	for before, after := range s.image.ChangedTopics(old) {
		if before == nil || after == nil || len(before.Partitions) != len(after.Partitions) {
			s.noteTopicChange(cmp.Or(after, before).Name)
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

// addCount adds n to a count. It keeps no zeros, so the map's keys are the names in use.
func addCount(counts map[string]int, name string, n int) {
	counts[name] += n
	if counts[name] == 0 {
		delete(counts, name)
	}
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func (s *shard) nowMs() int64 { return s.opts.Clock.NowMs() }

// orEmpty and orNull convert between Go's strings and Kafka's nullable ones.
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
