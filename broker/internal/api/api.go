// Package api holds one handler for each Kafka API, and the table that lists them.
// Handlers decode, call and encode; they own no logic and no locks.
package api

import (
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Handlers is what the handlers call.
type Handlers struct {
	NodeID int32
	// Images gives the newest image that this broker has acted on.
	Images *image.Feed
	Txns   *txn.Coordinator
}
