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
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func topicRoutes() []route {
	return []route{
		{path: "topics", title: "Topics", icon: "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5", page: (*pageRequest).topicsPage},
		{path: "topic", title: "Topic", under: "topics", page: (*pageRequest).topicPage},
	}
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
		if !r.mayDescribeTopic(topic.Name) {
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
	return newTable(r, append(ordinary, internal...), tableSpec[topicRow]{
		noun: "topics",
		columns: []column[topicRow]{
			sortedColumn("Name", func(t topicRow) string { return t.Name }),
			numberColumn("Partitions", func(t topicRow) int { return t.Health.Partitions }),
			numberColumn("Replicas", func(t topicRow) int { return t.Copies }),
			sortedColumn("State", func(t topicRow) int { return t.Health.severity() }),
		},
		search:    func(t topicRow) string { return t.Name },
		unhealthy: func(t topicRow) bool { return t.Health.severity() != 0 },
	})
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
	Name       string
	Internal   bool
	Partitions *table[partitionRow]
	Charts     *charts
	// Known is false if the leaders and in-sync replicas may be out of date.
	Known bool
	// Configs is nil for a user without DescribeConfigs.
	Configs map[string]string
	// Schedule is nil unless the topic is one.
	Schedule *scheduleFigures
	Delayed  bool
	// Tiering is nil unless the topic has a part in the bucket.
	Tiering *tieringFigures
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
	r.title = "Topic " + topic.Name
	page := topicPage{Name: topic.Name, Internal: systopic.Is(topic.Name), Known: r.clusterHealth().PartitionsKnown()}
	if r.may(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeTopic, topic.Name) {
		page.Configs = topic.Configs
	}
	page.Charts = r.historyCharts(private.HistoryArgs{Topic: topic.Name})

	page.Schedule, page.Delayed = r.describeSchedule(topic), isDelayed(topic)

	page.Tiering = r.describeTiering(topic)

	rows := make([]partitionRow, len(topic.Partitions))
	for i, p := range topic.Partitions {
		rows[i] = partitionRow{Partition: p, Index: int32(i)}
	}
	page.Partitions, err = newTable(r, rows, tableSpec[partitionRow]{
		noun: "partitions", order: "partition",
		columns: []column[partitionRow]{
			sortedColumn("Partition", func(p partitionRow) int32 { return p.Index }),
			sortedColumn("Leader", func(p partitionRow) int32 { return p.Leader }),
			{name: "Replicas", compare: func(a, b partitionRow) int { return slices.Compare(a.Replicas, b.Replicas) }},
			sortedColumn("In sync", func(p partitionRow) int { return len(p.ISR) }),
			numberColumn("Log start", func(p partitionRow) int64 { return p.Start }).filled(),
			numberColumn("High watermark", func(p partitionRow) int64 { return p.HighWatermark }).filled(),
			numberColumn("Log end", func(p partitionRow) int64 { return p.End }).filled(),
			linkColumn[partitionRow]("Records"),
		},
		unhealthy: func(p partitionRow) bool { return !page.Known || p.Leader < 0 || len(p.ISR) < len(p.Replicas) },
		fill:      func(rows []partitionRow) { r.fillOffsets(topic.Name, rows) },
	})
	return page, err
}

func (r *pageRequest) fillOffsets(topic string, rows []partitionRow) {
	partitions := make([]protocol.TopicPartition, len(rows))
	for i, row := range rows {
		partitions[i] = protocol.TopicPartition{Topic: topic, Partition: row.Index}
	}
	// All three offsets rise, so in this order they cannot appear to have passed each other.
	starts := r.offsets(partitions, inspect.LogStart)
	watermarks := r.offsets(partitions, inspect.HighWatermark)
	ends := r.offsets(partitions, inspect.LogEnd)
	for i := range rows {
		rows[i].Start, rows[i].HighWatermark, rows[i].End = starts[i], watermarks[i], ends[i]
	}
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
