package raftmeta

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/announce"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/lifecycle"
	"github.com/klamm-mq/klamm/raftmeta/liveness"
	"github.com/klamm-mq/klamm/raftmeta/quorum"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// ErrClosed is returned by calls that the node's Close has cut short.
var ErrClosed = errors.New("the metadata node is closed")

// Node is one broker's part in the metadata quorum. Its methods are safe for concurrent use.
type Node struct {
	cfg         Config
	self        rpc.Server
	incarnation [16]byte // It tells this process from every other that has run as the node.

	ctx        context.Context // It ends at Close or at a failure, which is then its cause.
	cancel     context.CancelCauseFunc
	failed     atomic.Bool
	closed     atomic.Bool
	goroutines sync.WaitGroup

	changed  notify.Signal // It fires when Raft's state, leader or members have changed, or what is known of a peer.
	advanced notify.Signal // It fires when the log's end or its commit index has moved.
	images   *image.Feed
	lease    *liveness.BrokerLease
	witness  liveness.Witness

	// These are the parts, in the order in which start makes them. After a start that failed, the later ones are nil.
	disk      *raftstore.Disk // It is nil if the stores were injected.
	stores    *raftstore.Guarded
	identity  *lifecycle.Identity
	peers     *rpc.Peers
	links     *liveness.Links
	quorum    *quorum.Quorum
	guard     *lifecycle.OldCopyGuard
	forwarder *rpc.Forwarder
	sender    *announce.Sender
	receiver  *announce.Receiver
	health    *liveness.Health
	session   *lifecycle.Session
	reports   lifecycle.ProgressReports
	port      *rpc.Port // It is nil on a lone broker.

	active atomic.Pointer[activeController] // It is nil unless this node is the controller.
}

