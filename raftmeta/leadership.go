package raftmeta

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	maxBatch = 256
	// maxBatchRecords ends a batch early, to keep log entries modest.
	maxBatchRecords = 10_000
	patrolInterval  = 100 * time.Millisecond
	upkeepInterval  = 2 * time.Second
	enqueueTimeout  = 5 * time.Second
)

// retryError leaves a request undecided, so that its sender repeats it.
type retryError struct{ error }

var errNotController = retryError{errors.New("the node asked is not the controller")}

// decision turns the image, as it will be after the decisions before it, into
// records. It runs on the controller's goroutine.
type decision func(*image.Image) ([]image.Record, error)

type proposal struct {
	decide decision
	index  uint64
	err    error
	done   chan struct{}
}

// leadership is one spell as the controller. It ends at the first commit that
// fails, so nothing is ever decided on top of an unknown outcome.
type leadership struct {
	*Node
	term         uint64
	inbox        chan *proposal
	ready, ended chan struct{} // ready: the image holds all that earlier leaders committed
	leases       *leases

	// Only the controller's goroutine uses these.
	logEnds     controller.LogEnds
	configIndex uint64
	settled     bool // the image lists the voters as they are
	upkept      time.Time
	upkeptIndex uint64
}

// control runs the controller whenever this node is Raft's leader.
func (n *Node) control() {
	for {
		changed := n.changed.next()
		if term := n.raft.CurrentTerm(); n.leads(term) {
			l := &leadership{
				Node: n, term: term, inbox: make(chan *proposal, maxBatch), ready: make(chan struct{}),
				ended: make(chan struct{}), leases: newLeases(n.cfg.Settings.BrokerSessionTimeout),
			}
			n.leading.Store(l)
			n.changed.fire()
			n.wg.Go(l.watchForPauses)
			err := l.run()
			n.leading.Store(nil)
			close(l.ended)
			n.log.Debug().Err(err).Uint64("term", term).Msg("no longer the controller")
			pause(n.ctx, nil, minBackoff)
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		}
		if n.ctx.Err() != nil {
			return
		}
	}
}

func (l *leadership) run() error {
	if err := l.takeOffice(); err != nil {
		return err
	}
	timer := time.NewTimer(patrolInterval)
	defer timer.Stop()
	var batch []*proposal
	for {
		changed := l.changed.next()
		if !l.leads(l.term) {
			return raft.ErrLeadershipLost
		}
		if err := l.commit(batch); err != nil {
			return err
		}
		if batch = nil; len(l.members()) > 1 {
			timer.Reset(patrolInterval)
		} else if l.upkeptIndex != l.Images().Current().Index() {
			timer.Reset(max(upkeepInterval-time.Since(l.upkept), patrolInterval))
		}
		select {
		case p := <-l.inbox:
			batch = append(batch, p)
		case <-timer.C:
		case <-changed:
		case <-l.ctx.Done():
			return context.Cause(l.ctx)
		}
	}
}

func (l *leadership) takeOffice() error {
	if err := l.barrier(); err != nil {
		return err
	}
	snapshots, err := l.stores.List()
	if err != nil {
		err = fmt.Errorf("list the metadata snapshots: %w", err)
		l.fail(err)
		return err
	}
	if l.configIndex = l.fsm.configIndex.Load(); len(snapshots) > 0 {
		l.configIndex = max(l.configIndex, snapshots[0].ConfigurationIndex)
	}
	l.upkept = time.Now()
	if previous := l.leaders.Load().previous; previous != l.self {
		if b := l.Images().Current().Broker(previous.NodeID); b != nil {
			l.leases.inherit(b, l.peers.link(previous).heard)
		}
	}
	close(l.ready)
	return nil
}

// barrier proves that the node still leads. Raft's VerifyLeader would not: it counts non-voters.
func (l *leadership) barrier() error {
	defer l.advanced.fire()
	if err := l.raft.Barrier(enqueueTimeout).Error(); err != nil {
		return err
	}
	if !l.leads(l.term) {
		return raft.ErrLeadershipLost
	}
	return nil
}

