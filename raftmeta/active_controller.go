package raftmeta

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/balancer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	// maxBatchProposals and maxBatchRecords end a batch, which keeps log entries modest.
	maxBatchProposals = 256
	maxBatchRecords   = 10_000
	// reconcileInterval is the least time between two runs of controller.Reconcile.
	reconcileInterval = 2 * time.Second
)

// retryError leaves a request undecided, so that its sender repeats it.
type retryError struct{ error }

var errNotController = retryError{errors.New("the node asked is not the controller")}

// decision turns the image, as it will be after the decisions before it, into records. It runs on the controller's goroutine.
type decision func(*image.Image) ([]image.Record, error)

// proposal is a decision that a request waits for.
type proposal struct {
	decide decision

	// The controller's goroutine sets these, and then closes done.
	index uint64
	err   error
	done  chan struct{}
}

// controllerParts is what the controller uses of its node.
type controllerParts struct {
	quorum   *quorum.Quorum
	peers    *rpc.Peers
	links    *liveness.Links
	witness  *liveness.Witness
	images   *image.Feed
	changed  *notify.Signal // It fires when Raft's state, its members or a link has changed.
	settings *config.Broker
	features []image.FeatureRange
	log      zerolog.Logger
	askUsage func(context.Context, *image.Broker, []image.PartitionRef) ([]byte, error)
	adopted  func() ([]image.Record, error)
}

// activeController is the controller while this node leads Raft in one term. As in Kafka, it is one goroutine that decides on
// the image, commits the records and only then replies.
//
// It ends at the first commit that fails, so nothing is ever decided on top of an unknown outcome.
type activeController struct {
	controllerParts
	leadership *quorum.Leadership
	leases     *liveness.Leases
	balancer   *balancer.Balancer
	self       peer.Identity

	proposals chan *proposal
	ready     chan struct{} // It is closed once the image holds all that earlier leaders have committed.
	ended     chan struct{}

	// Only the controller's goroutine uses these.
	logEnds      controller.LogEnds
	mutations    controller.MutationAccounts
	reconciledAt time.Time
	reconciled   *image.Image // It is the image that reconcile last saw.
}

func newActiveController(leadership *quorum.Leadership, parts controllerParts) *activeController {
	c := &activeController{
		controllerParts: parts, leadership: leadership,
		leases: liveness.NewLeases(parts.settings.BrokerSessionTimeout), self: parts.peers.Identity(),
		proposals: make(chan *proposal, maxBatchProposals), ready: make(chan struct{}), ended: make(chan struct{}),
		reconciled: image.Empty(),
	}
	c.balancer = c.newBalancer()
	return c
}

