package raftmeta

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// This file has what a broker asks of its Node: to read the metadata, to hold its session, and to have changes decided.

// maxAdminSize leaves room in a control message for base64, and for a reply that is larger than its request.
const maxAdminSize = rpc.MaxMessageSize / 4

// Images returns the feed of this node's copy of the metadata. Until Register has returned, the copy may be arbitrarily old.
func (n *Node) Images() *image.Feed { return n.images }

// ControllerID returns the ID of Raft's leader, or -1 if none is known.
func (n *Node) ControllerID() int32 {
	if leader, known := n.quorum.Leader(); known {
		return leader.NodeID
	}
	return -1
}

// Term returns Raft's current term on this node.
func (n *Node) Term() uint64 { return n.quorum.Term() }

// SpareVoters returns how many more voters can be lost before there is no majority, without asking any other node. The number
// is not known to a node that has no controller, or cannot reach a majority itself.
func (n *Node) SpareVoters() (spare int, known bool) { return n.quorum.SpareVoters() }

// Register returns the broker's epoch once this start's registration is in the local image, which is then current. The broker
// is still fenced. A refusal, such as of a duplicate node ID, is final.
func (n *Node) Register(ctx context.Context) (brokerEpoch int64, err error) {
	return n.session.Register(ctx)
}

// Unfence says that the broker has opened its replicas, and returns once the local image shows it unfenced. From then on the
// node undoes any fencing by itself.
func (n *Node) Unfence(ctx context.Context) error { return n.session.Unfence(ctx) }

// LeaseValid reports whether the controller is sure not to have fenced this broker for silence. It is always true on a sole
// voter that is running, and never on a node that has failed.
func (n *Node) LeaseValid() bool { return n.lease.Valid() && !n.failed.Load() }

// LeaseOutlasts reports whether the lease is valid, and would still be after d without a controller.
func (n *Node) LeaseOutlasts(d time.Duration) bool {
	return n.LeaseValid() && n.lease.SessionOutlasts(d)
}

// SessionValid reports whether a controller has answered within broker.session.timeout.ms. The lease may end sooner.
func (n *Node) SessionValid() bool { return n.lease.SessionOutlasts(0) && !n.failed.Load() }

// CutOffAt returns when the lease ended because no voter answered any more. It is zero if it has not ended in that way.
func (n *Node) CutOffAt() time.Time { return n.lease.CutOffAt() }

// FinishRejoin records that the broker's replicas have caught up after klamm cluster rejoin. Until then, each start counts as
// the first on a restored disk.
func (n *Node) FinishRejoin() { n.identity.FinishRejoin() }

// SetDiskSickness says what is wrong with this broker's disk, or that nothing is. A heartbeat goes out at once.
func (n *Node) SetDiskSickness(sickness image.Sickness) { n.health.SetDiskSickness(sickness) }

// Sickness returns the worst that ails this broker. The image shows it a moment later, if there are other brokers and the
// format level can record it.
func (n *Node) Sickness() image.Sickness { return n.health.Sickness() }

// AwaitSafeStop may come before HandOver. It returns once the cluster can spare this broker and has taken its partitions, or
// else, when ctx ends, says what was in the way.
func (n *Node) AwaitSafeStop(ctx context.Context) error { return n.session.AwaitSafeStop(ctx) }

// HandOver prepares a clean stop: the broker gives up its partitions and ISRs, and then the node gives up Raft's leadership.
// It takes a few seconds at most. After an error it is still safe to stop, and the others just take longer to notice.
func (n *Node) HandOver(ctx context.Context) error { return n.session.HandOver(ctx) }

// Announce returns once no live broker will answer a client from an image older than index. It waits a second at most, and
// not at all for a broker that has been silent for that long.
func (n *Node) Announce(ctx context.Context, index uint64) { n.sender.Announce(ctx, index) }

// Behind reports whether this broker knows of an acknowledged change that it has yet to act on.
func (n *Node) Behind() bool { return n.receiver.Behind() }

// AwaitAcknowledged waits until this broker has acted on the acknowledged changes that it knows of now.
func (n *Node) AwaitAcknowledged(ctx context.Context) error { return n.receiver.AwaitAcknowledged(ctx) }

// CatchUp returns once this broker has acted on every change that was committed before the call. Whatever cannot be undone
// comes after it, since a broker that is cut off hears no announcement. It needs a controller.
func (n *Node) CatchUp(ctx context.Context) error { return n.receiver.CatchUp(ctx) }

// BrokerListener returns the peer port's Kafka channel, whose connections are authenticated. It is nil on a lone broker.
func (n *Node) BrokerListener() net.Listener {
	if n.port == nil {
		return nil
	}
	return n.port.KafkaListener()
}

// DialBroker connects to a registered broker's BrokerListener.
func (n *Node) DialBroker(ctx context.Context, id int32) (net.Conn, error) {
	return n.dialChannel(ctx, id, peer.Kafka)
}

