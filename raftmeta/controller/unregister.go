package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// unregister removes a broker for good. No partition may be left naming it.
func (d *decision) unregister(id int32) error {
	b := d.img.Broker(id)
	switch {
	case b == nil && slices.Contains(d.img.Voters(), id):
		return d.removeUnregisteredVoter(id)
	case b == nil:
		return protocol.Errorf(kerr.BrokerIDNotRegistered, "broker %d is not registered", id)
	case b.Active():
		return protocol.Errorf(kerr.InvalidRequest, "broker %d is running; stop it first", id)
	case d.assigned(id):
		return errHoldsReplicas(d.img, id)
	}
	d.add(&image.RemoveBrokerRecord{ID: id})
	return nil
}

func errHoldsReplicas(img *image.Image, id int32) error {
	return protocol.Errorf(kerr.InvalidRequest, "broker %d still holds %d of the replicas; move them with klamm cluster drain %d",
		id, img.Load(id).Replicas, id)
}

// removeUnregisteredVoter removes a seed that died before it could register. New topics have counted on it, but it has
// never held a record, so their partitions just go on without it.
func (d *decision) removeUnregisteredVoter(id int32) error {
	var assigned []located
	for p := range d.partitionsOn(id) {
		if len(p.Replicas) == 1 || p.Reassigning() {
			return errHoldsReplicas(d.img, id)
		}
		assigned = append(assigned, p)
	}
	d.add(&image.VotersRecord{IDs: without(d.img.Voters(), id)})
	for _, p := range assigned {
		d.update(p, func(c *change) {
			c.forget(id)
			c.Replicas = without(c.Replicas, id)
		})
	}
	return nil
}
