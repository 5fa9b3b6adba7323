//go:build synctests

package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol/private"
)

// searcher takes a search forward seven matches at a time, so that a fault can strike between any two steps.
type searcher struct {
	find.Search
	c       *cluster
	client  *kgo.Client
	offsets []int64
	remarks []string
}

func (c *cluster) newSearcher(p partition, key string, to int64) *searcher {
	client := c.newClient("searcher", private.ClientOptions()...)
	return &searcher{c: c, client: client, Search: find.Search{
		Cluster: find.ThroughClient(client), Topic: p.Topic,
		Args: private.SearchArgs{
			Cursors: []private.Cursor{private.NewCursor(p.Index, private.LogStart, to)}, Filter: private.Filter{Key: []byte(key)},
			MaxMatches: 7,
		},
	}}
}

func (s *searcher) step() {
	step, err := s.Step(s.c.ctx)
	s.c.must("a step of the search", err)
	for _, m := range step.Matches {
		s.offsets = append(s.offsets, m.Offset)
	}
	s.remarks = append(s.remarks, step.Remarks...)
	time.Sleep(step.Pause)
}

func (s *searcher) stepUntil(matches int) {
	s.c.eventually("the search goes on", func() error {
		s.step()
		return unless(len(s.offsets) >= matches, "it has found %v", s.offsets)
	})
}

func TestSearchOutlivesLeadersAndMissesAndRepeatsNothing(t *testing.T) {
	simulate(t, nil, func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		var want []int64
		for i := range int64(20) {
			producer.write(p, "wanted", "other", "wanted")
			want = append(want, 3*i, 3*i+2)
		}

		s := c.newSearcher(p, "wanted", private.LogEnd)
		defer s.client.Close()
		s.stepUntil(7)
		producer.write(p, "wanted") // This comes after the search's end.
		a.kill()
		s.stepUntil(14)
		a.start()
		c.awaitISR(p, a, b, z)
		frozen := c.awaitLeader(p, a, b, z)
		frozen.pause()
		s.stepUntil(len(want))
		c.expect(s.Done() && slices.Equal(s.offsets, want) && s.remarks == nil, "the search found %v, and remarked %q", s.offsets,
			s.remarks)
	})
}

func TestSearchBegunOnANewLeaderCoversWhatTheOldOneShowed(t *testing.T) {
	simulate(t, patientLeaders(), func(c *cluster, a, b, z *node) {
		p := c.createPartition("t", nil, a, b, z)
		producer := c.newProducer()
		producer.write(p, keys(5)...)
		b.awaitStable(p, 5)
		c.withholdWatermark(a, b)
		producer.write(p, "last")
		b.expectWatermark(p, 5)

		stall := c.stallFollower(z)
		a.kill()
		c.awaitLeader(p, b)
		s := c.newSearcher(p, "last", private.LogEnd)
		defer s.client.Close()
		s.step()
		c.expect(!s.Done(), "the search ended below the old leader's high watermark")
		stall.Release()
		s.stepUntil(1)
	})
}
