package rpc

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
)

// maxClaims bounds what is remembered of the nodes that have connected.
const maxClaims = 4096

// Config is what Peers needs from its node.
type Config struct {
	Self         Server
	Incarnation  [16]byte      // It tells this process from every other that has run as Self.
	ClusterID    func() string // It returns "" while the node knows of no cluster.
	Seeds        Seeds
	Secret       string
	OtherSecrets []string // They are accepted from those who dial this node, and never proved first.
	Dial         func(ctx context.Context, addr string) (net.Conn, error)

	Images  *image.Feed    // The brokers' registrations give their addresses.
	Changed *notify.Signal // It fires when Raft's state, its members or what is known of a peer has changed.
	Fail    func(error)    // It stops the node for good.
	Log     zerolog.Logger
}

// Gatekeeper keeps a node whose data directory is out of date from misleading the others. It sees every handshake.
type Gatekeeper interface {
	// WithProgress adds to this node's identity how far it has got, and how far it has seen the other node get.
	WithProgress(self peer.Identity, other int32) peer.Identity
	// StopIfForked stops this node if the other's identity shows that their logs have parted.
	StopIfForked(other peer.Identity) (stopped bool)
	// StopIfOldCopy stops this node if a handshake's error says that it has forgotten something.
	StopIfOldCopy(err error)
	// GivenUpAsLost reports whether a recovery has removed the server by force.
	GivenUpAsLost(Server) bool
}

// Peers knows where the other nodes are, and holds the connections to them.
type Peers struct {
	ctx        context.Context // It ends when the node stops.
	cfg        Config
	gatekeeper Gatekeeper
	selfAddr   string // It is where the others reach this node. Listen sets it before any connection is made.
	idle       connPool

	mu        sync.Mutex                // It guards the fields below.
	pinned    map[Server]*pinnedAddr    // These are the addresses at which a probe is being answered.
	claims    map[Server]peer.Identity  // This is what each node said of itself when it last connected.
	unapplied map[Server]loggedAddr     // These addresses are from entries that had not been applied at the start.
	conns     map[*trackedConn][16]byte // The value is the incarnation at the other end.
	refusals  map[int32]error           // This is why each seed turned this node's last dial down.
	loggedAt  map[refusal]time.Time
}

// pinnedAddr is an address at which a connection to one process is open.
type pinnedAddr struct {
	addr        string
	incarnation [16]byte
	conn        net.Conn
}

// loggedAddr is a peer's address as of one entry of the log.
type loggedAddr struct {
	addr  string
	index uint64
}

// NewPeers returns Peers that work until ctx ends. SetGatekeeper must be called before the first connection.
func NewPeers(ctx context.Context, cfg Config) *Peers {
	return &Peers{
		ctx: ctx, cfg: cfg,
		pinned: map[Server]*pinnedAddr{}, claims: map[Server]peer.Identity{}, unapplied: map[Server]loggedAddr{},
		conns: map[*trackedConn][16]byte{}, refusals: map[int32]error{}, loggedAt: map[refusal]time.Time{},
	}
}

// SetGatekeeper is apart from NewPeers because the gatekeeper consults Raft, whose transport needs the Peers first.
func (p *Peers) SetGatekeeper(gatekeeper Gatekeeper) { p.gatekeeper = gatekeeper }

// Self returns the server that this node is.
func (p *Peers) Self() Server { return p.cfg.Self }

// Seeds returns the nodes in this node's --peers.
func (p *Peers) Seeds() Seeds { return p.cfg.Seeds }

// Identity returns who this process is. Its Addr is empty on a lone broker.
func (p *Peers) Identity() peer.Identity {
	return peer.Identity{
		ClusterID: p.cfg.ClusterID(), NodeID: p.cfg.Self.NodeID, DirectoryID: p.cfg.Self.DirectoryID,
		Incarnation: p.cfg.Incarnation, Addr: p.selfAddr,
	}
}

// identityFor returns what this node says of itself in a handshake with another.
func (p *Peers) identityFor(other int32) peer.Identity {
	return p.gatekeeper.WithProgress(p.Identity(), other)
}

// Resolve returns the server with the best address that is known for it, which may be "". In order of preference, that
// is the address that answers probes, the one that the server gave when it last connected, the one in --peers and the
// one that it registered. Voters dial every node and every node dials them, so one that has moved is found whatever the flags say.
//
// Two observers do not keep in touch, so what one last heard from the other may be from before a move. They go by the
// registration, which a broker renews at each start before it serves.
func (p *Peers) Resolve(s Server) Route {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pinned := p.pinned[s]; pinned != nil {
		return Route{s, pinned.addr}
	}

	var registered string
	img := p.cfg.Images.Current()
	if logged := p.unapplied[s]; logged.index > img.Index() {
		registered = logged.addr
	} else if broker := img.Broker(s.NodeID); broker != nil {
		registered = broker.PeerAddr
		bothObserve := !slices.Contains(img.Voters(), s.NodeID) && !slices.Contains(img.Voters(), p.cfg.Self.NodeID)
		if bothObserve && ServerOfBroker(broker) == s && p.claims[s].Incarnation != broker.Incarnation {
			return Route{s, cmp.Or(registered, p.claims[s].Addr, p.cfg.Seeds.Addr(s.NodeID))}
		}
	}
	return Route{s, cmp.Or(p.claims[s].Addr, p.cfg.Seeds.Addr(s.NodeID), registered)}
}

// Pin makes Resolve prefer the route's address, at which conn is open to that incarnation, until unpin is called. If
// another incarnation connects from the address, conn is closed.
func (p *Peers) Pin(route Route, incarnation [16]byte, conn net.Conn) (unpin func()) {
	pinned := &pinnedAddr{route.Addr, incarnation, conn}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pinned[route.Server] = pinned

	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.pinned[route.Server] == pinned {
			delete(p.pinned, route.Server)
		}
	}
}

// NoteLoggedAddr records an address from the log entry at index. It counts until the image has reached that index.
func (p *Peers) NoteLoggedAddr(route Route, index uint64) {
	p.mu.Lock()
	p.unapplied[route.Server] = loggedAddr{route.Addr, index}
	p.mu.Unlock()
	p.cfg.Changed.Fire()
}

// noteClaim records the address that a node gave when it connected.
func (p *Peers) noteClaim(from peer.Identity) {
	server := ServerOf(from)
	// The fields that are left out change with every connection, and would make each one look like news.
	claim := peer.Identity{
		ClusterID: from.ClusterID, NodeID: from.NodeID, DirectoryID: from.DirectoryID, Incarnation: from.Incarnation, Addr: from.Addr,
	}

	p.mu.Lock()
	isNews := p.claims[server] != claim
	if len(p.claims) == maxClaims {
		clear(p.claims)
	}
	p.claims[server] = claim
	pinned := p.pinned[server]
	p.mu.Unlock()

	// A power cut closes no connection. A new process at the same address shows that the old one is gone.
	if pinned != nil && pinned.addr == from.Addr && pinned.incarnation != from.Incarnation {
		pinned.conn.Close()
	}
	if isNews {
		p.cfg.Changed.Fire()
	}
}

// runsElsewhere reports whether another process answers probes as the same server, at another address. A node that has moved
// after a power cut looks like that too, but only until the probe of its old address has timed out.
func (p *Peers) runsElsewhere(from peer.Identity) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	pinned := p.pinned[ServerOf(from)]
	return pinned != nil && pinned.incarnation != from.Incarnation && pinned.addr != from.Addr
}
