package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/tier"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// describeTiering serves DescribeTiering. The metadata says what the bucket holds, and each leader adds what it knows.
func (h *Handlers) describeTiering(ctx context.Context, r *server.Request, args private.DescribeTieringArgs) (private.Tiering, error) {
	if r.Peer {
		return h.ownTiering(args), nil
	}
	img, c := h.Images.Current(), h.callerOf(r.Session)
	topics := img.Topics()
	if args.Topic != "" {
		if img.Topic(args.Topic) == nil {
			return private.Tiering{}, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no such topic")
		}
		topics = slices.Values([]*image.Topic{img.Topic(args.Topic)})
	}
	var partitions []private.TieredPartition
	for t := range topics {
		if described := tier.FromMetadata(t, h.Config()); len(described) > 0 && c.Allows(auth.Describe, auth.Topic(t.Name)) {
			partitions = append(partitions, described...)
		}
	}
	if len(partitions) == 0 {
		return private.Tiering{}, nil
	}

	slices.SortFunc(partitions, compareTiered)
	for _, led := range h.gatherTiering(ctx, args) {
		if i, found := slices.BinarySearchFunc(partitions, led, compareTiered); found && partitions[i].TopicID == led.TopicID {
			partitions[i] = led
		}
	}
	return private.Tiering{Partitions: partitions}, nil
}

func compareTiered(a, b private.TieredPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func (h *Handlers) ownTiering(args private.DescribeTieringArgs) private.Tiering {
	if h.Tiers == nil {
		return private.Tiering{}
	}
	return private.Tiering{Partitions: h.Tiers.Describe(args.Topic)}
}

func (h *Handlers) gatherTiering(ctx context.Context, args private.DescribeTieringArgs) (led []private.TieredPartition) {
	answers, _ := gather(ctx, h, args, func() private.Tiering { return h.ownTiering(args) })
	for _, answer := range answers {
		led = append(led, answer.Partitions...)
	}
	return led
}

// SurveyTiering returns what the leaders on all brokers that answer say of their tiered partitions.
func (h *Handlers) SurveyTiering(ctx context.Context) []private.TieredPartition {
	return h.gatherTiering(ctx, private.DescribeTieringArgs{})
}

// guardDescribeTiering requires Describe on the topic, or on the cluster if none is named.
func (c caller) guardDescribeTiering(req *private.DescribeTiering) verdict {
	if req.Args.Topic == "" {
		return refusePrivateIf(c.checkCluster(auth.Describe), req)
	}
	return refusePrivateIf(c.checkTopic(auth.Describe, req.Args.Topic), req)
}

// restoreTopic serves RestoreTopic, which the controller decides.
func (h *Handlers) restoreTopic(ctx context.Context, _ *server.Request, args private.RestoreTopicArgs) (private.RestoredTopic, error) {
	resp, err := h.forward(ctx, &private.RestoreTopic{Args: args})
	if err != nil {
		return private.RestoredTopic{}, err
	}
	decided := resp.(*restoredTopic)
	return decided.Result, decided.Err()
}

// guardRestoreTopic requires Alter on the cluster. Under a new name the records would escape the ACLs of their old one, and that right
// could change those ACLs anyway.
func (c caller) guardRestoreTopic(req *private.RestoreTopic) verdict {
	return refusePrivateIf(c.checkCluster(auth.Alter), req)
}

type restoredTopic = private.Response[private.RestoreTopicArgs, private.RestoredTopic]

func logRestoreTopic(changes changeLog, req *private.RestoreTopic, resp *restoredTopic) {
	changes.entry(resp.ErrorCode).Str("topic", cmp.Or(req.Args.As, req.Args.Topic)).Str("from", req.Args.Topic).Msg("restored a topic")
}

// claimBucket serves ClaimBucket. It returns once the controller has outranked the other clusters' snapshots.
func (h *Handlers) claimBucket(ctx context.Context, _ *server.Request, args private.ClaimBucketArgs) (none struct{}, err error) {
	var checked *image.Image
	if h.Tiers != nil && !args.Force && !args.Alone {
		checked, err = h.Tiers.CheckClaim(ctx)
		if err != nil {
			return none, err
		}
	}
	args.Location = h.Config().Remote.Location()
	resp, err := h.forward(ctx, &private.ClaimBucket{Args: args})
	if err == nil {
		err = resp.(*private.Response[private.ClaimBucketArgs, struct{}]).Err()
	}
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	img, err := h.Images.Wait(ctx, func(img *image.Image) bool {
		bucket := img.Bucket()
		// The claim's snapshot is named first, and written afterwards.
		awaitsWrite := checked != nil && bucket.State == image.BucketOwned && bucket.Written == 0
		return bucket.State != image.BucketClaiming && !awaitsWrite
	})
	if err != nil {
		return none, protocol.Errorf(kerr.RequestTimedOut, "the store does not answer; the claim takes effect once it does")
	}
	h.Meta.Announce(ctx, img.Index())
	if checked != nil {
		err = h.Tiers.ConfirmClaim(ctx, checked)
	}
	return none, err
}

// guardClaimBucket requires Alter on the cluster.
func (c caller) guardClaimBucket(req *private.ClaimBucket) verdict {
	return refusePrivateIf(c.checkCluster(auth.Alter), req)
}

func logClaimBucket(changes changeLog, req *private.ClaimBucket, resp *private.Response[private.ClaimBucketArgs, struct{}]) {
	changes.entry(resp.ErrorCode).Bool("force", req.Args.Force).Bool("alone", req.Args.Alone).Msg("claimed the bucket")
}
