package delay

import (
	"hash/maphash"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
	"github.com/klamm-mq/klamm/storage/producer"
)

// These are the private tagged fields of a replica fetch's reply. Each is a row of big-endian 64-bit integers, and is absent
// if its state is empty. One of the wrong length counts as absent.
const (
	// delayTag is a delaylog.Delay: Ms and Due.
	delayTag = 10_001
	// scheduleTag is a delaylog.ScheduleState: Floor, and then ProducerID, Number and LastOffset of each trimmed delivery.
	scheduleTag = 10_002
	// graceTag is a delaylog.Grace: FormerDelayMs, ShortenedMs, Pending.End and Pending.LastDueMs.
	graceTag = 10_020
)

// urgentState is the part of the tags that a follower has to hear of as soon as it changes. The rest can wait for a reply that
// goes out anyway: a follower works out for itself what is due, and deliveries are trimmed only when the log's start moves.
type urgentState struct {
	delayMs, floor int64
	grace          delaylog.Grace
}

// WriteTags implements replica.FetchTags.
func (e *extension) WriteTags(log *storage.Log, tags *kmsg.Tags) (digest uint64) {
	var delay delaylog.Delay
	if e.delayed.Load() {
		delay = delaylog.Of(log).Delay()
	}
	schedule, grace := delaylog.Of(log).ScheduleState(), delaylog.Of(log).Grace()

	encodeDelay(tags, delay)
	encodeScheduleState(tags, schedule)
	encodeGrace(tags, grace)

	urgent := urgentState{delayMs: delay.Ms, floor: schedule.Floor, grace: grace}
	if urgent == (urgentState{}) {
		return 0
	}
	return maphash.Comparable(e.all.seed, urgent)
}

// BeforeAppend implements replica.FetchTags. The delay is in place before the records, so that a consumer of this follower cannot
// get them early.
func (e *extension) BeforeAppend(log *storage.Log, tags *kmsg.Tags) {
	delay := decodeDelay(tags)
	changed := delaylog.Of(log).CopyDelay(delay)
	delaylog.Of(log).CopyGrace(decodeGrace(tags))

	delayed := delay.Ms > 0
	wasDelayed := e.delayed.Swap(delayed)
	if changed || delayed != wasDelayed {
		e.partition.NotifyOffsetsMoved()
	}
}

// AfterReply implements replica.FetchTags.
func (e *extension) AfterReply(log *storage.Log, tags *kmsg.Tags, hasCommitted bool) {
	schedule := decodeScheduleState(tags)
	if len(schedule.Trimmed) > 0 {
		log.AddNumbered(schedule.Trimmed)
	}
	// The records that finished or copied those below the floor may lie anywhere below the leader's high watermark.
	if schedule.Floor > 0 && hasCommitted {
		delaylog.Of(log).RaiseFloor(schedule.Floor)
	}
}

func encodeDelay(tags *kmsg.Tags, delay delaylog.Delay) {
	if delay.Ms > 0 {
		tags.Set(delayTag, appendInts(nil, delay.Ms, delay.Due))
	}
}

func decodeDelay(tags *kmsg.Tags) delaylog.Delay {
	r := readerOf(tags, delayTag)
	if len(r.Src) != 2*8 {
		return delaylog.Delay{}
	}
	return delaylog.Delay{Ms: r.Int64(), Due: r.Int64()}
}

func encodeScheduleState(tags *kmsg.Tags, state delaylog.ScheduleState) {
	if state.Floor == 0 && len(state.Trimmed) == 0 {
		return
	}
	value := appendInts(nil, state.Floor)
	for _, delivery := range state.Trimmed {
		value = appendInts(value, delivery.ProducerID, delivery.Number, delivery.LastOffset)
	}
	tags.Set(scheduleTag, value)
}

func decodeScheduleState(tags *kmsg.Tags) delaylog.ScheduleState {
	r := readerOf(tags, scheduleTag)
	if len(r.Src)%(3*8) != 8 {
		return delaylog.ScheduleState{}
	}
	state := delaylog.ScheduleState{Floor: r.Int64()}
	for len(r.Src) > 0 {
		state.Trimmed = append(state.Trimmed, producer.NumberedBatch{ProducerID: r.Int64(), Number: r.Int64(), LastOffset: r.Int64()})
	}
	return state
}

func encodeGrace(tags *kmsg.Tags, grace delaylog.Grace) {
	if grace != (delaylog.Grace{}) {
		tags.Set(graceTag, appendInts(nil, grace.FormerDelayMs, grace.ShortenedMs, grace.Pending.End, grace.Pending.LastDueMs))
	}
}

func decodeGrace(tags *kmsg.Tags) delaylog.Grace {
	r := readerOf(tags, graceTag)
	if len(r.Src) != 4*8 {
		return delaylog.Grace{}
	}
	return delaylog.Grace{FormerDelayMs: r.Int64(), ShortenedMs: r.Int64(), Pending: delaylog.Pending{End: r.Int64(), LastDueMs: r.Int64()}}
}

func appendInts(dst []byte, values ...int64) []byte {
	dst = slices.Grow(dst, 8*len(values))
	for _, value := range values {
		dst = kbin.AppendInt64(dst, value)
	}
	return dst
}

func readerOf(tags *kmsg.Tags, tag uint32) kbin.Reader {
	value, _ := replica.FindTag(tags, tag)
	return kbin.Reader{Src: value}
}