// Open starts the node. It does not wait for a quorum.
func Open(cfg Config) (*Node, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	n := &Node{
		cfg: cfg, self: rpc.Server{NodeID: cfg.NodeID, DirectoryID: cfg.DirectoryID}, incarnation: randomID(),
		images: image.NewFeed(), lease: liveness.NewBrokerLease(cfg.Settings.BrokerSessionTimeout),
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	if err := n.start(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) start() error {
	if err := n.openStores(); err != nil {
		return err
	}
	if err := n.openQuorum(); err != nil {
		return err
	}
	n.createSession()

	// Every part exists now, so other nodes may be let in.
	n.goroutines.Go(func() { n.quorum.ServeRaft(n.guard.CheckLeader) })
	if n.cfg.PeerListen != "" {
		if err := n.openPort(); err != nil {
			return err
		}
	} else if members := n.quorum.Members(); len(members) > 1 {
		return fmt.Errorf("this node is one of a cluster of %d, so it needs --peers", len(members))
	}

	n.goroutines.Go(n.quorum.SaveProgress)
	n.goroutines.Go(n.formCluster)
	n.goroutines.Go(n.runControllerWhileLeading)
	return nil
}

// openStores opens Raft's files, and checks that this node may start on them.
func (n *Node) openStores() (err error) {
	stores := n.cfg.Stores
	if stores == nil {
		n.disk, err = raftstore.OpenDisk(n.cfg.Dir, n.cfg.Log)
		if err != nil {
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
	n.stores, err = raftstore.Guard(stores, n.fail, n.advanced.Fire)
	if err != nil {
		return err
	}

	n.identity, err = lifecycle.LoadIdentity(n.ctx, lifecycle.IdentityConfig{
		Self: n.self, Seeds: n.cfg.Peers, Stores: n.stores, Dir: n.cfg.Dir,
		RecordedClusterID: n.cfg.ClusterID, ConfiguredClusterID: n.cfg.Settings.ClusterID, Fail: n.fail,
	})
	return err
}

// openQuorum starts Raft. It dials nobody and stands in no election until formCluster has let it.
func (n *Node) openQuorum() (err error) {
	n.peers = rpc.NewPeers(n.ctx, rpc.Config{
		Self: n.self, Incarnation: n.incarnation, ClusterID: n.identity.ExpectedClusterID,
		Seeds: n.cfg.Peers, Secret: n.cfg.Secret, OtherSecrets: n.cfg.OtherSecrets, Dial: n.cfg.Dial,
		Images: n.images, Changed: &n.changed, Fail: n.fail, Log: n.cfg.Log,
	})
	n.links = liveness.NewLinks(n.peers, n.lease, &n.witness, &n.changed, n.cfg.Log)
	n.quorum, err = quorum.Open(n.ctx, quorum.Config{
		Stores: n.stores, Dir: n.cfg.Dir, Peers: n.peers, Probes: n.links, Images: n.images,
		Changed: &n.changed, Advanced: &n.advanced, Fail: n.fail, StopForGood: n.identity.StopForGood,
		Log: n.cfg.Log, Lone: n.cfg.PeerListen == "",
	})
	if err != nil {
		return err
	}
	n.guard = lifecycle.NewOldCopyGuard(n.identity, n.quorum, n.peers)
	n.peers.SetGatekeeper(n.guard)
	return nil
}

// createSession makes the parts through which the broker talks to the controller and to the other brokers.
func (n *Node) createSession() {
	serving := func() bool { return n.session.Serving() } // The session needs the receiver, and so is made after it.
	n.forwarder = rpc.NewForwarder(n.peers, n.quorum, n.handle)
	n.sender = announce.NewSender(n.ctx, n.peers, n.links, n.images)
	n.receiver = announce.NewReceiver(announce.ReceiverConfig{
		Forwarder: n.forwarder, Applied: n.images, ActedOn: cmp.Or(n.cfg.ActedOn, n.images), Serving: serving, Log: n.cfg.Log,
	})
	n.health = liveness.NewHealth(n.receiver.Stuck)
	n.session = lifecycle.NewSession(n.ctx, lifecycle.SessionConfig{
		Identity: n.identity, Quorum: n.quorum, Peers: n.peers, Forwarder: n.forwarder, Images: n.images, Changed: &n.changed,
		Lease: n.lease, Health: n.health, Clock: liveness.NewClockCheck(n.cfg.Clock, n.health, n.cfg.Log),
		Registration: controller.Registration{
			PreviousEpoch: n.cfg.PreviousBrokerEpoch, Rack: n.cfg.Rack, Endpoints: n.cfg.Endpoints, Features: n.cfg.Features,
			Cordoned: n.cfg.Settings.CordonedLogDirs != "",
		},
		Settings: n.cfg.Settings, RecordClusterID: n.cfg.SetClusterID, Resign: n.resign, Fail: n.fail, Log: n.cfg.Log,
		WriteStalled: n.stores.Stalled,
	})
	n.reports = lifecycle.ProgressReports{
		Quorum: n.quorum, Peers: n.peers, Links: n.links, Images: n.images, Changed: &n.changed, Serving: serving,
	}
}

// openPort lets the other nodes connect, and starts to probe them.
func (n *Node) openPort() (err error) {
	n.port, err = n.peers.Listen(rpc.PortConfig{
		Addr: n.cfg.PeerListen, Listen: n.cfg.Listen, JoinCluster: n.identity.JoinCluster, Raft: n.quorum.Inbound(), Handle: n.handle,
		Heard: n.witness.Heard, AdvertisedHost: n.cfg.PeerHost,
	})
	if err != nil {
		return err
	}
	// The death of a peer starts an election if that peer was the controller. The controller needs no call: it looks at the
	// links whenever n.changed fires, and fences a broker that has died.
	watch := liveness.Watch{Servers: n.quorum.Others, IsVoter: n.quorum.IsVoter, Died: n.quorum.ElectSuccessor, Alongside: n.reports.SendTo}
	n.goroutines.Go(func() { n.links.Run(n.ctx, watch) })
	return nil
}

func (n *Node) formCluster() {
	formation := lifecycle.Formation{
		Identity: n.identity, Quorum: n.quorum, Peers: n.peers, Guard: n.guard, Changed: &n.changed, Log: n.cfg.Log,
	}
	if err := formation.Run(n.ctx); err != nil {
		n.fail(err)
	}
}

// runControllerWhileLeading runs a new activeController each time that this node becomes Raft's leader, until the node stops.
func (n *Node) runControllerWhileLeading() {
	for n.ctx.Err() == nil {
		changed := n.changed.Next()
		if leadership := n.quorum.Leadership(); leadership != nil {
			active := newActiveController(leadership, controllerParts{
				quorum: n.quorum, peers: n.peers, links: n.links, witness: &n.witness, images: n.images, changed: &n.changed,
				settings: n.cfg.Settings, features: n.cfg.Features, log: n.cfg.Log, askUsage: n.askUsage,
				adopted: n.identity.AdoptedRecords,
			})
			n.active.Store(active)
			n.changed.Fire() // This wakes the requests that wait for a controller, and this loop once the controller has ended.
			err := active.run(n.ctx)
			n.active.Store(nil)
			n.cfg.Log.Debug().Err(err).Uint64("term", leadership.Term()).Msg("no longer the controller")

			// A commit can fail while Raft still leads, and the next controller must not then follow in a tight loop.
			retry.Sleep(n.ctx, nil, rpc.MinBackoff)
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		}
	}
}

// fail stops the node for good. From its return on, nothing more is said to Raft's peers.
func (n *Node) fail(err error) {
	if n.ctx.Err() != nil {
		return
	}
	n.cancel(err)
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

	// A future that is pending when Raft shuts down may never resolve, so all who could wait on one go first.
	if n.port != nil {
		n.port.Close()
	}
	if n.session != nil {
		n.session.Wait()
		n.sender.Wait()
	}
	n.goroutines.Wait()

	var err error
	if n.quorum != nil {
		err = n.quorum.Close()
	}
	if n.disk != nil {
		err = errors.Join(err, n.disk.Close())
	}
	return err
}

func randomID() (id [16]byte) {
	rand.Read(id[:])
	return id
}
