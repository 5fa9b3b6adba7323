package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// top serves Top, which finds the busiest topics, users and client IDs of the whole cluster.
func (h *Handlers) top(ctx context.Context, r *server.Request, args private.TopArgs) (none private.Top, err error) {
	window, limit := cmp.Or(time.Duration(args.Seconds)*time.Second, time.Minute), cmp.Or(int(args.Limit), private.MaxTopRows)
	own := func() private.Top { return h.Traffic.Top(window, args.Topic) }
	switch {
	case window < 0 || window > traffic.Span:
		return none, protocol.Errorf(kerr.InvalidRequest, "brokers remember the last hour, and not the last %s", window)
	case limit < 0 || limit > private.MaxTopRows:
		return none, protocol.Errorf(kerr.InvalidRequest, "a list has from 1 to %d rows", private.MaxTopRows)
	case r.Peer:
		return own(), nil
	}

	answers, missing := gather(ctx, h, args, own)
	c := h.callerOf(r.Session)
	top := traffic.MergeTops(slices.Collect(maps.Values(answers)), limit, func(topic string) bool {
		return c.Allows(auth.Describe, auth.Topic(topic))
	})
	top.Missing = missing
	return top, nil
}

// guardTop requires Describe on the cluster, and on the topic if one is named. The handler leaves out the names of other topics.
func (c caller) guardTop(req *private.TopRequest) verdict {
	denial := c.checkCluster(auth.Describe)
	if req.Args.Topic != "" {
		denial = cmp.Or(denial, c.checkTopic(auth.Describe, req.Args.Topic))
	}
	return refusePrivateIf(denial, req)
}
