// Package raftmeta keeps the cluster's metadata in one Raft log, and runs the
// controller on whichever node leads it. A lone broker is a cluster of one voter.
//
// It owns Raft and its stores, the peer port, the membership of the quorum, the
// forwarding of requests to the controller, and brokers' leases. What the
// controller decides is in package controller; the result is in package image.
//
// Invariants:
//   - Only the state machine writes the image.
//   - A Raft server is a node ID and a directory ID, so a node that lost its
//     disk is a stranger, and has no vote until it has caught up.
//   - A node that has less than it once had stops; see writeMark and old_copy.go.
//   - The controller decides, commits and replies one batch at a time.
//   - Every request to the controller is safe to repeat.
//
// Each mutex guards memory only, and none is held while another is taken.
//
// This package is not a supported API.
package raftmeta

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/raftlogger"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
)

const (
	// raftTimeout is the silence after which a follower stands for election
	// and a leader steps down. It has to be above the time of an ordinary fsync.
	raftTimeout = 500 * time.Millisecond
	// commitTimeout is how soon followers hear of a commit, which every acknowledgement waits for. Raft allows no less.
	commitTimeout = time.Millisecond
)

// ErrClosed is returned by calls that the node's Close has cut short.
var ErrClosed = errors.New("the metadata node is closed")

// Node is one broker's part in the metadata quorum.
type Node struct {
	cfg         Config
	log         zerolog.Logger
	self        server
	incarnation [16]byte
	started     time.Time

	ctx    context.Context // ends at Close or at a failure, which is its cause
	cancel context.CancelCauseFunc
	failed atomic.Bool
	closed atomic.Bool
	wg     sync.WaitGroup

	changed  signal // Raft's state, leader or members, or what is known of a peer
	advanced signal // the log's end or its commit index

	disk      *raftstore.Disk // nil if the stores were injected
	stores    *raftstore.Guarded
	memo      memoKeeper
	fsm       *fsm
	raft      *raft.Raft
	transport *transport
	leaders   atomic.Pointer[succession]
	leading   atomic.Pointer[leadership]

	peerAddr string
	port     *peer.Listener // nil on a lone broker
	kafka    *peer.Queue
	peers    *peers
	idle     connPool

	clusterID atomic.Pointer[string] // nil until it is durable
	adopting  chan struct{}          // held while it is being made so
	session   session

	announcements announcements
	indexQueries  indexQueries

	lost      []string    // servers that a recovery wrote off
	rejoining bool        // the data directory is an old copy
	restored  atomic.Bool // and its replicas have yet to catch up
}

