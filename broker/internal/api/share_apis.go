package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

func (h *Handlers) shareAPIs() []row {
	fromLeaders := serve(0, 0, h.writeShareGroupState, anyone)
	fromLeaders.PeerOnly = true
	return []row{
		serve(1, 1, h.shareGroupHeartbeat, mayShareGroupHeartbeat),
		serve(1, 1, h.shareGroupDescribe, mayShareGroupDescribe),
		serve(1, 2, h.shareFetch, mayShareFetch),
		serve(1, 2, h.shareAcknowledge, mayShareAcknowledge),
		serve(0, 1, h.describeShareGroupOffsets, mayDescribeShareGroupOffsets),
		serve(0, 0, h.alterShareGroupOffsets, mayAlterShareGroupOffsets),
		serve(0, 0, h.deleteShareGroupOffsets, mayDeleteShareGroupOffsets),
		fromLeaders,
	}
}

func (h *Handlers) shareGroupHeartbeat(ctx context.Context, r *server.Request, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	return h.Groups.ShareGroupHeartbeat(withSender(ctx, r), groupClient(r), req)
}

func (h *Handlers) shareGroupDescribe(ctx context.Context, _ *server.Request, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp := h.Groups.ShareGroupDescribe(ctx, req)
	for i := range resp.Groups {
		if g := &resp.Groups[i]; req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
			g.AuthorizedOperations = allGroupOperations
		}
	}
	return resp
}

func (h *Handlers) alterShareGroupOffsets(ctx context.Context, r *server.Request, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	return h.Groups.AlterShareGroupOffsets(withSender(ctx, r), req)
}

func (h *Handlers) deleteShareGroupOffsets(ctx context.Context, _ *server.Request, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	return h.Groups.DeleteShareGroupOffsets(ctx, req)
}

func (h *Handlers) writeShareGroupState(ctx context.Context, _ *server.Request, req *kmsg.WriteShareGroupStateRequest) kmsg.Response {
	return h.Shares.AnswerPeer(ctx, req)
}
