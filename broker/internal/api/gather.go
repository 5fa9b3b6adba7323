package api

import (
	"context"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/protocol/private"
)

// gatherTimeout is all that silent brokers add to an answer for the whole cluster.
const gatherTimeout = 3 * time.Second

// gather asks every other running broker at once, and returns their results and own's by broker. The handler of such an API must answer
// a peer for itself alone.
func gather[A private.Args, R any](ctx context.Context, h *Handlers, args A, own func() R) (map[int32]R, []private.MissingBroker) {
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	clients := link.NewClients(h.DialBroker, "klamm-gather")
	defer clients.HangUp()

	brokers := h.Images.Current().Brokers()
	answers, failures := make([]R, len(brokers)), make([]*private.MissingBroker, len(brokers))
	var asking sync.WaitGroup
	for i, broker := range brokers {
		switch {
		case broker.ID == h.NodeID:
			asking.Go(func() { answers[i] = own() })
		case broker.Fenced:
			failures[i] = &private.MissingBroker{Broker: broker.ID, Down: true, Reason: "it is down"}
		default:
			asking.Go(func() {
				resp, err := link.Request[*private.Response[A, R]](ctx, clients, broker.ID, &private.Request[A, R]{Args: args})
				if err == nil {
					answers[i], err = resp.Result, resp.Err()
				}
				if err != nil {
					reason := "it does not answer, or runs an earlier release: " + err.Error()
					failures[i] = &private.MissingBroker{Broker: broker.ID, Reason: reason}
				}
			})
		}
	}
	asking.Wait()

	results := map[int32]R{}
	var missing []private.MissingBroker
	for i, broker := range brokers {
		if failures[i] != nil {
			missing = append(missing, *failures[i])
		} else {
			results[broker.ID] = answers[i]
		}
	}
	return results, missing
}
