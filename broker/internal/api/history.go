package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// history serves History, which gives the last hour of throughput and lag.
func (h *Handlers) history(ctx context.Context, r *server.Request, args private.HistoryArgs) (none private.History, err error) {
	switch {
	case args.Topic != "" && args.Group != nil:
		return none, protocol.Errorf(kerr.InvalidRequest, "a history is of a topic or of a group, and not of both")
	case r.Peer:
		return h.ownHistory(args), nil
	}

	args.LastStep, args.Principal, args.Host = traffic.LastStep(time.Now()), r.Principal, r.ClientIP
	answers, missing := gather(ctx, h, args, func() private.History { return h.ownHistory(args) })

	img := h.Images.Current()
	topic := img.Topic(args.Topic)
	var parts []traffic.BrokerHistory
	for _, broker := range img.Brokers() {
		hosts := func(p *image.Partition) bool { return slices.Contains(p.Replicas, broker.ID) }
		serves := topic == nil || slices.ContainsFunc(topic.Partitions, hosts)
		parts = append(parts, traffic.BrokerHistory{Points: answers[broker.ID].Points, Serves: serves})
	}
	history := traffic.MergeHistories(args, parts)
	history.Missing = missing
	return history, nil
}

// ownHistory checks the client's rights on each broker, since sending every topic's and group's rows to one would take megabytes.
func (h *Handlers) ownHistory(args private.HistoryArgs) private.History {
	client := auth.Caller{Principal: auth.Principal{Name: args.Principal, Host: args.Host}, Authorize: h.Authorize}
	return h.Traffic.History(args, traffic.Rights{
		Topic:      func(name string) bool { return client.Allows(auth.Describe, auth.Topic(name)) },
		Group:      func(id string) bool { return client.Allows(auth.Describe, auth.Group(id)) },
		Everything: client.Allows(auth.Describe, auth.Everything()),
	})
}

// guardHistory requires Describe on what the history is of. The handler leaves the topics and groups without it out of the sums.
func (c caller) guardHistory(req *private.HistoryRequest) verdict {
	switch {
	case req.Args.Group != nil:
		return refusePrivateIf(c.checkGroup(auth.Describe, string(req.Args.Group)), req)
	case req.Args.Topic != "":
		return refusePrivateIf(c.checkTopic(auth.Describe, req.Args.Topic), req)
	}
	return refusePrivateIf(c.checkCluster(auth.Describe), req)
}
