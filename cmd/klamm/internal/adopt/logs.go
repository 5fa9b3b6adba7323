package adopt

import (
	"fmt"
	"os"
	"slices"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/storage"
)

// chooseLogs keeps the logs that the metadata gives to this broker. It goes by topic IDs, so a topic that was deleted and created
// again inherits nothing.
func (p *Plan) chooseLogs(metadata *kafkadir.Metadata, found []kafkadir.Log) error {
	chosen := map[storage.ID]string{}
	for _, log := range found {
		t := metadata.Topics[log.ID.TopicID]
		exists := t != nil && t.Name == log.ID.Topic && t.Partitions[log.ID.Partition] != nil
		switch {
		case log.ID.Topic == shareStateTopic:
			continue
		case !exists || !slices.Contains(t.Partitions[log.ID.Partition].Replicas, p.Node):
			p.Strays = append(p.Strays, log.Path)
			continue
		case chosen[log.ID] != "":
			return fmt.Errorf("%s and %s hold the same partition; move the older one away", chosen[log.ID], log.Path)
		}

		chosen[log.ID] = log.Path
		if err := p.addLog(log); err != nil {
			return err
		}
	}
	p.Replicas = len(chosen)
	return p.checkNoneMissing(metadata, chosen)
}

// checkNoneMissing refuses to let the broker stand for election with an empty log in place of one that it had.
func (p *Plan) checkNoneMissing(metadata *kafkadir.Metadata, chosen map[storage.ID]string) error {
	var missing []storage.ID
	for topicID, t := range metadata.Topics {
		for index, state := range t.Partitions {
			id := storage.ID{Topic: t.Name, Partition: index, TopicID: topicID}
			if chosen[id] == "" && t.Name != shareStateTopic && slices.Contains(leaderCandidates(state), p.Node) {
				missing = append(missing, id)
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("broker %d has %d of its in-sync replicas in none of the directories given, among them %s; give every directory "+
		"of its log.dirs, or else start Kafka and stop it again", p.Node, len(missing), slices.MinFunc(missing, storage.ID.Compare))
}

func (p *Plan) addLog(log kafkadir.Log) error {
	adopted := storage.KafkaLog{ID: log.ID, Start: log.Start, HighWatermark: log.HighWatermark}
	segments := liveSegments(log)
	for i, s := range segments {
		if err := s.CheckFormat(); err != nil {
			return err
		}
		next := storage.KafkaSegment{Base: s.Base, Path: s.Path, ModifiedMs: s.ModifiedMs}

		// If Kafka is started again, it appends to its last segment, and may cut a log back to its high watermark. Neither may
		// reach a file that Klamm uses.
		if p.options.Link && i+1 < len(segments) && segments[i+1].Base <= log.HighWatermark {
			next.Link = func(path string) error { return link(s.Path, path) }
			p.LinkBytes += s.Size
		} else {
			p.CopyBytes += s.Size
		}
		adopted.Segments = append(adopted.Segments, next)
	}
	p.logs = append(p.logs, adopted)

	if log.ID.Topic != systopic.Offsets {
		return nil
	}
	groups, err := p.reader.ReadGroups(log)
	for _, id := range groups.Share {
		p.drop(ShareGroups, "the progress of share group "+id, "it starts again where its share.auto.offset.reset says")
	}
	for _, id := range groups.Streams {
		p.drop(StreamsGroups, "streams group "+id, "its offsets are kept, and its application needs group.protocol=classic")
	}
	return err
}

// liveSegments leaves out the segments that hold only deleted records, and those that compaction has emptied. A log that was
// never written to has none, as in Klamm.
func liveSegments(log kafkadir.Log) (live []kafkadir.Segment) {
	all := log.Segments
	for len(all) > 1 && all[1].Base <= log.Start {
		all = all[1:]
	}
	if len(all) == 0 || len(all) == 1 && all[0].Base == 0 && all[0].Size == 0 {
		return nil
	}

	for i, s := range all {
		if s.Size > 0 || i == len(all)-1 {
			live = append(live, s)
		}
	}
	// The log still starts where its first segment did, or consumers from there would be out of range. An empty segment says
	// where the log ends, and so cannot be moved.
	if live[0].Size > 0 {
		live[0].Base = all[0].Base
	}
	return live
}

func link(from, to string) error {
	if err := os.Link(from, to); err != nil {
		return fmt.Errorf("%w; --link needs --data on Kafka's file system and Kafka's user, so leave it out to copy", err)
	}
	return nil
}
