package mirror

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/pattern"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// topicsPerRequest bounds a DescribeConfigs, and a request to the controller. It is also how many of the topics that are already
	// here have their settings read in one sync, since that is by far the largest part of an idle mirror's work.
	topicsPerRequest = 500
	// syncTimeout bounds one sync, whatever it is waiting for.
	syncTimeout = 2 * time.Minute
)

// settingsWindow remembers whose turn it is to have its settings read. With a nil window, it is every topic's.
type settingsWindow struct{ next int }

func (w *settingsWindow) take(names []string) []string {
	if w == nil || len(names) <= topicsPerRequest {
		return names
	}
	if w.next >= len(names) {
		w.next = 0
	}
	first := w.next
	w.next = min(first+topicsPerRequest, len(names))
	return names[first:w.next]
}

// topicSync is one copy of the source's topics, settings and ACLs.
type topicSync struct {
	findings
	m      *Manager
	source *source
	img    *image.Image
	mirror *image.Mirror
	topics pattern.Pattern
	view   *sourceView
}

// followSource brings the metadata in line with the source. Any broker may do so at any time, since the controller checks each change.
func (m *Manager) followSource(ctx context.Context, from *source, window *settingsWindow) findings {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	s := topicSync{m: m, source: from, img: m.image.Load()}
	s.mirror = s.img.Mirror(from.name)
	if s.mirror == nil || s.mirror.Ended || s.mirror.Paused && len(copying(s.img, from.name)) == 0 {
		return findings{}
	}
	if err := s.run(ctx, window); err != nil {
		s.problem(err.Error())
	}
	return s.findings
}

// copying returns the topics of a mirror that are being copied.
func copying(img *image.Image, mirror string) []*image.Topic {
	return slices.DeleteFunc(img.MirroredTopics(mirror), func(t *image.Topic) bool { return t.Mirror.State != image.Mirroring })
}

func (s *topicSync) run(ctx context.Context, window *settingsWindow) (err error) {
	s.topics, err = pattern.Compile(s.mirror.Topics)
	if err != nil {
		return err
	}
	s.view, err = s.source.look(ctx, s.mirror, nil)
	if err != nil {
		return err
	}
	if s.view.clusterID != s.mirror.ClusterID {
		return fmt.Errorf("the source is now the cluster %.100s, and was %s; klamm mirror resync takes the new one",
			s.view.clusterID, s.mirror.ClusterID)
	}

	added, known := s.selectTopics()
	if s.mirror.ACLs && !s.mirror.Paused {
		// ACLs come first, so that a new topic is never here without the rules that protect it.
		if err := s.copyACLs(ctx, slices.Concat(added, known)); err != nil {
			s.problem("ACLs, and so new topics, are not being copied: " + err.Error())
			added = nil
		}
	}

	overrides, err := s.readSettings(ctx, slices.Concat(added, window.take(known)))
	if err != nil {
		return err
	}
	var changed []private.SourceTopic
	for _, name := range slices.Concat(added, known) {
		if s.differs(name, overrides[name]) {
			changed = append(changed, sourceTopic(s.view.topics[name], overrides[name]))
		}
	}
	return s.sendTopics(ctx, changed)
}

// selectTopics returns the source's topics that are to be added, and those that are being copied.
func (s *topicSync) selectTopics() (added, known []string) {
	for _, name := range slices.Sorted(maps.Keys(s.view.topics)) {
		topic, here := s.view.topics[name], s.img.Topic(name)
		isOurs := here != nil && here.Mirror != nil && here.Mirror.Mirror == s.mirror.Name
		switch {
		case isOurs:
			if here.Mirror.State == image.Mirroring && here.Mirror.SourceID == topic.TopicID && topic.ErrorCode == 0 {
				known = append(known, name)
			}
		case s.mirror.Paused || isInternal(name, topic) || !s.topics.Matches(name):
		case here != nil:
			s.note(fmt.Sprintf("topic %s is not mirrored: the name is in use here", name))
		case topic.ErrorCode != 0:
			s.problem(fmt.Sprintf("topic %.249s: %v", name, sourceError(topic.ErrorCode)))
		case topic.TopicID == [16]byte{}:
			s.note(fmt.Sprintf("topic %.249s is not mirrored: it has no ID on the source", name))
		default:
			added = append(added, name)
		}
	}
	return added, known
}

