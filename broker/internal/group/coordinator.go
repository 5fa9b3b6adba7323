package group

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/fairshare"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// Log is a partition of __consumer_offsets in one leader epoch.
type Log interface {
	coord.Log
	BeginVerification(producerID int64, epoch int16, sequence int32, bumpsEpoch bool) (storage.Guard, bool, error)
	// CheckLease fails once this broker is cut off and may have been deposed.
	CheckLease() error
}

// Options configure a Coordinator.
type Options struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	Config func() *config.Broker
	// Open returns a partition of __consumer_offsets as this broker leads it in the given epoch.
	Open func(partition, leaderEpoch int32) (Log, error)
	// Verify confirms with a transaction's coordinator that the partitions are part of it, or adds them (KIP-890).
	Verify func(ctx context.Context, transactionalID string, producerID int64, epoch int16,
		partitions []protocol.TopicPartition, add bool) []error
	// ResumeLetters, if set, reminds the leaders of partitions on which a share group owes dead letters. It must not block.
	ResumeLetters func([]ShareKey)
}

// Client is the client ID and the host of a request's sender. They are stored with a member, for those who describe the group.
type Client struct{ ID, Host string }

// Coordinator serves the groups whose partitions this broker leads. Its methods take a request as decoded
// and return the whole response.
type Coordinator struct {
	opts    Options
	runtime *coord.Runtime[*shard]
	limits  limits
}

// New returns a coordinator that leads nothing until Reconcile says so.
func New(opts Options) *Coordinator {
	c := &Coordinator{opts: opts}
	c.limits.evictionLog = opts.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute})
	c.runtime = coord.New(coord.Options[*shard]{
		NodeID: opts.NodeID,
		Topic:  systopic.Offsets,
		Log:    opts.Log, Clock: opts.Clock,
		Open: func(partition, epoch int32) (coord.Log, error) { return opts.Open(partition, epoch) },
		New:  c.newShard,
		Limits: func(t *image.Topic) coord.Limits {
			cfg := opts.Config()
			return coord.Limits{MaxBatchBytes: cfg.Topic(t.Configs).MaxMessageBytes, CommitTimeout: cfg.OffsetsCommitTimeout}
		},
		OnImage: (*shard).refreshImage,
	})
	return c
}

// newShard returns the empty state for one load. Whatever it comes to charge is given back when it is dropped.
func (c *Coordinator) newShard(s *coord.Shard) *shard {
	account := c.limits.memory.NewAccount()
	context.AfterFunc(s.Context(), account.Close)
	return &shard{Shard: s, opts: &c.opts, limits: &c.limits, account: account}
}

// Reconcile loads and drops shards to match the image. It waits for nothing.
func (c *Coordinator) Reconcile(img *image.Image) { c.runtime.Reconcile(img) }

// Close fails all waiting requests and stops the shards.
func (c *Coordinator) Close() { c.runtime.Close() }

// do runs op on the group's shard, and returns once all that op saw or wrote is committed. What op stores is
// charged to the client that ctx names.
func (c *Coordinator) do(ctx context.Context, groupID string, op func(*shard) error) error {
	return c.runtime.Do(ctx, c.runtime.Partition(groupID), func(s *shard) error {
		s.refreshImage()
		s.sender = fairshare.ClientOf(ctx)
		err := op(s)
		s.measureAfterRequest()
		return err
	})
}
