package schedule

import (
	"sort"

	"github.com/klamm-mq/klamm/protocol/batch"
)

const (
	spanBytes = 256 << 10
	// minWaste is how many finished bytes make copying worth its while, unless
	// retention is waiting for them.
	minWaste = 1 << 20
)

// usage knows, for each stretch of the log, how much of it is still needed.
type usage []span

type span struct {
	base, stampMs int64 // of its first batch
	bytes, needed int64
}

// extend comes before a batch's records are added. Copies start a span, so that
// the waste before them cannot have them copied again.
func (u *usage) extend(b batch.Batch, copies bool) {
	for len(*u) > 0 && (*u)[0].needed == 0 {
		*u = (*u)[1:]
	}
	if n := len(*u); n == 0 || (*u)[n-1].base != b.BaseOffset() && (copies || (*u)[n-1].bytes >= spanBytes) {
		*u = append(*u, span{base: b.BaseOffset(), stampMs: b.MaxTimestamp()})
	}
}

func (u usage) add(size int, needed bool) {
	last := &u[len(u)-1]
	if last.bytes += int64(size); needed {
		last.needed += int64(size)
	}
}

func (u usage) release(e *entry) {
	u[sort.Search(len(u), func(i int) bool { return u[i].base > e.offset })-1].needed -= int64(e.size)
}

// wasteful returns the end of the longest first part of the log that is at least
// half finished and worth freeing, or 0. So a byte is copied only to free another.
func (u usage) wasteful(end, expiredBeforeMs int64) (offset int64) {
	var needed, waste int64
	expired := false
	for i, s := range u {
		if needed == 0 {
			waste, expired = 0, s.stampMs < expiredBeforeMs // the floor passes what came before unaided
		}
		needed, waste = needed+s.needed, waste+s.bytes-s.needed
		if needed > 0 && waste >= needed && (waste >= minWaste || expired) {
			if offset = end; i+1 < len(u) {
				offset = u[i+1].base
			}
		}
	}
	return offset
}
