package quorum

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
	"github.com/klamm-mq/klamm/raftmeta/internal/raftlogger"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

const (
	// ElectionTimeout is the silence after which a follower stands for election and a leader steps down. It has to be well
	// above the time of an ordinary fsync.
	ElectionTimeout = 500 * time.Millisecond
	// loneTimeout takes the place of ElectionTimeout on a lone broker, which would otherwise wake twice a second to see whether it
	// still hears itself. Nothing waits for it: the broker elects itself at once, and only a failed write, which ends the node,
	// makes it step down.
	loneTimeout = 10 * time.Minute
	// commitTimeout is how soon followers hear of a commit, which every acknowledgement waits for. Raft allows no less.
	commitTimeout = time.Millisecond
)

// Probes is what pings have shown of the other nodes. A silent node is neither up nor dead.
type Probes interface {
	// Up reports whether the server answers pings.
	Up(rpc.Server) bool
	// Dead reports whether the last process that was seen there is known to have ended.
	Dead(rpc.Server) bool
}

// Config is what a Quorum needs from its node.
type Config struct {
	Stores *raftstore.Guarded
	Dir    string // It is named in errors.
	Peers  *rpc.Peers
	Probes Probes
	Images *image.Feed // The state machine publishes each image here.

	Changed  *notify.Signal // It fires when Raft's state, its members or what is known of a peer has changed.
	Advanced *notify.Signal // It fires when the log's end or its commit index has moved.

	Fail        func(error) // It stops the node.
	StopForGood func(error) // It stops the node, and keeps it from starting on the same files again.

	// Lone is set if the node has no peer port, so that no other can join it for as long as the process runs.
	Lone bool
	Log  zerolog.Logger
}

// Quorum is one node's part in Raft.
type Quorum struct {
	ctx  context.Context // It ends when the node stops.
	cfg  Config
	self rpc.Server

	raft      *raft.Raft
	fsm       *fsm
	transport *transport
	progress  progressKeeper

	roster        atomic.Pointer[roster]
	leaders       atomic.Pointer[recentLeaders]
	stopping      atomic.Bool   // The broker is shutting down, and must not seek to be the controller.
	abdicatedTerm atomic.Uint64 // It is the term in which this leader has asked another voter to take over, or 0.
}

// Open starts Raft as a follower that never stands for election. Campaign, Bootstrap or AwaitLog ends that.
// The caller must run ServeRaft and SaveProgress, and must call Close after they have returned.
func Open(ctx context.Context, cfg Config) (*Quorum, error) {
	q := &Quorum{ctx: ctx, cfg: cfg, self: cfg.Peers.Self()}
	q.leaders.Store(&recentLeaders{})
	q.fsm = &fsm{quorum: q}
	if err := q.loadProgress(); err != nil {
		return nil, err
	}

	logger := raftlogger.New(cfg.Log)
	q.transport = newTransport(q, logger)
	if err := q.startRaft(logger); err != nil {
		return nil, errors.Join(err, q.transport.Close())
	}
	if err := q.loadVoterAddresses(); err != nil {
		return nil, errors.Join(fmt.Errorf("load the metadata in %s: %w", cfg.Dir, err), q.Close())
	}
	return q, nil
}

func (q *Quorum) startRaft(logger hclog.Logger) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // Raft reports a gap in its log with a panic.
			err = raftstore.OpenError(q.cfg.Dir, raftstore.Damagef("%v", cause))
		}
	}()

	stores := q.cfg.Stores
	compaction := stores.Compaction()
	conf := raft.DefaultConfig()
	conf.LocalID = raftID(q.self)
	conf.Logger = logger
	conf.HeartbeatTimeout = time.Hour // An old copy of a sole voter must not elect itself before it has asked its peers.
	conf.ElectionTimeout = conf.HeartbeatTimeout
	conf.LeaderLeaseTimeout = q.raftTimeout()
	conf.CommitTimeout = commitTimeout
	conf.SnapshotInterval = compaction.Interval
	conf.SnapshotThreshold = compaction.Entries
	conf.TrailingLogs = compaction.Trailing
	conf.ShutdownOnRemove = false
	conf.NoLegacyTelemetry = true

	q.raft, err = raft.NewRaft(conf, q.fsm, stores, stores, stores, q.transport)
	if err != nil {
		return fmt.Errorf("load the metadata in %s: %w", q.cfg.Dir, err)
	}
	q.raft.RegisterObserver(raft.NewObserver(nil, false, q.observe))
	close(q.transport.ready)
	return nil
}

// Close stops Raft. A future that is pending at that moment may never resolve, so every user of a Leadership must have
// returned first.
func (q *Quorum) Close() error {
	return errors.Join(q.raft.Shutdown().Error(), q.transport.Close())
}

// Inbound returns the queue to which the peer port offers the connections of the Raft channel.
func (q *Quorum) Inbound() *peer.Queue { return q.transport.inbound }

// Raft returns the library's own handle, with which a fault test forces a snapshot or appends a bad entry.
func (q *Quorum) Raft() *raft.Raft { return q.raft }

// Term returns Raft's current term on this node.
func (q *Quorum) Term() uint64 { return q.raft.CurrentTerm() }

// LastIndex returns the index of this node's last entry, committed or not. It is 0 if the node has no history.
func (q *Quorum) LastIndex() uint64 { return q.raft.LastIndex() }

// Leader returns the server that this node takes for Raft's leader.
func (q *Quorum) Leader() (leader rpc.Server, known bool) {
	_, id := q.raft.LeaderWithID()
	return rpc.ParseServer(id)
}

// Leads reports whether this node is Raft's leader in that term.
func (q *Quorum) Leads(term uint64) bool {
	return q.raft.State() == raft.Leader && q.raft.CurrentTerm() == term
}

// Abdicated reports whether this node has asked another voter to take over in the current term. While its disk hangs, Raft
// cannot store the successor's term, and so Leader goes on naming this node.
func (q *Quorum) Abdicated() bool {
	term := q.abdicatedTerm.Load()
	return term != 0 && term == q.Term()
}

// loadVoterAddresses finds in the log where the voters are that --peers does not name. Nothing past the snapshot is applied
// until there is a leader, and without those addresses there might never be one.
func (q *Quorum) loadVoterAddresses() error {
	missing := map[rpc.Server]bool{}
	for _, voter := range q.Voters() {
		if voter != q.self && !q.cfg.Peers.Seeds().Contains(voter.NodeID) {
			missing[voter] = true
		}
	}

	// The search runs backwards, so it meets each voter's newest registration first.
	for index := q.raft.LastIndex(); len(missing) > 0 && index > q.raft.AppliedIndex(); index-- {
		records, err := q.recordsAt(index)
		if err != nil {
			return err
		}
		for _, record := range records {
			registration, ok := record.(*image.BrokerRecord)
			if !ok {
				continue
			}
			if server := rpc.ServerOfBroker(&registration.Broker); missing[server] {
				q.cfg.Peers.NoteLoggedAddr(rpc.Route{Server: server, Addr: registration.Broker.PeerAddr}, index)
				delete(missing, server)
			}
		}
	}
	return nil
}

// recordsAt returns the metadata records of one entry. Raft's own entries have none.
func (q *Quorum) recordsAt(index uint64) ([]image.Record, error) {
	var entry raft.Log
	if err := q.cfg.Stores.GetLog(index, &entry); err != nil || entry.Type != raft.LogCommand {
		return nil, err
	}
	command, err := image.DecodeCommand(entry.Data)
	return command.Records, err
}
