package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/inspect"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

type topicsPage struct {
	Rows  []topicRow
	Pager pager
	Query string
}

type topicRow struct {
	Name     string
	Internal bool
	Copies   int // It is the replication factor of the first partition.
	Health   partitionHealth
}

// topicsPage lists the topics that the user may describe, by name, with the internal ones last.
func (r *pageRequest) topicsPage() (any, error) {
	var ordinary, internal []topicRow
	cluster := r.clusterHealth()
	emptyHealth, damaged := emptyPartitionHealth(cluster), cluster.DamagedTopics()
	for topic := range r.view.Topics() {
		if !r.matchesSearch(topic.Name) || !r.mayDescribeTopic(topic.Name) {
			continue
		}
		row := topicRow{Name: topic.Name, Internal: systopic.Is(topic.Name), Copies: len(topic.Partitions[0].Replicas), Health: emptyHealth}
		r.view.CountPartitions(&row.Health.Counts, topic)
		row.Health.Damaged = damaged[topic.Name]
		if row.Internal {
			internal = append(internal, row)
		} else {
			ordinary = append(ordinary, row)
		}
	}

	byName := func(a, b topicRow) int { return cmp.Compare(a.Name, b.Name) }
	slices.SortFunc(ordinary, byName)
	slices.SortFunc(internal, byName)
	rows, pager, err := paginate(r, append(ordinary, internal...))
	return topicsPage{Rows: rows, Pager: pager, Query: r.searchText()}, err
}

// findTopic gives a hidden topic the same error as a missing one, so that it does not let on that the topic exists.
func (r *pageRequest) findTopic(name string) (*image.Topic, error) {
	topic := r.view.Topic(name)
	if topic == nil || !r.mayDescribeTopic(name) {
		return nil, statusError{http.StatusNotFound, fmt.Sprintf("There is no topic %q that you may describe.", name)}
	}
	return topic, nil
}

type topicPage struct {
	Name  string
	Rows  []partitionRow
	Pager pager
	// Known is false if the leaders and in-sync replicas may be out of date.
	Known bool
	// Configs is nil for a user without DescribeConfigs.
	Configs map[string]string
}

type partitionRow struct {
	*image.Partition
	Index                     int32
	Start, HighWatermark, End int64 // Each may be inspect.Unknown.
}

// topicPage shows one topic's settings and partitions. It asks for the offsets of only those partitions that it shows.
func (r *pageRequest) topicPage() (any, error) {
	topic, err := r.findTopic(r.FormValue("name"))
	if err != nil {
		return nil, err
	}
	all := make([]protocol.TopicPartition, len(topic.Partitions))
	for i := range all {
		all[i] = protocol.TopicPartition{Topic: topic.Name, Partition: int32(i)}
	}
	shown, pager, err := paginate(r, all)
	if err != nil {
		return nil, err
	}

	// All three offsets rise, so in this order they cannot appear to have passed each other.
	starts := r.offsets(shown, inspect.LogStart)
	watermarks := r.offsets(shown, inspect.HighWatermark)
	ends := r.offsets(shown, inspect.LogEnd)

	page := topicPage{Name: topic.Name, Pager: pager, Known: r.clusterHealth().PartitionsKnown()}
	for i, tp := range shown {
		page.Rows = append(page.Rows, partitionRow{
			Partition: topic.Partitions[tp.Partition], Index: tp.Partition, Start: starts[i], HighWatermark: watermarks[i], End: ends[i],
		})
	}
	if r.may(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeTopic, topic.Name) {
		page.Configs = topic.Configs
	}
	return page, nil
}

// offsets returns an offset for each partition in turn, which is inspect.Unknown where the leader gives no answer.
func (r *pageRequest) offsets(partitions []protocol.TopicPartition, kind inspect.OffsetKind) []int64 {
	found := r.view.Offsets(r.Context(), partitions, kind)
	offsets := slices.Repeat([]int64{inspect.Unknown}, len(partitions))
	for i, tp := range partitions {
		if offset, ok := found[tp]; ok {
			offsets[i] = offset
		}
	}
	return offsets
}
