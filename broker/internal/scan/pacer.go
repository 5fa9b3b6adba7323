package scan

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/internal/retry"
)

const (
	// minRest is the shortest sleep, since timers are no more exact. Less is carried over.
	minRest = time.Millisecond
	// maxCredit is how much of a rest that was too long counts towards the next one.
	maxCredit = 2 * time.Millisecond
	// maxCharge keeps a process that was paused, or a disk that hung, from resting for as long again.
	maxCharge = 2 * time.Second
	// quietAfter is how long after the last write to any log the broker counts as having nothing else to do.
	quietAfter = 100 * time.Millisecond
	// maxReadCost is the processor's time for reading and checking one byte, with room to spare. A slower read has waited for the disk.
	maxReadCost = time.Nanosecond
)

// pacer makes scans rest for as long as they have worked, while the broker takes writes. It goes by the time that passes and not by
// the processor's, so a scan backs off further when it has to wait for a core.
type pacer struct {
	// written returns a number that changes with every write to a log. A follower's count too, since producers wait for them.
	written     func() int64
	lastWritten int64
	busyUntil   time.Time

	// countedTo is the moment up to which work has been counted, and paidAt the one at which that work has had its rest.
	countedTo, paidAt time.Time
}

// begin starts a stretch of work, after any rest that the last one left unfinished.
func (p *pacer) begin(ctx context.Context) {
	p.countedTo = time.Now()
	p.rest(ctx)
}

// endRead takes the time since the last call for a read of so many bytes, and leaves out of the work what must have been a wait for
// the disk. The core was free during that.
func (p *pacer) endRead(bytes int) {
	if earliest := time.Now().Add(-time.Duration(max(bytes, sliceBytes)) * maxReadCost); p.countedTo.Before(earliest) {
		p.countedTo = earliest
	}
}

// rest counts the time since the last call as work, and sleeps if enough rest is owed.
func (p *pacer) rest(ctx context.Context) {
	now := time.Now()
	worked := min(now.Sub(p.countedTo), maxCharge)
	p.countedTo = now
	if written := p.written(); written != p.lastWritten {
		p.lastWritten, p.busyUntil = written, now.Add(quietAfter)
	}
	if !now.Before(p.busyUntil) {
		return
	}

	if earliest := now.Add(-worked - maxCredit); p.paidAt.Before(earliest) {
		p.paidAt = earliest
	}
	p.paidAt = p.paidAt.Add(2 * worked)
	if owed := p.paidAt.Sub(now); owed >= minRest {
		retry.Sleep(ctx, nil, owed)
		p.countedTo = time.Now()
	}
}
