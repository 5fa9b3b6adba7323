package api

import (
	"context"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// alterMirror serves AlterMirror. Another broker sends it only to have group offsets copied before a promotion.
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
	line := changes.entry(resp.ErrorCode).Str("mirror", args.Mirror).Str("action", args.Action)
	if args.Action == private.MirrorCreate {
		line = line.Str("source", args.Source).Str("topics", args.TopicPattern).Str("groups", args.GroupPattern).Bool("acls", args.ACLs)
	} else {
		line = line.Strs("topics", resp.Result.Topics)
	}
	line.Msg("changed a mirror")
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
