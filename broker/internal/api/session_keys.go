package api

import (
	"context"
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// exchangeSessionKeys serves ExchangeSessionKeys, by which a login to the console, and its end, come to hold on every broker.
func (h *Handlers) exchangeSessionKeys(_ context.Context, _ *server.Request, theirs private.SessionKeys) (private.SessionKeys, error) {
	return h.MergeSessionKeys(theirs), nil
}

// ShareSessionKeys tells every other broker what this one knows, and returns their answers. It also reports whether all those that
// are running have answered.
func (h *Handlers) ShareSessionKeys(ctx context.Context, own private.SessionKeys) (answers []private.SessionKeys, complete bool) {
	results, missing := gather(ctx, h, own, func() private.SessionKeys { return private.SessionKeys{} })
	for _, result := range results {
		answers = append(answers, result)
	}
	return answers, !slices.ContainsFunc(missing, func(m private.MissingBroker) bool { return !m.Down })
}
