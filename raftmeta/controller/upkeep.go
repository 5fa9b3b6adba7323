package controller

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Upkeep does what needs no request: it returns leadership to preferred replicas, holds unclean elections where
// settings ask for them, and gives internal topics more replicas when the cluster has grown. Its result depends
// only on its arguments, so there is no need to call it again until the image changes.
func Upkeep(img *image.Image, settings *config.Broker) []image.Record {
	settings = settings.WithDynamic(img.ClusterConfigs(), nil)
	d := decide(img)
	for t := range img.Topics() {
		if image.IsInternal(t.Name) {
			d.growInternalTopic(t, settings)
		}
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

func (d *decision) growInternalTopic(t *image.Topic, settings *config.Broker) {
	members := d.img.Members()
	want := int(config.ReplicationFactor(defaultsFor(t.Name, settings).replicationFactor, len(members)))
	pl := newPlacer(d.img, filter(members, d.active), t.Partitions)
	for p := range d.partitionsOf(t) {
		if p.Reassigning() {
			continue
		}
		target := pl.extend(p.Replicas, want)
		if len(target) == len(p.Replicas) {
			continue
		}
		// Otherwise the first broker would stay the coordinator of everything.
		slices.Sort(target)
		turn := int(p.index) % len(target)
		d.update(p, func(c *change) { c.reassign(slices.Concat(target[turn:], target[:turn])) })
	}
}
