package registry

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// maxForwarded is how many calls a broker has under way to the leader. Each has a connection to itself, so that a write which waits
// for its commit holds up no other. Further calls wait for their turn.
const maxForwarded = 32

// leader is the broker that leads the topic, in one epoch. A broker that has restarted, perhaps at another address, leads in another.
type leader struct{ id, epoch int32 }

func noLeader() leader { return leader{id: image.NoLeader} }

func leaderIn(img *image.Image) leader {
	topic := img.Topic(config.SchemasTopic)
	if topic == nil {
		return noLeader()
	}
	return leader{topic.Partitions[0].Leader, topic.Partitions[0].LeaderEpoch}
}

// forward sends a call to the leader. It gives up as soon as another broker leads, since a paused one would never answer.
func (s *Service) forward(ctx context.Context, to leader, args private.RegistryArgs) (private.RegistryReply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		_, _ = s.opts.Images.Wait(ctx, func(img *image.Image) bool { return leaderIn(img).id != to.id })
	}()
	return s.peers.send(ctx, to, args)
}

// peerPool keeps the idle connections to the leader that was called last. Those of an earlier epoch may lead to a machine that
// has lost its power, and a call on one would hang.
type peerPool struct {
	dial  link.Dialer
	slots chan struct{}

	mu     sync.Mutex // It guards the fields below.
	broker leader
	idle   []*protocol.Client
	closed bool
}

func (p *peerPool) send(ctx context.Context, broker leader, args private.RegistryArgs) (none private.RegistryReply, err error) {
	if err := acquire(ctx, p.slots); err != nil {
		return none, err
	}
	defer func() { <-p.slots }()

	// A DELETE is not repeated once it may have arrived, so it must not meet a connection that died while it lay idle.
	client := p.take(broker, args.Method == http.MethodDelete)
	resp, err := client.Do(ctx, &private.RegistryRequest{Args: args})
	if err != nil {
		client.Close()
		// The idle connections may be dead too, even if it is the caller who has given up: that may have been on a hanging one.
		closeAll(p.swap(noLeader()))
		return none, err
	}
	p.giveBack(broker, client)
	reply := resp.(*private.Response[private.RegistryArgs, private.RegistryReply])
	return reply.Result, reply.Err()
}

func (p *peerPool) take(broker leader, fresh bool) *protocol.Client {
	closeAll(p.swap(broker))
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 && p.broker == broker && !fresh {
		client := p.idle[last]
		p.idle = p.idle[:last]
		return client
	}
	return protocol.NewClient(func(ctx context.Context) (net.Conn, error) {
		conn, err := p.dial(ctx, broker.id)
		if err != nil {
			return nil, protocol.Errorf(kerr.NotCoordinator, "its leader, broker %d, cannot be reached: %v", broker.id, err)
		}
		return conn, nil
	}, "klamm-registry")
}

// swap makes the pool that of another leader, and returns the connections that the caller must close.
func (p *peerPool) swap(broker leader) (stale []*protocol.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.broker != broker {
		p.broker, p.idle, stale = broker, nil, p.idle
	}
	return stale
}

func (p *peerPool) giveBack(broker leader, client *protocol.Client) {
	p.mu.Lock()
	keep := !p.closed && p.broker == broker && len(p.idle) < maxForwarded
	if keep {
		p.idle = append(p.idle, client)
	}
	p.mu.Unlock()
	if !keep {
		client.Close()
	}
}

func (p *peerPool) close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	closeAll(idle)
}

func closeAll(clients []*protocol.Client) {
	for _, client := range clients {
		client.Close()
	}
}

// acquire takes one of a channel's slots. The caller gives it back by receiving from the channel.
func acquire(ctx context.Context, slots chan struct{}) error {
	if ctx.Err() == nil {
		select {
		case slots <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return protocol.Errorf(kerr.RequestTimedOut, "the registry has too much to do")
}