// commit makes one log entry of the controller's own duties and the waiting requests, and replies.
func (l *leadership) commit(batch []*proposal) error {
	base := l.Images().Current()
	d := draft{image: base}
	for _, duty := range []decision{l.settle, l.patrol, l.promote, l.upkeep} {
		if err := d.add(duty); err != nil {
			return err
		}
	}
	for i := 0; i < len(batch) || len(l.inbox) > 0 && i < maxBatch && len(d.records) < maxBatchRecords; i++ {
		if i == len(batch) {
			batch = append(batch, <-l.inbox)
		}
		batch[i].err = d.add(batch[i].decide)
	}
	if err := d.add(l.settle); err != nil {
		return err
	}
	if err := l.append(base, d.records, len(batch) > 0); err != nil {
		return err
	}
	for _, p := range batch {
		p.index = l.Images().Current().Index()
		close(p.done)
	}
	return nil
}

func (l *leadership) append(base *image.Image, records []image.Record, replying bool) error {
	if len(records) == 0 {
		// Even a refusal must not come from a leader that was deposed while it slept.
		if replying && (!l.leads(l.term) || l.transport.sinceQuorum(l.term) > raftTimeout) {
			return l.barrier()
		}
		return nil
	}
	future := l.raft.Apply(image.Command{Base: base.Index(), Term: l.term, Records: records}.Encode(), enqueueTimeout)
	if err := future.Error(); err != nil {
		return err
	}
	err, _ := future.Response().(error)
	return err
}

// draft is a log entry in the making.
type draft struct {
	image   *image.Image
	records []image.Record
}

// add tries the records out first: one that could not be applied would stop every node,
// and one above the finalized format level would stop the nodes of an earlier release.
func (d *draft) add(decide decision) error {
	records, err := decide(d.image)
	if err != nil || len(records) == 0 {
		return err
	}
	next, err := d.image.With(records...)
	if err != nil {
		return err
	}
	if err := next.CheckFormatLevel(records); err != nil {
		return protocol.Errorf(kerr.UnsupportedVersion, "%w", err)
	}
	d.image, d.records = next, append(d.records, records...)
	return nil
}

// propose has a decision made and committed, and returns the index of an image that holds it.
func (l *leadership) propose(ctx context.Context, decide decision) (uint64, error) {
	p := &proposal{done: make(chan struct{}), decide: func(img *image.Image) ([]image.Record, error) {
		if ctx.Err() != nil {
			return nil, retryError{ctx.Err()}
		}
		return decide(img)
	}}
	for inbox := l.inbox; ; inbox = nil {
		select {
		case inbox <- p:
		case <-p.done:
			return p.index, p.err
		case <-l.ended:
			select {
			case <-p.done:
				return p.index, p.err
			default:
				return 0, errNotController
			}
		case <-ctx.Done():
			return 0, retryError{ctx.Err()}
		}
	}
}

// settle records the cluster's ID, features and voters, if they are new.
func (l *leadership) settle(img *image.Image) ([]image.Record, error) {
	if l.settled {
		return nil, nil
	}
	l.settled = true
	setup := controller.Setup{ClusterID: l.cluster(), Settings: l.cfg.Settings, Features: l.cfg.Features}
	for _, voter := range l.voters() {
		setup.Voters = append(setup.Voters, voter.NodeID)
	}
	return controller.Init(img, setup), nil
}

func (l *leadership) upkeep(img *image.Image) ([]image.Record, error) {
	if img.Index() == l.upkeptIndex || time.Since(l.upkept) < upkeepInterval {
		return nil, nil
	}
	l.upkept, l.upkeptIndex = time.Now(), img.Index()
	return controller.Reconcile(img, l.cfg.Settings), nil
}
