package api

import (
	"context"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/scan"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// search serves Search.
func (h *Handlers) search(ctx context.Context, r *server.Request, args private.SearchArgs) (private.SearchResult, error) {
	return h.Scans.Search(withSender(ctx, r), args, h.schemasFor(r.Session, args.TopicID))
}

// schemasFor lets a search use the schemas that its caller could fetch from the registry.
func (h *Handlers) schemasFor(session *server.Session, topicID [16]byte) scan.Schemas {
	topic := h.Images.Current().TopicByID(topicID)
	if topic == nil || !h.Registry.InUse() {
		return scan.Schemas{}
	}
	mayDescribe := func(name string) bool { return h.mayDescribeTopic(session, name) }
	return scan.Schemas{Reader: h.Schemas.NewReader(mayDescribe), Topic: topic.Name}
}

// guardSearch requires Read on the topic.
func (c caller) guardSearch(req *private.SearchRequest) verdict {
	return refusePrivateIf(c.checkTopicID(auth.Read, req.Args.TopicID), req)
}
