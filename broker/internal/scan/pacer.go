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
)

// pacer makes scans rest for as long as they have worked. It goes by the time that passes and not by the processor's, so a scan
// backs off further when it has to wait for a core or for the disk.
type pacer struct {
	// countedTo is the moment up to which work has been counted, and paidAt the one at which that work has had its rest.
	countedTo, paidAt time.Time
}

// begin starts a stretch of work, after any rest that the last one left unfinished.
func (p *pacer) begin(ctx context.Context) {
	p.countedTo = time.Now()
	p.rest(ctx)
}

// rest counts the time since the last call as work, and sleeps if enough rest is owed.
func (p *pacer) rest(ctx context.Context) {
	now := time.Now()
	worked := min(now.Sub(p.countedTo), maxCharge)
	if earliest := now.Add(-worked - maxCredit); p.paidAt.Before(earliest) {
		p.paidAt = earliest
	}
	p.paidAt = p.paidAt.Add(2 * worked)

	p.countedTo = now
	if owed := p.paidAt.Sub(now); owed >= minRest {
		retry.Sleep(ctx, nil, owed)
		p.countedTo = time.Now()
	}
}
