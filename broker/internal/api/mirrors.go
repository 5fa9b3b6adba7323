package api

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// alterMirror serves AlterMirror. Another broker sends it only to have group offsets updated for a promotion.
func (h *Handlers) alterMirror(ctx context.Context, r *server.Request, args private.AlterMirrorArgs) (private.MirrorOutcome, error) {
	if r.Peer {
		return h.Mirrors.AlterForPeer(ctx, args)
	}
	return h.Mirrors.Alter(ctx, args)
}

// guardAlterMirror requires Alter on the cluster. Whoever has that can give themselves every other right that a mirror uses.
func (c caller) guardAlterMirror(req *private.AlterMirror) verdict {
	return refusePrivateIf(c.checkCluster(auth.Alter), req)
}

func logAlterMirror(changes changeLog, req *private.AlterMirror, resp *private.Response[private.AlterMirrorArgs, private.MirrorOutcome]) {
	args := req.Args
	if args.DryRun {
		return
	}
	start := func() *zerolog.Event {
		return changes.entry(resp.ErrorCode).Str("mirror", args.Mirror).Str("action", args.Action)
	}
	const message = "changed a mirror"
	topics := resp.Result.Topics
	if resp.ErrorCode != 0 {
		topics = args.Topics
	}
	switch {
	case args.Action == private.MirrorCreate:
		start().Str("source", args.Source).Str("topics", args.TopicPattern).Str("groups", args.GroupPattern).Bool("acls", args.ACLs).
			Msg(message)
	case changes.forAudit && len(topics) > 0:
		// A search for a topic's events must find its promotion.
		for _, topic := range topics {
			start().Str("topic", topic).Msg(message)
		}
	default:
		start().Strs("topics", topics).Msg(message)
	}
}

// describeMirrors serves DescribeMirrors. It answers another broker for the partitions that this one leads.
func (h *Handlers) describeMirrors(ctx context.Context, r *server.Request, args private.DescribeMirrorsArgs) (private.Mirrors, error) {
	if r.Peer {
		return h.Mirrors.DescribeOwn(args), nil
	}
	return h.Mirrors.Describe(ctx, args)
}

// guardDescribeMirrors requires Describe on the cluster, which shows the names of all topics, as it does in DescribeLogDirs.
func (c caller) guardDescribeMirrors(req *private.DescribeMirrors) verdict {
	return refusePrivateIf(c.checkCluster(auth.Describe), req)
}