// isInternal reports whether a topic holds the state of a cluster. Kafka does not mark that of its tiered storage.
func isInternal(name string, topic *kmsg.MetadataResponseTopic) bool {
	return topic.IsInternal || systopic.Is(name) || name == controller.MetadataTopic || name == "__remote_log_metadata"
}

// readSettings returns the overrides that each topic should have. A topic that is not to be copied has none, not even empty ones.
func (s *topicSync) readSettings(ctx context.Context, names []string) (map[string]map[string]string, error) {
	overrides := map[string]map[string]string{}
	wanted := append(config.MirroredSettings(), config.ScheduleTarget)
	for chunk := range slices.Chunk(names, topicsPerRequest) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range chunk {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: wanted,
			})
		}
		resp, err := ask[*kmsg.DescribeConfigsResponse](ctx, s.source, s.view.client, req)
		if err != nil {
			return nil, err
		}
		for _, described := range resp.Resources {
			overrides[described.ResourceName] = s.overridesOf(described)
		}
	}
	return overrides, nil
}

func (s *topicSync) overridesOf(described kmsg.DescribeConfigsResponseResource) map[string]string {
	name := described.ResourceName
	if err := sourceError(described.ErrorCode); err != nil {
		s.problem(fmt.Sprintf("the settings of topic %.249s: %v", name, err))
		return nil
	}
	isSchedule := func(e config.Entry) bool { return e.Name == config.ScheduleTarget && e.Value != nil && *e.Value != "" }
	if slices.ContainsFunc(described.Configs, isSchedule) && s.img.Topic(name) == nil {
		s.note(fmt.Sprintf("topic %.249s is not mirrored: it is a schedule", name))
		return nil
	}

	overrides, leftOut := s.m.Config().MirroredOverrides(described.Configs)
	if len(leftOut) > 0 {
		s.note(fmt.Sprintf("topic %.249s has settings that are not valid here: %s", name, strings.Join(leftOut, ", ")))
	}
	return overrides
}

// differs reports whether the controller has to be told of a topic. Its overrides are nil if they were not read.
func (s *topicSync) differs(name string, overrides map[string]string) bool {
	here := s.img.Topic(name)
	switch {
	case here == nil:
		return overrides != nil
	case len(s.view.topics[name].Partitions) > len(here.Partitions):
		return true
	}
	return overrides != nil && slices.ContainsFunc(config.MirroredSettings(), func(setting string) bool {
		want, wanted := overrides[setting]
		have, has := here.Configs[setting]
		return want != have || wanted != has
	})
}

func sourceTopic(topic *kmsg.MetadataResponseTopic, overrides map[string]string) private.SourceTopic {
	found := private.SourceTopic{Name: *topic.Topic, ID: topic.TopicID, Overrides: overrides}
	for _, p := range partitionsOf(topic) {
		epoch := int32(unknown)
		if p != nil {
			epoch = p.LeaderEpoch
		}
		found.LeaderEpochs = append(found.LeaderEpochs, epoch)
	}
	return found
}

func (s *topicSync) sendTopics(ctx context.Context, changed []private.SourceTopic) error {
	needsOffsetsTopic := s.mirror.Groups != "" && s.img.Topic(systopic.Offsets) == nil
	if len(changed) == 0 && needsOffsetsTopic {
		return s.send(ctx, private.MirrorFindings{})
	}
	for chunk := range slices.Chunk(changed, topicsPerRequest) {
		if err := s.send(ctx, private.MirrorFindings{Topics: chunk}); err != nil {
			return err
		}
	}
	return nil
}

// send hands findings to the controller, whose refusals of single items become problems.
func (s *topicSync) send(ctx context.Context, found private.MirrorFindings) error {
	found.ClusterID = s.view.clusterID
	outcome, err := s.m.decide(ctx, private.AlterMirrorArgs{Action: private.MirrorFollow, Mirror: s.mirror.Name, Found: &found})
	for _, problem := range outcome.Notes {
		s.problem(problem)
	}
	return err
}
