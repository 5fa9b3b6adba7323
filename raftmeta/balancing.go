package raftmeta

import (
	"context"
	"errors"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/balancer"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/rpc"
)

// This file joins package balancer to the controller and to the brokers.

func (c *activeController) newBalancer() *balancer.Balancer {
	return balancer.New(balancer.Config{
		Images: c.images, Settings: c.settings, Log: c.log, AskUsage: c.askUsage,
		Propose: func(ctx context.Context, decide func(*image.Image) ([]image.Record, error)) (uint64, error) {
			return c.propose(ctx, decide)
		},
	})
}

// askUsage asks one broker, which may be this one, for its encoded balancer.Usage.
func (n *Node) askUsage(ctx context.Context, broker *image.Broker, partitions []image.PartitionRef) (usage []byte, err error) {
	req := &rpc.UsageRequest{Partitions: partitions}
	var resp *rpc.Response
	if broker.ID == n.self.NodeID {
		resp = n.answerUsage(req)
	} else {
		resp, err = n.peers.Exchange(ctx, n.peers.Resolve(rpc.ServerOfBroker(broker)), &rpc.Request{Usage: req})
	}
	if err != nil {
		return nil, err
	}
	if resp.Usage == nil {
		return nil, errors.New("the broker is starting, or runs an earlier release")
	}
	return resp.Usage, nil
}

func (n *Node) answerUsage(req *rpc.UsageRequest) *rpc.Response {
	if n.cfg.Usage != nil {
		if usage := n.cfg.Usage(req.Partitions); usage != nil {
			return &rpc.Response{Usage: usage.Encode()}
		}
	}
	return &rpc.Response{}
}

// describeBalance runs on the request's own goroutine, since a preview can take seconds.
func (c *activeController) describeBalance(ctx context.Context, req *private.DescribeBalance) (*rpc.Response, error) {
	result, err := c.balancer.Describe(ctx, req.Args)
	if err != nil {
		return nil, retryIfEnded(ctx, err)
	}
	reply := private.Response[private.DescribeBalanceArgs, private.Balance]{Result: result}
	return &rpc.Response{Body: reply.AppendTo(nil)}, nil
}

func (c *activeController) alterBalance(ctx context.Context, req *private.AlterBalance) (*rpc.Response, error) {
	if err := c.awaitReady(ctx); err != nil {
		return nil, err
	}
	index, err := c.balancer.Alter(ctx, req.Args)
	if err != nil {
		return nil, retryIfEnded(ctx, err)
	}
	return &rpc.Response{Index: index, Body: req.ResponseKind().AppendTo(nil)}, nil
}

// retryIfEnded keeps an error that came of ctx's end from passing for a refusal.
func retryIfEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return retryError{ctx.Err()}
	}
	return err
}

// BalanceStalled returns for how long the running plan has copied nothing, which only the controller knows.
func (n *Node) BalanceStalled() (stalled time.Duration, known bool) {
	if active := n.active.Load(); active != nil {
		return active.balancer.Stalled(), true
	}
	return 0, false
}
