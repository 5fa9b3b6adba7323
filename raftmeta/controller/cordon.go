package controller

import (
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// uncordoned returns those of the brokers that take new replicas (KIP-1066).
func (d *decision) uncordoned(ids []int32) []int32 {
	return filter(ids, func(id int32) bool { return !d.img.Cordoned(id) })
}

// checkNotCordoned is for replicas that a client has chosen.
func (d *decision) checkNotCordoned(replicas []int32) error {
	if i := slices.IndexFunc(replicas, d.img.Cordoned); i >= 0 {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "broker %d is cordoned, and takes no new replicas", replicas[i])
	}
	return nil
}

// editBrokerConfigs changes one broker's live settings.
func (d *decision) editBrokerConfigs(id int32, edit func(map[string]string)) {
	configs := map[string]string{}
	maps.Copy(configs, d.img.BrokerConfigs(id))
	edit(configs)
	if !maps.Equal(configs, d.img.BrokerConfigs(id)) {
		d.add(&image.ConfigsRecord{Kind: image.BrokerConfig, Name: strconv.Itoa(int(id)), Configs: configs})
	}
}

// Cordon keeps new replicas off the brokers.
func Cordon(img *image.Image, ids []int32) []image.Record {
	d := newDecision(img)
	for _, id := range ids {
		d.editBrokerConfigs(id, func(configs map[string]string) { configs[image.CordonConfig] = "*" })
	}
	return d.records
}

// forgetCordon is for a broker that is being removed, so that a new one under its ID is not cordoned from the start.
func (d *decision) forgetCordon(id int32) {
	d.editBrokerConfigs(id, func(configs map[string]string) { delete(configs, image.CordonConfig) })
}
