package api

import (
	"context"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// describeShareLocks serves DescribeShareLocks, from the memory of the partitions that this broker leads.
func (h *Handlers) describeShareLocks(
	_ context.Context, _ *server.Request, args private.DescribeShareLocksArgs,
) (private.ShareLocks, error) {
	return private.ShareLocks{Partitions: h.Shares.Locks(args.Group)}, nil
}

// guardDescribeShareLocks requires Describe on the group, and leaves out the topics that the caller may not describe.
func (c caller) guardDescribeShareLocks(req *private.DescribeShareLocks) verdict {
	if err := c.checkGroup(auth.Describe, req.Args.Group); err != nil {
		return refusePrivateIf(err, req)
	}
	return amend(func(resp *private.Response[private.DescribeShareLocksArgs, private.ShareLocks]) {
		isHidden := func(p private.PartitionLocks) bool { return c.cannotDescribe(auth.Topic(p.Topic)) }
		resp.Result.Partitions = slices.DeleteFunc(resp.Result.Partitions, isHidden)
	})
}
