package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/klamm-mq/klamm/protocol/peer"
)

// unknownNode stands for the other side of a handshake that failed before it had said who it is.
const unknownNode = -1

var errGivenUpAsLost = errors.New("it was given up as lost when the cluster was recovered; " +
	"stop it, and empty its data directory or run klamm cluster rejoin")

// PortConfig says where the peer port listens, and who serves its channels.
type PortConfig struct {
	Addr   string
	Listen func(addr string) (net.Listener, error)
	// AdvertisedHost, if it is not empty, is given to the other nodes in place of the host in Addr. A seed goes by its entry instead.
	AdvertisedHost string

	// JoinCluster binds an empty node to the cluster of a node that connects for Raft. After an error the connection is dropped.
	JoinCluster func(clusterID string) error
	Raft        *peer.Queue // It is offered the connections of the Raft channel.
	Handle      Handler     // It answers the requests on the control channel.
	// Heard is told of each ping and each request, before that is answered.
	Heard func(from peer.Identity)
}

// Port is the open peer port. It hands each authenticated connection to the owner of its channel.
type Port struct {
	peers    *Peers
	cfg      PortConfig
	listener *peer.Listener
	kafka    *peer.Queue
	users    *peer.Queue
}

// Listen opens the peer port.
func (p *Peers) Listen(cfg PortConfig) (*Port, error) {
	host, _, err := net.SplitHostPort(cfg.Addr)
	if err != nil {
		return nil, fmt.Errorf("peer port: %w", err)
	}
	socket, err := cfg.Listen(cfg.Addr)
	if err != nil {
		return nil, fmt.Errorf("peer port: %w", err)
	}
	_, boundPort, _ := net.SplitHostPort(socket.Addr().String())
	p.selfAddr = cmp.Or(p.cfg.Seeds.Addr(p.cfg.Self.NodeID), net.JoinHostPort(cmp.Or(cfg.AdvertisedHost, host), boundPort))

	// A node that has failed refuses connections at once, so the others take it for dead without waiting for a timeout.
	context.AfterFunc(p.ctx, func() { socket.Close() })

	port := &Port{peers: p, cfg: cfg, kafka: peer.NewQueue(socket.Addr()), users: peer.NewQueue(socket.Addr())}
	port.listener = peer.Listen(socket, peer.Options{
		Secret: p.cfg.Secret, OtherSecrets: p.cfg.OtherSecrets, Self: p.identityFor, Serve: port.serve, Refused: port.noteRefusal,
	})
	return port, nil
}

// KafkaListener returns the connections of the Kafka channel, on which other brokers replicate and coordinate.
func (p *Port) KafkaListener() net.Listener { return p.kafka }

// UserListener returns the connections of the Forwarded channel, each of which is a *peer.UserConn.
func (p *Port) UserListener() net.Listener { return p.users }

// Close closes the port, and waits for the requests that are being answered. The node's context must have ended.
func (p *Port) Close() {
	p.listener.Close()
	p.kafka.Close()
	p.users.Close()
}

func (p *Port) noteRefusal(remote net.Addr, err error) {
	if p.peers.shouldLog(unknownNode, err) {
		p.peers.cfg.Log.Warn().Err(err).Stringer("from", remote).Msg("refused a connection to the peer port")
	}
	p.peers.gatekeeper.StopIfOldCopy(err)
}

func (p *Port) serve(ctx context.Context, conn net.Conn, from peer.Identity, channel peer.Channel) {
	if p.refuseIfLost(from) || p.peers.gatekeeper.StopIfForked(from) {
		conn.Close()
		return
	}
	p.peers.noteClaim(from)

	if channel == peer.Kafka {
		p.kafka.Offer(ctx, conn) // It is not tracked, because sendfile needs the bare socket.
		return
	}
	if channel == peer.Forwarded {
		if userConn, err := peer.AcceptUser(ctx, conn); err == nil {
			p.users.Offer(ctx, userConn)
		}
		return
	}
	conn = p.peers.track(from.Incarnation, conn)
	// Raft knows a server only by its name. It would vote for a copy of a running node, and so let one server vote twice.
	if channel == peer.Raft && !p.peers.runsElsewhere(from) && p.cfg.JoinCluster(from.ClusterID) == nil {
		p.cfg.Raft.Offer(ctx, conn)
		return
	}

	defer conn.Close()
	switch channel {
	case peer.Control:
		serveRequests(p.peers.ctx, conn, from, p.handle)
	case peer.Probe:
		p.echoPings(conn, from)
	}
}

func (p *Port) handle(ctx context.Context, req *Request, from peer.Identity) *Response {
	p.cfg.Heard(from)
	return p.cfg.Handle(ctx, req, from)
}

// echoPings returns when the other node hangs up.
func (p *Port) echoPings(conn net.Conn, from peer.Identity) {
	ping := make([]byte, 1)
	for {
		if _, err := conn.Read(ping); err != nil {
			return
		}
		p.cfg.Heard(from)
		if _, err := conn.Write(ping); err != nil {
			return
		}
	}
}

// refuseIfLost keeps out the voters that a recovery has given up. If they turn up again, they may still be a majority of
// the old quorum, and would depose this node.
func (p *Port) refuseIfLost(from peer.Identity) (refused bool) {
	lost := p.peers.gatekeeper.GivenUpAsLost(ServerOf(from))
	if lost && p.peers.shouldLog(from.NodeID, errGivenUpAsLost) {
		p.peers.cfg.Log.Warn().Err(errGivenUpAsLost).Int32("broker", from.NodeID).Msg("refused a peer")
	}
	return lost
}
