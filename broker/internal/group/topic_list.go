package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// topicList is the partitions that a request to commit or delete offsets names, and the answer for each.
type topicList []topicEntry

type topicEntry struct {
	name       string
	id         [16]byte
	partitions []partitionEntry
}

type partitionEntry struct {
	index       int32
	leaderEpoch int32
	offset      int64
	metadata    string
	code        int16
}

// resolve fills in names or IDs, and sets apart what does not exist. It reuses the list's memory.
func (l topicList) resolve(img *image.Image, byID bool) (known, unknown topicList) {
	known = l[:0]
	for _, t := range l {
		topic, missing := img.Topic(t.name), kerr.UnknownTopicOrPartition
		if byID {
			topic, missing = img.TopicByID(t.id), kerr.UnknownTopicID
		}
		if topic == nil {
			topicList{t}.fail(missing)
			unknown = append(unknown, t)
			continue
		}
		found, absent := topicEntry{topic.Name, topic.ID, t.partitions[:0]}, topicEntry{topic.Name, topic.ID, nil}
		for _, p := range t.partitions {
			if topic.Partition(p.index) != nil {
				found.partitions = append(found.partitions, p)
			} else {
				p.code = kerr.UnknownTopicOrPartition.Code
				absent.partitions = append(absent.partitions, p)
			}
		}
		if len(found.partitions) > 0 {
			known = append(known, found)
		}
		if len(absent.partitions) > 0 {
			unknown = append(unknown, absent)
		}
	}
	return known, unknown
}

// fail answers every partition with err, unless it is nil.
func (l topicList) fail(err error) {
	if err == nil {
		return
	}
	code := protocol.Code(err)
	for _, t := range l {
		for i := range t.partitions {
			t.partitions[i].code = code
		}
	}
}

// accepted yields the partitions that have no error.
func (l topicList) accepted(yield func(*topicEntry, *partitionEntry) bool) {
	for i := range l {
		for j := range l[i].partitions {
			if p := &l[i].partitions[j]; p.code == 0 && !yield(&l[i], p) {
				return
			}
		}
	}
}

// merge joins two lists topic by topic. Kafka answers in this order: what does not exist, then the rest.
func (l topicList) merge(rest topicList) topicList {
	if len(l) == 0 {
		return rest
	}
	type key struct {
		name string
		id   [16]byte
	}
	var merged topicList
	places := map[key]int{}
	for _, t := range append(l, rest...) {
		i, ok := places[key{t.name, t.id}]
		if !ok {
			i, places[key{t.name, t.id}] = len(merged), len(merged)
			merged = append(merged, topicEntry{name: t.name, id: t.id})
		}
		merged[i].partitions = append(merged[i].partitions, t.partitions...)
	}
	return merged
}