// Open starts the node. It does not wait for a quorum.
func Open(cfg Config) (*Node, error) {
	if err := checkPeers(cfg.Peers); err != nil {
		return nil, err
	}
	if cfg.PeerListen = cmp.Or(cfg.PeerListen, cfg.seedAddr(cfg.NodeID)); cfg.PeerListen == "" && len(cfg.Peers) > 0 {
		return nil, fmt.Errorf("node %d is not listed in --peers, so it needs --peer-listen", cfg.NodeID)
	}
	if cfg.Features == nil {
		cfg.Features = image.SupportedFeatures()
	}
	if cfg.Clock == nil {
		cfg.Clock = clock.New(nil)
	}
	n := &Node{
		cfg: cfg, log: cfg.Log, self: server{NodeID: cfg.NodeID, DirectoryID: cfg.DirectoryID},
		incarnation: randomID(), started: time.Now(), adopting: make(chan struct{}, 1),
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.fsm = &fsm{node: n, images: image.NewFeed()}
	n.peers = newPeers(n)
	n.indexQueries.turn = make(chan struct{}, 1)
	n.leaders.Store(&succession{})
	if err := n.start(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) start() error {
	log := raftlogger.New(n.log)
	if err := n.openStores(); err != nil {
		return err
	}
	if err := n.loadIdentity(); err != nil {
		return err
	}
	if err := n.loadRecovery(); err != nil {
		return err
	}
	if err := errors.Join(n.checkNotRefused(), n.loadMemo()); err != nil {
		return err
	}
	if err := n.startRaft(log); err != nil {
		return err
	}
	if err := n.loadAddresses(); err != nil {
		return fmt.Errorf("load the metadata in %s: %w", n.cfg.Dir, err)
	}
	if n.cfg.PeerListen != "" {
		if err := n.listen(); err != nil {
			return err
		}
		n.wg.Go(n.peers.run)
	} else if members := n.members(); len(members) > 1 {
		return fmt.Errorf("this node is one of a cluster of %d, so it needs --peers", len(members))
	}
	n.wg.Go(n.storeMemo)
	n.wg.Go(n.form)
	n.wg.Go(n.control)
	return nil
}

func (n *Node) openStores() (err error) {
	stores := n.cfg.Stores
	if stores == nil {
		if n.disk, err = raftstore.OpenDisk(n.cfg.Dir, n.log); err != nil {
			return err
		}
		stores = n.disk
	}
	if n.cfg.WithReserve != nil {
		stores = raftstore.WithReserve(stores, n.cfg.WithReserve)
	}
	if n.cfg.RaiseFormatLevel != nil {
		stores = raftstore.WithFormatLevel(stores, n.cfg.RaiseFormatLevel)
	}
	n.stores, err = raftstore.Guard(stores, n.fail, n.advanced.fire)
	return err
}

func (n *Node) startRaft(log hclog.Logger) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // how Raft reports a gap in its log
			err = raftstore.OpenError(n.cfg.Dir, raftstore.Damagef("%v", cause))
		}
	}()
	conf := raft.DefaultConfig()
	conf.LocalID = n.self.id()
	conf.Logger = log
	conf.HeartbeatTimeout = time.Hour // until form has decided that the node may campaign
	conf.ElectionTimeout = conf.HeartbeatTimeout
	conf.LeaderLeaseTimeout = raftTimeout
	conf.CommitTimeout = commitTimeout
	compaction := n.stores.Compaction()
	conf.SnapshotInterval, conf.SnapshotThreshold, conf.TrailingLogs = compaction.Interval, compaction.Entries, compaction.Trailing
	conf.ShutdownOnRemove = false
	conf.NoLegacyTelemetry = true
	n.transport = newTransport(n, log)
	if n.raft, err = raft.NewRaft(conf, n.fsm, n.stores, n.stores, n.stores, n.transport); err != nil {
		return fmt.Errorf("load the metadata in %s: %w", n.cfg.Dir, err)
	}
	n.raft.RegisterObserver(raft.NewObserver(nil, false, n.observe))
	close(n.transport.ready)
	return nil
}

// Images returns the feed of this node's copy of the metadata. Until Register
// has returned, the copy may be arbitrarily old.
func (n *Node) Images() *image.Feed { return n.fsm.images }

// ControllerID returns the ID of the Raft leader, or -1 if none is known.
func (n *Node) ControllerID() int32 {
	if leader, ok := n.leader(); ok {
		return leader.NodeID
	}
	return -1
}

// fail stops the node for good. From its return on, nothing more is said to Raft's peers.
func (n *Node) fail(err error) {
	if n.ctx.Err() != nil {
		return
	}
	n.cancel(err)
	n.session.leaseEnd.Store(0)
	if n.failed.CompareAndSwap(false, true) {
		n.cfg.Fatal(err)
	}
}

// Close stops the node at once, handing nothing over.
func (n *Node) Close() error {
	if !n.closed.CompareAndSwap(false, true) {
		return nil
	}
	n.cancel(ErrClosed)
	if n.port != nil {
		n.port.Close()
		n.kafka.Close()
	}
	// A future that is pending when Raft shuts down may never resolve, so those who wait on one go first.
	n.session.stop()
	n.announcements.awaitSenders()
	n.wg.Wait()
	var err error
	if n.raft != nil {
		err = n.raft.Shutdown().Error()
	}
	if n.transport != nil {
		err = errors.Join(err, n.transport.Close())
	}
	if n.disk != nil {
		err = errors.Join(err, n.disk.Close())
	}
	return err
}

// bind returns a context that also ends when the node stops.
func (n *Node) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(n.ctx, func() { cancel(context.Cause(n.ctx)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func randomID() (id [16]byte) {
	rand.Read(id[:])
	return id
}

// opaqueAddr is an address that only this package can dial.
type opaqueAddr string

func (opaqueAddr) Network() string  { return "klamm" }
func (a opaqueAddr) String() string { return string(a) }
