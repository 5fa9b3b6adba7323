package raftmeta

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"

	"github.com/klamm-mq/klamm/protocol/peer"
)

func (n *Node) listen() error {
	host, _, err := net.SplitHostPort(n.cfg.PeerListen)
	if err != nil {
		return fmt.Errorf("peer port: %w", err)
	}
	socket, err := n.cfg.Listen(n.cfg.PeerListen)
	if err != nil {
		return fmt.Errorf("peer port: %w", err)
	}
	_, port, _ := net.SplitHostPort(socket.Addr().String())
	n.peerAddr = cmp.Or(n.cfg.seedAddr(n.cfg.NodeID), net.JoinHostPort(host, port))
	n.kafka = peer.NewQueue(socket.Addr())
	context.AfterFunc(n.ctx, func() { socket.Close() }) // so that the others take a failed node for dead
	n.port = peer.Listen(socket, peer.Options{
		Secret: n.cfg.Secret, Self: n.identityFor, Serve: n.serve,
		Refused: func(remote net.Addr, err error) {
			if n.peers.worthLogging(-1, err) {
				n.log.Warn().Err(err).Stringer("from", remote).Msg("refused a connection to the peer port")
			}
			n.stopIfOldCopy(err)
		},
	})
	return nil
}

func (n *Node) identity() peer.Identity {
	return peer.Identity{
		ClusterID: cmp.Or(n.cluster(), n.cfg.Settings.ClusterID), NodeID: n.self.NodeID,
		DirectoryID: n.self.DirectoryID, Incarnation: n.incarnation, Addr: n.peerAddr,
	}
}

func (n *Node) serve(ctx context.Context, conn net.Conn, from peer.Identity, channel peer.Channel) {
	if n.writtenOff(serverOf(from)) || n.stopIfForked(from) {
		conn.Close()
		return
	}
	n.peers.claim(from)
	if channel == peer.Kafka {
		n.kafka.Offer(ctx, conn)
		return
	}
	conn = n.peers.track(from, conn)
	if channel == peer.Raft && n.adopt(from.ClusterID) == nil {
		n.transport.inbound.Offer(ctx, conn)
		return
	}
	defer conn.Close()
	switch channel {
	case peer.Control:
		n.serveRequests(conn, from)
	case peer.Probe:
		_, _ = io.CopyBuffer(conn, conn, make([]byte, 1)) // until the watcher hangs up
	}
}

// BrokerListener returns the peer port's Kafka channel, whose connections are
// authenticated. It is nil on a lone broker.
func (n *Node) BrokerListener() net.Listener {
	if n.kafka == nil {
		return nil
	}
	return n.kafka
}

// DialBroker connects to a registered broker's BrokerListener.
func (n *Node) DialBroker(ctx context.Context, id int32) (net.Conn, error) {
	broker := n.Images().Current().Broker(id)
	if broker == nil {
		return nil, fmt.Errorf("broker %d is not registered", id)
	}
	to := server{NodeID: id, DirectoryID: broker.DirectoryID}
	conn, _, err := n.peers.dial(ctx, to, n.peers.resolve(to), peer.Kafka)
	return conn, err
}
