package schedule

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

const startMs = 1_800_000_000_000

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// record builds a client's record. headers alternate between keys and values.
func record(value string, headers ...string) batch.Record {
	r := batch.Record{Key: []byte("k"), Value: []byte(value), Headers: binary.AppendVarint(nil, int64(len(headers)/2))}
	for _, text := range headers {
		r.Headers = kbin.AppendVarintString(r.Headers, text)
	}
	return r
}

func at(ms int64) string { return strconv.FormatInt(startMs+ms, 10) }

// memLog is a schedule's log. Nothing commits until a test moves the watermark.
type memLog struct {
	batches                      []batch.Batch
	start, floor, watermark, end int64
	nowMs                        int64
	beforeAppend                 func() // lets a client's write get in first
	suspected                    bool
	spared                       delaylog.Pending
}

func (l *memLog) add(b batch.Batch) {
	b.SetBaseOffset(l.end)
	b.SetLogAppendTime(l.nowMs)
	l.batches, l.end = append(l.batches, b), b.LastOffset()+1
}

func (l *memLog) find(offset int64) int {
	return sort.Search(len(l.batches), func(i int) bool { return l.batches[i].LastOffset() >= offset })
}

func (l *memLog) Bounds() (start, end int64)          { return l.start, l.end }
func (l *memLog) HighWatermark() (int64, error)       { return l.watermark, nil }
func (l *memLog) Watch(chan<- struct{}) (stop func()) { return func() {} }
func (l *memLog) Floor() int64                        { return max(l.start, l.floor) }
func (l *memLog) RaiseFloor(offset int64)             { l.floor = offset }
func (l *memLog) SparePending(p delaylog.Pending)     { l.spared = p }
func (l *memLog) Suspect(int64)                       { l.suspected = true }

func (l *memLog) Read(offset int64, maxBytes int) ([]byte, error) {
	return l.ReadInto(nil, offset, maxBytes)
}

func (l *memLog) ReadInto(buffer []byte, offset int64, maxBytes int) ([]byte, error) {
	data := buffer[:0]
	if offset < l.start {
		return nil, kerr.OffsetOutOfRange
	}
	for _, b := range l.batches[l.find(offset):] {
		data = append(data, b...)
		if len(data) >= maxBytes {
			break
		}
	}
	return data, nil
}

func (l *memLog) ReadPart(offset int64, position int, part []byte) error {
	if offset < l.start {
		return kerr.OffsetOutOfRange
	}
	copy(part, l.batches[l.find(offset)][position:])
	return nil
}

func (l *memLog) AppendNext(build func() (batch.Batch, error)) (int64, error) {
	if l.beforeAppend != nil {
		l.beforeAppend()
	}
	b, err := build()
	if b != nil {
		l.add(b)
	}
	return l.end, err
}

var errFault = errors.New("injected")

// memTarget is a cluster whose target takes each delivery number once, as a real log does.
type memTarget struct {
	maxBytes          int
	keep              time.Duration
	down, losesReply  bool
	noticesMissing    error
	oldLevel          bool
	headers           []string // Each is those of one record, as "key=value key=value".
	last              int32
	values            []string
	stamps, batchSize []int64
}

func (t *memTarget) retention() time.Duration { return t.keep }

func (t *memTarget) checkNoticesComplete() error { return t.noticesMissing }

func (t *memTarget) allowsRepeats() bool { return !t.oldLevel }

func (t *memTarget) resolveTarget() (id [16]byte, maxBytes int, err error) {
	if t.down {
		err = errFault
	}
	return id, t.maxBytes, err
}

func (t *memTarget) sendToTarget(_ context.Context, _ [16]byte, b batch.Batch) (err error) {
	if t.down {
		return errFault
	}
	if b.BaseSequence() > t.last {
		t.last, t.batchSize = b.BaseSequence(), append(t.batchSize, int64(len(b)))
		err = b.Each(func(r batch.Record) error {
			t.values, t.stamps = append(t.values, string(r.Value)), append(t.stamps, r.Timestamp)
			var headers []string
			for key, value := range r.EachHeader {
				headers = append(headers, string(key)+"="+string(value))
			}
			t.headers = append(t.headers, strings.Join(headers, " "))
			return nil
		})
	}
	if t.losesReply {
		return errFault
	}
	return err
}

// rig is a runner that a test steps through by hand.
type rig struct {
	t fataler
	*runner
	log    *memLog
	target *memTarget
}

func newRig(t fataler) *rig {
	r := &rig{t: t, log: &memLog{nowMs: startMs}, target: &memTarget{maxBytes: 1 << 20, keep: -1}}
	r.takeOver()
	return r
}

func (r *rig) takeOver() { r.runner = newRunner(r.log, r.target, 1, zerolog.Nop()) }

func (r *rig) write(records ...batch.Record) { r.log.add(batch.Build(batch.NoProducer(), records)) }

func (r *rig) now() time.Time { return time.UnixMilli(r.log.nowMs) }

// stepOnce reports whether the runner has more to do at once.
func (r *rig) stepOnce() bool {
	r.t.Helper()
	sleep, err := r.step(context.Background(), r.now())
	if err != nil && !errors.Is(err, errFault) {
		r.t.Fatalf("step: %v", err)
	}
	return err == nil && sleep <= 0
}

// pass moves the clock, and lets the runner do all that it can.
func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	r.log.nowMs += d.Milliseconds()
	for range 100_000 {
		r.log.watermark = r.log.end
		if !r.stepOnce() && r.log.watermark == r.log.end {
			return
		}
	}
	r.t.Fatalf("the runner never comes to rest")
}

func (r *rig) wantDelivered(want ...string) {
	r.t.Helper()
	if !slices.Equal(r.target.values, want) {
		r.t.Fatalf("delivered %.20q, want %.20q", r.target.values, want)
	}
}

func (r *rig) stats() (s stats) {
	r.addStats(&s, r.now())
	return s
}
