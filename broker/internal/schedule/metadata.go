package schedule

import (
	"maps"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// metadata is one image, with what it says about each schedule worked out in advance. It never changes once it is published.
type metadata struct {
	image     *image.Image
	schedules map[[16]byte]*scheduleInfo // The key is the topic ID.
	// replaced is closed when newer metadata has been published and acted on.
	replaced chan struct{}
}

// scheduleInfo describes one schedule and its target.
type scheduleInfo struct {
	// generation is the first part of the orders that are given out now. It is 0 unless the partitions exchange notices.
	generation uint32
	// needsHigherLevel is set if there are several partitions, and the format level does not allow notices between them.
	needsHigherLevel bool
	// retention is the schedule's own retention.ms, and negative for none.
	retention time.Duration

	targetName string
	// Both are nil while no topic has that name.
	target       *image.Topic
	targetConfig *config.Topic
}

func (s *scheduleInfo) exchangesNotices() bool { return s.generation > 0 }

func emptyMetadata() *metadata {
	return &metadata{image: image.Empty(), schedules: map[[16]byte]*scheduleInfo{}, replaced: make(chan struct{})}
}

// advance returns the metadata of a newer image. Its cost grows with the schedules and the changed topics, not with all topics.
func (m *metadata) advance(img *image.Image, brokerConfig func() *config.Broker) *metadata {
	schedules := maps.Clone(m.schedules)
	for before, after := range img.ChangedTopics(m.image) {
		switch {
		case after == nil:
			delete(schedules, before.ID)
		case config.TargetOf(after.Configs) == "":
			delete(schedules, after.ID)
		default:
			schedules[after.ID] = nil
		}
	}

	// Unchanged schedules are described again too, since their targets, the broker's defaults or the format level may have changed.
	for id := range schedules {
		schedules[id] = describeSchedule(img, img.TopicByID(id), brokerConfig())
	}
	return &metadata{image: img, schedules: schedules, replaced: make(chan struct{})}
}

func describeSchedule(img *image.Image, topic *image.Topic, broker *config.Broker) *scheduleInfo {
	cfg := broker.Topic(topic.Configs)
	info := &scheduleInfo{retention: cfg.Retention, targetName: cfg.ScheduleTarget, target: img.Topic(cfg.ScheduleTarget)}
	if info.target != nil {
		info.targetConfig = broker.Topic(info.target.Configs)
	}

	switch {
	case len(topic.Partitions) <= 1:
	case img.FormatLevel().Allows(format.ScheduleNotices):
		info.generation = generationOf(topic)
	default:
		info.needsHigherLevel = true
	}
	return info
}

// partition returns nil if there is no such partition.
func (m *metadata) partition(id partitionID) *image.Partition {
	return m.image.TopicByID(id.topic).Partition(id.partition)
}
