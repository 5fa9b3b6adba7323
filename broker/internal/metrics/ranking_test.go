package metrics

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/protocol"
)

func TestRankingKeepsTheGroupsFurthestBehind(t *testing.T) {
	known, offline := protocol.TopicPartition{Topic: "a"}, protocol.TopicPartition{Topic: "b"}
	r := &ranking{
		limit: 3, lookupBytes: 2, byTopic: map[string]int64{},
		starts: map[protocol.TopicPartition]int64{known: 0}, ends: map[protocol.TopicPartition]int64{known: 100},
	}
	for _, offset := range rand.New(rand.NewPCG(1, 1)).Perm(100) {
		g := group.Progress{ID: fmt.Sprint("g", offset), Bytes: 1}
		g.Positions = []group.Position{{TopicPartition: known, Offset: int64(offset)}}
		if offset%10 == 0 {
			g.Positions = append(g.Positions, group.Position{TopicPartition: offline})
		}
		r.add(g)
	}
	list := r.finish()
	var ids []string
	for _, g := range list.toLookUp {
		ids = append(ids, g.ID)
	}
	summed := []inspect.Lag{{Group: "g2", TopicPartition: known, Records: 98}}
	if !slices.Equal(ids, []string{"g0", "g1"}) || !slices.Equal(list.summed, summed) {
		t.Errorf("it looks up %v, and has summed %+v", ids, list.summed)
	}
	if list.total != 100 || list.omitted != 97 || list.unknown != 9 {
		t.Errorf("got %+v", list)
	}
}