// UserListener returns the connections that other brokers open with DialBrokerAs. It is nil on a lone broker.
func (n *Node) UserListener() net.Listener {
	if n.port == nil {
		return nil
	}
	return n.port.UserListener()
}

// DialBrokerAs connects to a registered broker, which serves the connection with the rights of the user.
func (n *Node) DialBrokerAs(ctx context.Context, id int32, user peer.User) (net.Conn, error) {
	conn, err := n.dialChannel(ctx, id, peer.Forwarded)
	if err != nil {
		return nil, err
	}
	if err := peer.Introduce(ctx, conn, user); err != nil {
		return nil, fmt.Errorf("broker %d: %w", id, err)
	}
	return conn, nil
}

func (n *Node) dialChannel(ctx context.Context, id int32, channel peer.Channel) (net.Conn, error) {
	broker := n.images.Current().Broker(id)
	if broker == nil {
		return nil, fmt.Errorf("broker %d is not registered", id)
	}
	conn, _, err := n.peers.Dial(ctx, n.peers.Resolve(rpc.ServerOfBroker(broker)), channel)
	return conn, err
}

// Quorum asks the controller for the state of the quorum.
func (n *Node) Quorum(ctx context.Context) (rpc.Quorum, error) {
	resp, err := n.forwarder.Call(ctx, &rpc.Request{Quorum: true})
	if err != nil {
		return rpc.Quorum{}, err
	}
	return *resp.Quorum, nil
}

// Admin has the controller decide an admin request. It returns the response, and the index from which images hold the result.
// However often the request has to be sent, it takes effect once.
func (n *Node) Admin(ctx context.Context, req kmsg.Request) (kmsg.Response, uint64, error) {
	return n.AdminFor(ctx, controller.Sender{}, req)
}

// AdminFor is Admin for a request that counts against a client's controller_mutation_rate.
func (n *Node) AdminFor(ctx context.Context, sender controller.Sender, req kmsg.Request) (kmsg.Response, uint64, error) {
	body := req.AppendTo(nil)
	if len(body) > maxAdminSize {
		return nil, 0, protocol.Errorf(kerr.InvalidRequest, "the request takes %d bytes, over the limit of %d", len(body), maxAdminSize)
	}
	admin := &rpc.AdminRequest{ID: randomID(), Key: req.Key(), Version: req.GetVersion(), Body: body, Sender: sender}
	resp, err := n.forwarder.Call(ctx, &rpc.Request{Admin: admin})
	if err != nil {
		return nil, 0, err
	}

	reply := req.ResponseKind()
	if err := reply.ReadFrom(resp.Body); err != nil {
		return nil, 0, protocol.Errorf(kerr.UnknownServerError, "decode the controller's reply: %w", err)
	}
	if throttled, ok := reply.(kmsg.SetThrottleResponse); ok && resp.ThrottleMillis > 0 {
		throttled.SetThrottle(resp.ThrottleMillis)
	}
	return reply, resp.Index, nil
}

// AlterISR proposes ISR changes as their partitions' leader. After a nil error each was decided, and the image shows how.
func (n *Node) AlterISR(ctx context.Context, changes []controller.ISRChange) error {
	if len(changes) == 0 {
		return nil
	}
	_, err := n.forwarder.Call(ctx, &rpc.Request{Broker: n.session.Broker(), AlterISR: changes})
	return err
}

// ReportLogEnds tells the controller how far this broker's logs reach, for partitions that have no replica known to be complete.
func (n *Node) ReportLogEnds(ctx context.Context, ends []controller.LogEnd) error {
	if len(ends) == 0 {
		return nil
	}
	_, err := n.forwarder.Call(ctx, &rpc.Request{Broker: n.session.Broker(), LogEnds: ends})
	return err
}

// ReportDamage takes this broker out of the partitions' ISR and ELR, unless no other member is left. It returns once the local
// image shows the result.
func (n *Node) ReportDamage(ctx context.Context, partitions []controller.PartitionRef) error {
	if len(partitions) == 0 {
		return nil
	}
	resp, err := n.forwarder.Call(ctx, &rpc.Request{Broker: n.session.Broker(), Damage: partitions})
	if err != nil {
		return err
	}
	return n.forwarder.AwaitIndex(ctx, n.images, resp.Index)
}

// ChangeRemote changes what the metadata says of the bucket. It returns the index from which images hold the result.
func (n *Node) ChangeRemote(ctx context.Context, change controller.RemoteChange) (index uint64, err error) {
	resp, err := n.forwarder.Call(ctx, &rpc.Request{Broker: n.session.Broker(), Remote: &change})
	if err != nil {
		return 0, err
	}
	return resp.Index, nil
}

// AllocateProducerIDs returns a block of IDs that nobody else has had or will have. A block whose reply is lost is abandoned.
func (n *Node) AllocateProducerIDs(ctx context.Context) (first, count int64, err error) {
	resp, err := n.forwarder.Call(ctx, &rpc.Request{Broker: n.session.Broker(), ProducerIDs: true})
	if err != nil {
		return 0, 0, err
	}
	return resp.First, resp.Count, nil
}
