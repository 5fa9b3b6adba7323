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
	code        int16 // The error code for the response. It is 0 while the partition is accepted.
}

// resolve fills in each topic's name or ID, and sets apart the partitions that do not exist, with their errors. It reuses the
// list's memory, so the list must not be used afterwards.
func (l topicList) resolve(img *image.Image, byID bool) (known, unknown topicList) {
	known = l[:0]
	for _, entry := range l {
		topic, missing := img.Topic(entry.name), kerr.UnknownTopicOrPartition
		if byID {
			topic, missing = img.TopicByID(entry.id), kerr.UnknownTopicID
		}
		if topic == nil {
			topicList{entry}.fail(missing)
			unknown = append(unknown, entry)
			continue
		}

		found := topicEntry{name: topic.Name, id: topic.ID, partitions: entry.partitions[:0]}
		absent := topicEntry{name: topic.Name, id: topic.ID}
		for _, p := range entry.partitions {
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
	for _, entry := range append(l, rest...) {
		i, ok := places[key{entry.name, entry.id}]
		if !ok {
			i = len(merged)
			places[key{entry.name, entry.id}] = i
			merged = append(merged, topicEntry{name: entry.name, id: entry.id})
		}
		merged[i].partitions = append(merged[i].partitions, entry.partitions...)
	}
	return merged
}
