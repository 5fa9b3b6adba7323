package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ReportSickness records what a broker says of its own health, and moves leaders and ISRs to suit. At a format level that
// cannot record a sickness, the broker is fenced instead, if the cluster can do without it.
func ReportSickness(img *image.Image, m Member, sickness image.Sickness) ([]image.Record, error) {
	if err := CheckMember(img, m); err != nil {
		return nil, err
	}
	if MustStayFenced(img, m.ID, sickness) {
		return Fence(img, m)
	}
	broker := *img.Broker(m.ID)
	if broker.Sickness == sickness || !img.FormatLevel().Allows(format.BrokerSickness) {
		return nil, nil
	}

	broker.Sickness = sickness
	d := newDecision(img)
	d.add(&image.BrokerRecord{Broker: broker})
	d.reevaluatePartitionsOn(m.ID)
	return d.records, nil
}

// MustStayFenced reports whether fencing has to stand in for the record of a sickness. Fencing takes every partition from
// a broker, even one that no other broker can serve. It is therefore used only while all the other brokers are active, and
// only if each of the broker's partitions has another replica in sync.
func MustStayFenced(img *image.Image, id int32, sickness image.Sickness) bool {
	if sickness == image.Well || img.FormatLevel().Allows(format.BrokerSickness) {
		return false
	}

	d := newDecision(img)
	others := without(img.Members(), id)
	if len(others) == 0 || len(filter(others, d.active)) < len(others) {
		return false
	}
	for p := range d.partitionsOn(id) {
		if len(without(p.ISR, id)) == 0 {
			return false
		}
	}
	return true
}

// sickness returns image.Well for an unregistered broker and for NoLeader.
func (d *decision) sickness(id int32) image.Sickness {
	if b := d.img.Broker(id); b != nil {
		return b.Sickness
	}
	return image.Well
}

func (d *decision) sick(id int32) bool { return d.sickness(id) != image.Well }

// compareSickness sorts brokers from the healthiest to the sickest.
func (d *decision) compareSickness(a, b int32) int { return cmp.Compare(d.sickness(a), d.sickness(b)) }

// avoidSickBrokers gives the partition to its least sick complete replica, and takes sick followers out of the ISR.
// A sick broker keeps what no other can take, so a partition never loses its leader here.
//
// A sick follower stays if the ISR needs it to reach MinISR and it can store records. In a change that grows the ISR, a needed
// follower stays even if it cannot, so that the records which it already holds get committed.
func (d *decision) avoidSickBrokers(t *image.Topic, c *partitionChange, isrGrew bool) {
	if !slices.ContainsFunc(c.ISR, d.sick) {
		return
	}
	d.maybeReplaceSickLeader(c)
	if !d.sickness(c.Leader).MayStore(t.Name) {
		// Nothing is being written, so no follower holds up a producer.
		return
	}

	// The sickest follower goes first, so that those which stay are the healthiest.
	followers := filter(without(c.ISR, c.Leader), d.sick)
	slices.SortStableFunc(followers, d.compareSickness)
	for _, id := range slices.Backward(followers) {
		rest := image.Partition{ISR: without(c.ISR, id), Adding: c.Adding}
		needed := rest.InSyncCount() < d.img.MinISR(t, &c.Partition)
		helps := isrGrew || d.sickness(id).MayStore(t.Name)
		if !needed || !helps {
			c.moveToELR(id)
		}
	}
}

// maybeReplaceSickLeader moves the leadership to a healthier replica. It looks only in the ISR and the ELR, so the new leader
// has every committed record.
func (d *decision) maybeReplaceSickLeader(c *partitionChange) {
	healthiest := slices.MinFunc(intersect(c.Replicas, c.ISR), d.compareSickness)
	if d.sickness(healthiest) < d.sickness(c.Leader) {
		c.Leader = healthiest
	}

	// A member of the ELR normally rejoins the ISR by fetching, and then takes over by the rule above. A leader that cannot
	// read would never serve that fetch, so it is replaced straight from the ELR.
	canRead := func(id int32) bool { return d.sickness(id) < image.DiskHung }
	eligible := filter(d.activeELR(c), canRead)
	if canRead(c.Leader) || len(eligible) == 0 || c.mayLoseData {
		return
	}
	c.Leader = slices.MinFunc(eligible, d.compareSickness)
	c.ELR = union(without(c.ELR, c.Leader), c.ISR...)
	c.ISR = []int32{c.Leader}
}
