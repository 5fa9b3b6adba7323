package schedule

import (
	"sort"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	// spanBytes is the size at which a span takes no further batch.
	spanBytes = 256 << 10
	// minWaste is how many finished bytes make copying worth its while, unless retention is waiting for them.
	minWaste = 1 << 20
)

// logUsage divides the log into spans, and knows how much of each is still needed. It is what decides when to copy records forward.
// The spans are sorted by offset.
type logUsage []span

type span struct {
	// Both are those of the span's first batch.
	baseOffset, stampMs int64
	// bytes is the span's size, and needed the part of it in unfinished records. The rest is waste.
	bytes, needed int64
}

// beginBatch must be called before a batch's records are added, and may be called again for the same batch. Copies always start a
// span. Otherwise the waste just before them could have them copied again and again.
func (u *logUsage) beginBatch(b batch.Batch, holdsCopies bool) {
	spans := *u
	for len(spans) > 0 && spans[0].needed == 0 {
		spans = spans[1:]
	}

	startsSpan := true
	if len(spans) > 0 {
		last := &spans[len(spans)-1]
		startsSpan = last.baseOffset != b.BaseOffset() && (holdsCopies || last.bytes >= spanBytes)
	}
	if startsSpan {
		spans = append(spans, span{baseOffset: b.BaseOffset(), stampMs: b.MaxTimestamp()})
	}
	*u = spans
}

func (u logUsage) addWaste(size int) { u[len(u)-1].bytes += int64(size) }

func (u logUsage) addNeeded(size int) {
	last := &u[len(u)-1]
	last.bytes += int64(size)
	last.needed += int64(size)
}

// release turns an entry's bytes into waste.
func (u logUsage) release(e *entry) {
	after := sort.Search(len(u), func(i int) bool { return u[i].baseOffset > e.offset })
	u[after-1].needed -= int64(e.size)
}

// wastefulEnd returns the end of the longest first part of the log that is worth copying forward, or 0 if none is. That part must be
// at least half waste, so a byte is copied only to free another. And the waste must be large, or older than retention allows.
func (u logUsage) wastefulEnd(logEnd, expiredBeforeMs int64) (end int64) {
	var needed, waste int64
	expired := false
	for i, span := range u {
		if needed == 0 {
			// The floor passes what came before this span without any copying.
			waste = 0
			expired = span.stampMs < expiredBeforeMs
		}
		needed += span.needed
		waste += span.bytes - span.needed

		halfWaste := needed > 0 && waste >= needed
		worthFreeing := waste >= minWaste || expired
		if !halfWaste || !worthFreeing {
			continue
		}
		end = logEnd
		if i+1 < len(u) {
			end = u[i+1].baseOffset
		}
	}
	return end
}
