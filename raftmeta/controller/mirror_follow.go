package controller

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// mirrorEpochLead is how far a mirrored partition's leader epoch is put ahead of the source's. Batches and committed offsets
	// keep the source's epochs. Followers refuse a batch from a later epoch than their own, and Java's consumer ignores metadata
	// from an earlier one than it has committed.
	mirrorEpochLead = 1000
	// MaxSourceEpoch leaves room for the elections of a lifetime. A partition whose source is past it cannot be mirrored.
	MaxSourceEpoch = math.MaxInt32 / 2
)

// followSource takes over the topics, settings and ACLs that a broker has read from the source. It returns why any were left out.
// The broker may have read them before the latest change to the mirror, so whatever no longer applies is passed over.
func (a admin) followSource(mirror *image.Mirror, found *private.MirrorFindings) (problems []string) {
	note := func(what string, err error) {
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s: %.500s", what, *protocol.Message(err)))
		}
	}
	if found.ClusterID != mirror.ClusterID || mirror.Ended {
		return nil
	}

	if !mirror.Paused {
		for _, acl := range found.AddACLs {
			note("an ACL for "+acl.Principal, a.addMirroredACL(mirror.Name, image.ACL(acl)))
		}
		for _, acl := range found.RemoveACLs {
			a.removeMirroredACL(mirror.Name, image.ACL(acl))
		}
	}

	// The topic is otherwise created by the first client that looks for a coordinator, which may be long after the move began.
	if mirror.Groups != "" && a.img.Topic(systopic.Offsets) == nil {
		offsets := kmsg.CreateTopicsRequestTopic{Topic: systopic.Offsets, NumPartitions: -1, ReplicationFactor: -1}
		note("topic "+systopic.Offsets, a.createTopic(offsets))
	}

	for _, source := range found.Topics {
		switch t := a.img.Topic(source.Name); {
		case t == nil && !mirror.Paused:
			note("topic "+source.Name, a.createMirroredTopic(mirror, source, nil, -1))
		case t.Mirrored() && t.Mirror.Mirror == mirror.Name && t.Mirror.State == image.Mirroring && t.Mirror.SourceID == source.ID:
			note("topic "+source.Name, a.followTopic(t, source))
		}
	}
	return problems
}

