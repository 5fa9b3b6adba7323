package controller

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Reconcile makes the changes that no request asks for. It adds replicas when the cluster has grown, holds unclean elections
// where the settings allow them, and returns leadership to preferred replicas. Its result depends only on its arguments, so
// there is no need to call it again until the image changes.
func Reconcile(img *image.Image, settings *config.Broker) []image.Record {
	return ReconcileSince(image.Empty(), img, settings)
}

// ReconcileSince is Reconcile for a caller that has committed the result for an earlier image, with the same settings. It looks
// only at the topics that have changed since, unless something has changed that bears on all of them.
func ReconcileSince(earlier, img *image.Image, settings *config.Broker) []image.Record {
	sameMembers := slices.Equal(earlier.Brokers(), img.Brokers()) && slices.Equal(earlier.Voters(), img.Voters())
	if !sameMembers || !maps.Equal(earlier.ClusterConfigs(), img.ClusterConfigs()) {
		earlier = image.Empty()
	}
	settings = settings.WithDynamic(img.ClusterConfigs(), nil)
	members := img.Members()
	d := newDecision(img)

	for _, t := range img.ChangedTopics(earlier) {
		if t == nil {
			continue
		}
		d.maybeAddReplicas(t, members, settings)

		// Resolving a topic's settings is slow, so it is done only where the answer matters.
		anyLeaderless := slices.ContainsFunc(t.Partitions, func(p *image.Partition) bool { return p.Leader == image.NoLeader })
		electUncleanly := anyLeaderless && settings.Topic(t.Configs).UncleanLeaderElectionEnable
		for p := range d.partitionsOf(t) {
			switch {
			case p.Leader == image.NoLeader && electUncleanly:
				d.tryUncleanElection(p)
			case p.Leader != p.Replicas[0] && !p.Reassigning() && settings.AutoLeaderRebalanceEnable:
				d.tryPreferredElection(p)
			}
		}
	}
	return d.records
}
