package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Upkeep does what needs no request: it returns leadership to preferred replicas, holds unclean elections where
// settings ask for them, and gives topics more replicas when the cluster has grown. Its result depends
// only on its arguments, so there is no need to call it again until the image changes.
func Upkeep(img *image.Image, settings *config.Broker) []image.Record {
	settings = settings.WithDynamic(img.ClusterConfigs(), nil)
	d := decide(img)
	members := img.Members()
	for t := range img.Topics() {
		d.grow(t, members, settings)
		unclean := slices.ContainsFunc(t.Partitions, func(p *image.Partition) bool { return p.Leader == image.NoLeader }) &&
			settings.Topic(t.Configs).UncleanLeaderElectionEnable
		for p := range d.partitionsOf(t) {
			switch {
			case p.Leader == image.NoLeader && unclean:
				d.electUnclean(p)
			case p.Leader != p.Replicas[0] && !p.Reassigning() && settings.AutoLeaderRebalanceEnable:
				d.electPreferred(p)
			}
		}
	}
	return d.records
}
