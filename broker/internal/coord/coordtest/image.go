package coordtest

import (
	"crypto/sha256"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// TopicID returns the ID that WithTopic gives to a topic.
func TopicID(name string) [16]byte {
	sum := sha256.Sum256([]byte(name))
	return [16]byte(sum[:16])
}

// WithTopic returns img with the topic added if need be, and its first partitions led as given.
func WithTopic(t interface{ Fatalf(string, ...any) }, img *image.Image, name string, partitions, leader, leaderEpoch int32) *image.Image {
	id := TopicID(name)
	var records []image.Record
	if img.TopicByID(id) == nil {
		records = append(records, &image.TopicRecord{Name: name, ID: id})
	}

	for i := range partitions {
		p := &image.Partition{Replicas: []int32{leader}, ISR: []int32{leader}, Leader: leader, LeaderEpoch: leaderEpoch}
		records = append(records, &image.PartitionRecord{TopicID: id, Index: i, Partition: p})
	}

	img, err := img.With(records...)
	if err != nil {
		t.Fatalf("add topic %s: %v", name, err)
	}
	return img
}
