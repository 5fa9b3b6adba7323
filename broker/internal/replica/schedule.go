package replica

import (
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

func setScheduleState(tags *kmsg.Tags, s storage.ScheduleState) {
	if s.Floor == 0 && len(s.Trimmed) == 0 {
		return
	}
	value := kbin.AppendInt64(nil, s.Floor)
	for _, d := range s.Trimmed {
		value = kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt64(value, d.ProducerID), d.Number), d.LastOffset)
	}
	tags.Set(scheduleTag, value)
}

func scheduleStateOf(tags *kmsg.Tags) (s storage.ScheduleState) {
	if r := (kbin.Reader{Src: tagValue(tags, scheduleTag)}); len(r.Src)%24 == 8 {
		for s.Floor = r.Int64(); len(r.Src) > 0; {
			s.Trimmed = append(s.Trimmed, storage.Delivery{ProducerID: r.Int64(), Number: r.Int64(), LastOffset: r.Int64()})
		}
	}
	return s
}

// copyScheduleState comes, with the gate held, after a follower has acted on
// data: its next fetch may make it electable.
func (p *Partition) copyScheduleState(data *kmsg.FetchResponseTopicPartition) {
	s := scheduleStateOf(&data.UnknownTags)
	if len(s.Trimmed) > 0 {
		p.log.NoteDeliveries(s.Trimmed)
	}
	// The floor rests on records that may lie anywhere below the leader's watermark.
	inStep := data.ErrorCode == 0 && data.DivergingEpoch.EndOffset < 0
	if s.Floor > 0 && inStep && p.log.Offsets().HighWatermark >= data.HighWatermark {
		p.log.RaiseFloor(s.Floor)
	}
}

// Floor returns the offset from which a schedule's records may be pending.
func (l *Leader) Floor() int64 { return l.p.Log().Floor() }

// RaiseFloor releases a schedule's records below offset to retention.
func (l *Leader) RaiseFloor(offset int64) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if l.p.leadsLocked(l.epoch) {
		l.p.log.RaiseFloor(offset)
		l.p.notifyLocked(offsetsMoved)
	}
}

// SparePending says what retention must leave alone once the partition is no longer a schedule's.
func (l *Leader) SparePending(pending storage.Pending) {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	if l.p.leadsLocked(l.epoch) {
		l.p.log.SparePending(pending)
		l.p.notifyLocked(offsetsMoved)
	}
}

// AppendNext appends what build returns, unless that is nil. No other append
// gets between the two. It returns the log's end.
func (l *Leader) AppendNext(build func() (batch.Batch, error)) (end int64, err error) {
	l.p.enter()
	defer l.p.leave()
	b, err := build()
	if b != nil && err == nil {
		_, err = l.p.appendEntered(l.epoch, &storage.Append{Batch: b, Origin: storage.Schedule})
	}
	return l.p.log.Offsets().End, err
}

// ReadPart fills part with the bytes at a position of the batch that holds offset. The caller checks them.
func (l *Leader) ReadPart(offset int64, position int, part []byte) error {
	log, err := l.log()
	if err != nil {
		return err
	}
	slice, err := log.ReadUnchecked(offset, math.MaxInt64, 0, true)
	if err == nil {
		defer slice.Release()
		err = slice.CopyPart(part, position)
	}
	return l.p.clientError(err)
}

// Suspect reports that what was read at offset failed its checksum.
func (l *Leader) Suspect(offset int64) { l.p.Log().Suspect(offset) }
