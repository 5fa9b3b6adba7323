package scan

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// maxCalls bounds the calls that run or wait for a turn. One beyond its user's share is refused, and its client asks again.
	maxCalls = 32

	// A call ends with the batch that takes it past maxCallTime or maxCallBytes, which counts stored and decompressed bytes alike.
	// It ends at once with the match that takes it past maxReplyBytes.
	maxCallTime   = 100 * time.Millisecond
	maxCallBytes  = 64 << 20
	maxReplyBytes = 1 << 20
)

// Service runs the searches of one broker.
type Service struct {
	replicas *replica.Manager
	calls    *fairshare.Slots
	scanned  atomic.Int64

	// turn has one slot, whose holder may read a log and use pacer. Waiters get it in the order in which they came.
	turn  chan struct{}
	pacer pacer
}

// New returns a Service for the partitions of replicas.
func New(replicas *replica.Manager) *Service {
	written := func() int64 { return replicas.Store.UnflushedBytes() }
	return &Service{replicas: replicas, calls: fairshare.NewSlots(maxCalls), turn: make(chan struct{}, 1), pacer: pacer{written: written}}
}

// ScannedBytes returns the stored size of all the batches that have been scanned.
func (s *Service) ScannedBytes() int64 { return s.scanned.Load() }

// Search answers one call. The caller has checked the right to read the topic, and has named the client in ctx.
func (s *Service) Search(ctx context.Context, args private.SearchArgs, schemas Schemas) (none private.SearchResult, err error) {
	if err := validate(&args); err != nil {
		return none, err
	}
	slot, err := s.calls.Take(fairshare.ClientOf(ctx).User())
	if err != nil {
		return none, protocol.Errorf(kerr.ThrottlingQuotaExceeded, "the broker runs up to %d searches, and %w", maxCalls, err)
	}
	defer slot.Release()

	c := &call{service: s, userTurn: slot.Turn, args: args, matcher: newMatcher(args.Filter), deadline: time.Now().Add(maxCallTime)}
	c.matcher.decoder = decoder{Schemas: schemas, ctx: ctx}
	c.result.Partitions = make([]private.SearchedPartition, len(args.Cursors))
	// Every cursor is opened, even if it will get no turn, so that all ends are fixed by a search's first call.
	scans := make([]*partitionScan, len(args.Cursors))
	for i, cursor := range args.Cursors {
		scans[i] = c.open(cursor, &c.result.Partitions[i])
	}

	c.takeTurns(ctx, scans)
	s.scanned.Add(int64(c.result.ScannedBytes))
	if c.matcher.unreadable != nil {
		c.result.Unreadable = c.matcher.unreadable.Error()
	}
	return c.result, nil
}

func validate(args *private.SearchArgs) error {
	if err := args.Filter.Validate(); err != nil {
		return protocol.Errorf(kerr.InvalidRequest, "%w", err)
	}
	badCursor := func(c private.Cursor) bool { return c.From < private.LogStart || c.To < private.LogEnd }
	switch {
	case len(args.Cursors) > private.MaxSearchCursors:
		return protocol.Errorf(kerr.InvalidRequest, "a call may search %d partitions at most", private.MaxSearchCursors)
	case slices.ContainsFunc(args.Cursors, badCursor):
		return protocol.Errorf(kerr.InvalidRequest, "a cursor has a negative offset")
	case args.FieldBytes > private.MaxFieldBytes:
		return protocol.Errorf(kerr.InvalidRequest, "a reply may hold %d bytes of a field at most", private.MaxFieldBytes)
	case min(args.FieldStart, args.FieldBytes, args.MaxMatches, int(args.MaxScanBytes)) < 0:
		return protocol.Errorf(kerr.InvalidRequest, "a size or a count is negative")
	}
	return nil
}

// call is one Search while it is served.
type call struct {
	service *Service
	// userTurn is taken before the service's turn, so that users take turns however many calls each has.
	userTurn chan struct{}
	args     private.SearchArgs
	matcher  *matcher
	result   private.SearchResult

	deadline time.Time
	// workBytes counts towards maxCallBytes, and replyBytes towards maxReplyBytes.
	workBytes, replyBytes int
}

// takeTurns gives each partition a slice in turn. The first turn is taken however long it had to wait, so every call makes progress.
func (c *call) takeTurns(ctx context.Context, scans []*partitionScan) {
	for {
		scans = slices.DeleteFunc(scans, (*partitionScan).finished)
		if len(scans) == 0 {
			return
		}
		for _, p := range scans {
			c.takeTurn(ctx, p)
			if c.spent(ctx) {
				return
			}
		}
		for _, p := range scans {
			p.awaitDownload(ctx)
		}
	}
}

func (c *call) takeTurn(ctx context.Context, p *partitionScan) {
	for _, turn := range [...]chan struct{}{c.userTurn, c.service.turn} {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }() // Both are held until the function returns.
		case <-ctx.Done():
			return
		}
	}

	c.service.pacer.begin(ctx)
	if ctx.Err() == nil {
		p.advance(ctx)
		c.service.pacer.rest(ctx)
	}
}

// spent reports whether the call must end.
func (c *call) spent(ctx context.Context) bool {
	overQuota := c.args.MaxScanBytes > 0 && c.result.ScannedBytes >= int(c.args.MaxScanBytes)
	overBudget := c.workBytes >= maxCallBytes || !time.Now().Before(c.deadline)
	return c.full() || overQuota || overBudget || ctx.Err() != nil
}

// outOfTime reports whether decoding has used up the call's time, which a single batch can do.
func (c *call) outOfTime() bool {
	return c.matcher.used && c.result.ScannedRecords > 0 && !time.Now().Before(c.deadline)
}

// full reports whether the reply has no room for another match.
func (c *call) full() bool {
	return c.replyBytes >= maxReplyBytes || c.args.MaxMatches > 0 && len(c.result.Matches) >= c.args.MaxMatches
}