// run is the controller's loop. It returns why it has ended.
func (c *activeController) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel()
	defer c.balancer.Close()
	defer close(c.ended)
	watchers.Go(c.watchForPauses)
	watchers.Go(func() { c.watchForSilence(ctx) })

	if err := c.takeOffice(); err != nil {
		return err
	}
	timer := time.NewTimer(liveness.CheckInterval)
	defer timer.Stop()
	var waiting *proposal
	for {
		changed := c.changed.Next()
		if c.leadership.Lost() {
			return raft.ErrLeadershipLost
		}
		if err := c.commitBatch(waiting); err != nil {
			return err
		}
		c.balancer.Notice()

		// A lone broker has no leases to check, so its timer stays off unless there is a change to reconcile.
		if !c.quorum.Alone() {
			timer.Reset(liveness.CheckInterval)
		} else if c.reconciled.Index() != c.images.Current().Index() {
			timer.Reset(max(reconcileInterval-time.Since(c.reconciledAt), liveness.CheckInterval))
		}

		waiting = nil
		select {
		case waiting = <-c.proposals:
		case <-timer.C:
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// takeOffice catches up with the earlier leaders, and then lets requests be answered.
func (c *activeController) takeOffice() error {
	if err := c.leadership.TakeOffice(); err != nil {
		return err
	}
	c.reconciledAt = time.Now()

	previous := c.quorum.PreviousLeader()
	if broker := c.images.Current().Broker(previous.NodeID); broker != nil && previous != c.peers.Self() {
		c.leases.ShortenForPreviousController(broker, c.links.To(previous))
	}
	close(c.ready)
	return nil
}

// awaitReady is for requests that read the image outside the controller's loop.
func (c *activeController) awaitReady(ctx context.Context) error {
	select {
	case <-c.ready:
		return nil
	case <-c.ended:
		return errNotController
	case <-ctx.Done():
		return retryError{ctx.Err()}
	}
}

// commitBatch makes one log entry of the controller's own duties and the waiting proposals, of which first may be nil. It
// replies to those proposals once the entry is applied.
func (c *activeController) commitBatch(first *proposal) error {
	base := c.images.Current()
	entry := pendingEntry{image: base}
	// The duties come first, so that the proposals are decided with the lost brokers already fenced, and cannot add one to an ISR.
	for _, duty := range []decision{c.recordSetup, c.fenceLostBrokers, c.promoteObservers, c.reconcile} {
		if err := entry.add(duty); err != nil {
			return err
		}
	}
	batch := c.decideProposals(&entry, first)
	if err := entry.add(c.recordSetup); err != nil { // A proposal may have changed the voters.
		return err
	}

	var err error
	switch {
	case len(entry.records) > 0:
		err = c.leadership.Append(base.Index(), entry.records)
	case len(batch) > 0:
		// Even a refusal must not come from a leader that was deposed while it slept.
		err = c.leadership.Confirm()
	}
	if err != nil {
		return err
	}

	for _, decided := range batch {
		decided.index = c.images.Current().Index()
		close(decided.done)
	}
	return nil
}

// decideProposals adds first and the proposals that have queued up to the entry, as far as it has room, and returns them. The
// error of one proposal is its own answer, and does not affect the others.
func (c *activeController) decideProposals(entry *pendingEntry, first *proposal) (batch []*proposal) {
	decide := func(p *proposal) {
		p.err = entry.add(p.decide)
		batch = append(batch, p)
	}
	if first != nil {
		decide(first)
	}
	for len(c.proposals) > 0 && len(batch) < maxBatchProposals && len(entry.records) < maxBatchRecords {
		decide(<-c.proposals)
	}
	return batch
}

// propose has a decision made and committed, and returns the index of an image that holds it.
func (c *activeController) propose(ctx context.Context, decide decision) (uint64, error) {
	p := &proposal{done: make(chan struct{}), decide: func(img *image.Image) ([]image.Record, error) {
		if ctx.Err() != nil {
			return nil, retryError{ctx.Err()} // Its sender has given up while it was queued.
		}
		return decide(img)
	}}

	queue := c.proposals
	for {
		select {
		case queue <- p:
			queue = nil // From now on, only the outcome is awaited.
		case <-p.done:
			return p.index, p.err
		case <-c.ended:
			select {
			case <-p.done: // It was committed just before the end.
				return p.index, p.err
			default:
				return 0, errNotController
			}
		case <-ctx.Done():
			return 0, retryError{ctx.Err()}
		}
	}
}

// recordSetup puts the cluster's ID, features and voters into the image, if they are new.
func (c *activeController) recordSetup(img *image.Image) ([]image.Record, error) {
	if !c.leadership.TakeMembersChanged() {
		return nil, nil
	}
	setup := controller.Setup{ClusterID: c.self.ClusterID, Settings: c.settings, Features: c.features}
	for _, voter := range c.quorum.Voters() {
		setup.Voters = append(setup.Voters, voter.NodeID)
	}
	records := controller.Init(img, setup)
	if img.ClusterID() != "" {
		return records, nil
	}

	// A cluster that was adopted from Kafka has that metadata from its first entry on.
	adopted, err := c.adopted()
	return append(records, adopted...), err
}

// promoteObservers changes Raft's members directly. It has no records, since recordSetup then lists the new voters.
func (c *activeController) promoteObservers(img *image.Image) ([]image.Record, error) {
	return nil, c.leadership.PromoteObservers(img, c.leases)
}

// reconcile makes the changes that no request asks for, such as the return of leadership to preferred replicas. They depend on
// the image alone, so an idle cluster skips them.
func (c *activeController) reconcile(img *image.Image) ([]image.Record, error) {
	if img.Index() == c.reconciled.Index() || time.Since(c.reconciledAt) < reconcileInterval {
		return nil, nil
	}
	c.reconciledAt = time.Now()
	previous := c.reconciled
	c.reconciled = img
	return controller.ReconcileSince(previous, img, c.settings), nil
}

// pendingEntry is a log entry that is being put together.
type pendingEntry struct {
	image   *image.Image // It has the records applied, so each decision sees those before it.
	records []image.Record
}

// add runs a decision, and tries its records out before it takes them. One that could not be applied would stop every node,
// and one above the finalized format level would stop the nodes of an earlier release.
func (e *pendingEntry) add(decide decision) error {
	records, err := decide(e.image)
	if err != nil || len(records) == 0 {
		return err
	}
	next, err := e.image.With(records...)
	if err != nil {
		return err
	}
	if err := next.CheckFormatLevel(records); err != nil {
		return protocol.Errorf(kerr.UnsupportedVersion, "%w", err)
	}

	e.image = next
	e.records = append(e.records, records...)
	return nil
}
