package replica

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Private tagged fields on the partitions of a replica fetch.
const (
	// compactionTag is how far the follower has cleaned, in a request, and how far all have, in a reply.
	compactionTag = 10_000
	// delayTag is the leader's storage.Delay. It is absent without a delay.
	delayTag = 10_001
	// scheduleTag is the leader's storage.ScheduleState. It is absent if that is empty.
	scheduleTag = 10_002
	// producersTag comes with OFFSET_OUT_OF_RANGE, and is the leader's ProducersBelowStart.
	producersTag = 10_003
	// graceTag is the leader's storage.Grace. It is absent if that is zero.
	graceTag = 10_020
)

func tagValue(tags *kmsg.Tags, tag uint32) (found []byte) {
	tags.Each(func(key uint32, value []byte) {
		if key == tag {
			found = value
		}
	})
	return found
}

func compactionOffset(tags *kmsg.Tags) int64 {
	if value := tagValue(tags, compactionTag); len(value) == 8 {
		return int64(binary.BigEndian.Uint64(value))
	}
	return 0
}

func setCompactionOffset(tags *kmsg.Tags, offset int64) {
	if offset > 0 {
		tags.Set(compactionTag, binary.BigEndian.AppendUint64(nil, uint64(offset)))
	}
}
