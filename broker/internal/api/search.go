package api

import (
	"context"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// search serves Search.
func (h *Handlers) search(ctx context.Context, r *server.Request, args private.SearchArgs) (private.SearchResult, error) {
	return h.Scans.Search(withSender(ctx, r), args)
}

// guardSearch requires Read on the topic.
func (c caller) guardSearch(req *private.SearchRequest) verdict {
	return refusePrivateIf(c.checkTopicID(auth.Read, req.Args.TopicID), req)
}