// createMirroredTopic adds no record if it fails. Configs has the settings to keep beside the copied ones.
func (a admin) createMirroredTopic(mirror *image.Mirror, source private.SourceTopic, configs map[string]string, factor int16) error {
	if systopic.Is(source.Name) {
		return invalidRequest("%s holds this cluster's own state", source.Name)
	}
	request := kmsg.CreateTopicsRequestTopic{Topic: source.Name, NumPartitions: int32(len(source.LeaderEpochs)), ReplicationFactor: factor}
	for name, value := range withMirroredSettings(configs, source.Overrides) {
		request.Configs = append(request.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	if err := a.createTopic(request); err != nil {
		return err
	}

	state := image.TopicMirror{Mirror: mirror.Name, State: image.Mirroring, SourceCluster: mirror.ClusterID, SourceID: source.ID}
	if mirror.Paused {
		state.State = image.MirrorPaused
	}
	a.mirrorNewPartitions(a.img.Topic(source.Name), state, source)
	return nil
}

// followTopic gives a mirrored topic the source's new partitions and settings.
func (a admin) followTopic(t *image.Topic, source private.SourceTopic) error {
	if count := len(source.LeaderEpochs); count > len(t.Partitions) {
		if err := a.addPartitions(kmsg.CreatePartitionsRequestTopic{Topic: t.Name, Count: int32(count)}); err != nil {
			return err
		}
		a.mirrorNewPartitions(a.img.Topic(t.Name), *t.Mirror, source)
	}

	configs := withMirroredSettings(t.Configs, source.Overrides)
	if source.Overrides == nil || maps.Equal(configs, t.Configs) {
		return nil
	}
	if err := a.checkConfigs(image.TopicConfig, t.Name, configs); err != nil {
		return err
	}
	a.add(&image.ConfigsRecord{Kind: image.TopicConfig, Name: t.Name, Configs: configs})
	return nil
}

// mirrorNewPartitions stores state, extended to those of the topic's partitions that it lacks.
func (a admin) mirrorNewPartitions(t *image.Topic, state image.TopicMirror, source private.SourceTopic) {
	first := len(state.Partitions)
	state.Partitions = slices.Concat(state.Partitions, make([]image.MirroredPartition, len(t.Partitions)-first))
	a.add(&image.TopicMirrorRecord{TopicID: t.ID, TopicMirror: state})
	for index := first; index < len(t.Partitions); index++ {
		p, _ := a.partition(t, int32(index))
		a.raiseEpochAbove(p, source.LeaderEpochs[index])
	}
}

func (a admin) raiseEpochAbove(p topicPartition, sourceEpoch int32) {
	if p.LeaderEpoch <= sourceEpoch && sourceEpoch <= MaxSourceEpoch {
		a.update(p, func(c *partitionChange) { c.LeaderEpoch = sourceEpoch + mirrorEpochLead })
	}
}

// addMirroredACL leaves an ACL that already exists to whoever added it.
func (a admin) addMirroredACL(mirror string, acl image.ACL) error {
	if a.img.HasACL(acl) {
		return nil
	}
	if err := a.createACL(acl); err != nil {
		return err
	}
	a.add(&image.MirroredACLRecord{ACL: acl, Mirror: mirror})
	return nil
}

func (a admin) removeMirroredACL(mirror string, acl image.ACL) {
	if a.img.MirrorOfACL(acl) != mirror {
		return
	}
	if a.img.HasACL(acl) {
		a.add(&image.ACLRecord{ACL: acl, Removed: true})
	}
	a.add(&image.MirroredACLRecord{ACL: acl})
}

// takeReports acts on what the leaders of mirrored partitions have found. A deposed leader's report is dropped, since its log may
// not be the one that counts. Its successor finds out for itself.
func (a admin) takeReports(reports []private.PartitionReport) {
	var records []image.Record
	edited := map[[16]byte]*image.TopicMirrorRecord{}
	for _, report := range reports {
		t := a.img.TopicByID(report.TopicID)
		p, found := a.partition(t, report.Partition)
		if !found || !t.Mirrored() || p.LeaderEpoch != report.LeaderEpoch {
			continue
		}
		if report.SourceEpoch != nil && t.Mirror.State.IsCopy() {
			a.raiseEpochAbove(p, *report.SourceEpoch)
		}

		record := edited[t.ID]
		if record == nil {
			record = &image.TopicMirrorRecord{TopicID: t.ID, TopicMirror: *t.Mirror}
			record.Partitions = slices.Clone(record.Partitions)
			edited[t.ID], records = record, append(records, record)
		}
		applyReport(&record.TopicMirror, report)
	}

	for _, record := range edited {
		unfinished := func(p image.MirroredPartition) bool { return p.WritableFrom == 0 }
		if record.State == image.Promoting && !slices.ContainsFunc(record.Partitions, unfinished) {
			record.State = image.Promoted
		}
	}
	a.add(records...)
}

func applyReport(m *image.TopicMirror, report private.PartitionReport) {
	p := &m.Partitions[report.Partition]
	if m.State == image.Promoting {
		p.WritableFrom = max(p.WritableFrom, report.WritableFrom)
		return
	}

	p.CaughtUpMs = max(p.CaughtUpMs, report.CaughtUpMs)
	if report.SkippedTo > p.SkippedTo {
		// A new leader may find again what its predecessor has reported, and those offsets count once.
		p.SkippedFrom, p.SkippedTo = max(report.SkippedFrom, p.SkippedTo), report.SkippedTo
		p.Skipped += p.SkippedTo - p.SkippedFrom
	}
	if report.Failure != "" && m.State != image.MirrorFailed {
		m.State, m.Failure, m.Detail = image.MirrorFailed, report.Failure, report.Detail
	}
}
