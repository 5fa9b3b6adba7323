package produce

import (
	"context"
	"net"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Options configures a Pipeline.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	// Config gives the settings in effect now.
	Config   func() *config.Broker
	Replicas *replica.Manager
	// Images gives the newest metadata, from which Append learns who leads a partition.
	Images *image.Feed
	// DialBroker connects to another broker's peer port.
	DialBroker func(ctx context.Context, id int32) (net.Conn, error)
	// Schemas serves the topics that validate schemas.
	Schemas *schema.Cache
}

// Hooks are the parts of the broker that a Pipeline calls. None may be nil.
type Hooks struct {
	Transactions TransactionCoordinator
	Groups       GroupCoordinator
	Validator    Validator
	Targets      Targets
}

// TransactionCoordinator reaches the coordinator of a transactional ID, on whichever broker it is.
type TransactionCoordinator interface {
	// Verify confirms that the partitions are in the producer's open transaction, or with add puts them there. It returns
	// one error or nil for each.
	Verify(ctx context.Context, id string, producerID int64, epoch int16, partitions []protocol.TopicPartition, add bool) []error
}

// GroupCoordinator is this broker's group coordinator.
type GroupCoordinator interface {
	// WriteMarker ends a transaction on a partition of __consumer_offsets, and waits until that is committed.
	WriteMarker(ctx context.Context, marker replica.Marker) error
}

// Validator gives some topics rules beyond Kafka's own.
type Validator interface {
	// Check may refuse a well-formed batch, or set its Preface. It is called for every batch, so it must cost next to
	// nothing for a topic that it does not care about. The Receipt is nil if being committed is enough for the batch.
	Check(partition storage.ID, cfg *config.Topic, a *storage.Append, sender fairshare.Client, now time.Time) (Receipt, error)
	// AwaitEffect returns nil once all that a partition has committed has taken effect. A commit marker waits for it, since
	// the records of a transaction take effect only then.
	AwaitEffect(ctx context.Context, topic string, partition int32) error
}

// Receipt holds back the acknowledgement of a committed batch until the batch has taken effect. In its methods, end is
// the offset after the batch.
type Receipt interface {
	// Needed reports whether there is anything to wait for at present.
	Needed() bool
	// Ready reports that Wait would return nil at once.
	Ready(end int64) bool
	// Wait blocks until the batch has taken effect, the deadline passes or ctx ends.
	Wait(ctx context.Context, deadline time.Time, end int64) error
}

// Pipeline is a broker's path for writes. It is safe for concurrent use.
type Pipeline struct {
	opts      Options
	hooks     Hooks
	producers producerLimit
	peers     peerLinks
	schemas   *schemaValidation
}

// New returns a Pipeline, which may be used once SetHooks has been called.
func New(opts Options) *Pipeline {
	return &Pipeline{
		opts:    opts,
		schemas: newSchemaValidation(opts.Log),
		peers:   peerLinks{dial: opts.DialBroker, byBroker: make(map[int32]*peerLink)},
	}
}

// SetHooks completes the Pipeline. It is a step of its own because the hooks write through the Pipeline, and so are
// built after it.
func (p *Pipeline) SetHooks(hooks Hooks) { p.hooks = hooks }

// Close ends the connections to other brokers. Append must not be called during or after it.
func (p *Pipeline) Close() { p.peers.close() }
