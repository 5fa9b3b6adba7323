package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type topicRow struct {
	Name     string
	Internal bool
	Copies   int
	Health   partitionHealth
}

func (v *visit) matches(name string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(strings.TrimSpace(v.FormValue("q"))))
}

func (v *visit) topics() (any, error) {
	var own, internal []topicRow
	uncounted := partitionHealthIn(v.health())
	for t := range v.view.Topics() {
		if !v.matches(t.Name) || !v.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, t.Name) {
			continue
		}
		row := topicRow{Name: t.Name, Internal: systopic.Is(t.Name), Copies: len(t.Partitions[0].Replicas), Health: uncounted}
		v.view.Count(&row.Health.Counts, t)
		if row.Internal {
			internal = append(internal, row)
		} else {
			own = append(own, row)
		}
	}
	byName := func(a, b topicRow) int { return cmp.Compare(a.Name, b.Name) }
	slices.SortFunc(own, byName)
	slices.SortFunc(internal, byName)
	rows, pager, err := paginate(v, append(own, internal...))
	return map[string]any{"Rows": rows, "Pager": pager, "Query": v.FormValue("q")}, err
}

// findTopic does not let on that a hidden topic exists.
func (v *visit) findTopic(name string) (*image.Topic, error) {
	t := v.view.Topic(name)
	if t == nil || !v.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, name) {
		return nil, failure{http.StatusNotFound, fmt.Sprintf("There is no topic %q that you may describe.", name)}
	}
	return t, nil
}

type partitionRow struct {
	*image.Partition
	Index                     int32
	Start, HighWatermark, End int64
}

func (v *visit) topic() (any, error) {
	t, err := v.findTopic(v.FormValue("name"))
	if err != nil {
		return nil, err
	}
	all := make([]protocol.TopicPartition, len(t.Partitions))
	for i := range all {
		all[i] = protocol.TopicPartition{Topic: t.Name, Partition: int32(i)}
	}
	shown, pager, err := paginate(v, all)
	if err != nil {
		return nil, err
	}
	// In this order, the marks cannot appear to have passed each other.
	start, watermark, end := v.marks(shown, inspect.LogStart), v.marks(shown, inspect.HighWatermark), v.marks(shown, inspect.LogEnd)
	rows := make([]partitionRow, len(shown))
	for i, tp := range shown {
		rows[i] = partitionRow{t.Partitions[tp.Partition], tp.Partition, start[i], watermark[i], end[i]}
	}
	page := map[string]any{"Name": t.Name, "Rows": rows, "Pager": pager, "Known": v.health().PartitionsKnown()}
	if v.may(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeTopic, t.Name) {
		page["Configs"] = t.Configs
	}
	return page, nil
}

// marks gives -1 where the leader has no answer.
func (v *visit) marks(partitions []protocol.TopicPartition, mark inspect.Mark) []int64 {
	found := v.view.Offsets(v.Context(), partitions, mark)
	offsets := slices.Repeat([]int64{-1}, len(partitions))
	for i, tp := range partitions {
		if offset, ok := found[tp]; ok {
			offsets[i] = offset
		}
	}
	return offsets
}
