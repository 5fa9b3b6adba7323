package controller

import (
	"cmp"
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ReportSickness records what a broker says of its own health, and moves leaderships and ISR places to suit.
// At a format level that cannot record it, the broker is fenced instead, if the cluster can do without it.
func ReportSickness(img *image.Image, m Member, sickness image.Sickness) ([]image.Record, error) {
	if err := CheckMember(img, m); err != nil {
		return nil, err
	}
	if MustStayFenced(img, m.ID, sickness) {
		return Fence(img, m)
	}
	b := *img.Broker(m.ID)
	if b.Sickness == sickness || !img.FormatLevel().Allows(format.BrokerSickness) {
		return nil, nil
	}
	b.Sickness = sickness
	d := decide(img)
	d.add(&image.BrokerRecord{Broker: b})
	d.demote(m.ID, func(*change, int32) {})
	return d.records, nil
}

// MustStayFenced reports whether fencing has to stand in for the record of a sickness. It takes all that a broker has,
// so it is used only on one broker at a time, and only if every partition keeps a leader.
func MustStayFenced(img *image.Image, id int32, sickness image.Sickness) bool {
	if sickness == image.Well || img.FormatLevel().Allows(format.BrokerSickness) {
		return false
	}
	d := decide(img)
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

func (d *decision) sickness(id int32) image.Sickness {
	if b := d.img.Broker(id); b != nil {
		return b.Sickness
	}
	return image.Well
}

func (d *decision) sick(id int32) bool { return d.sickness(id) != image.Well }

func (d *decision) compareSickness(a, b int32) int { return cmp.Compare(d.sickness(a), d.sickness(b)) }

// relieveSick gives the partition to its least sick complete replica, and takes sick followers out of the ISR.
// A sick broker keeps what no other can take, so a partition never loses its leader here.
// An ISR that is growing keeps all whom it needs, so that what they have stored can be committed.
func (d *decision) relieveSick(t *image.Topic, c *change, growing bool) {
	if !slices.ContainsFunc(c.ISR, d.sick) {
		return
	}
	d.replaceSickLeader(c)
	if !d.sickness(c.Leader).MayStore(t.Name) {
		return // nothing is written, so no follower holds anything up
	}
	followers := filter(without(c.ISR, c.Leader), d.sick)
	slices.SortStableFunc(followers, d.compareSickness)
	for _, id := range slices.Backward(followers) {
		rest := image.Partition{ISR: without(c.ISR, id), Adding: c.Adding}
		needed := rest.InSyncCount() < d.img.MinISR(t, &c.Partition)
		helps := growing || d.sickness(id).MayStore(t.Name)
		if !needed || !helps {
			c.leave(id)
		}
	}
}

func (d *decision) replaceSickLeader(c *change) {
	best := slices.MinFunc(within(c.Replicas, c.ISR), d.compareSickness)
	if d.sickness(best) < d.sickness(c.Leader) {
		c.Leader = best
	}
	// Eligible replicas join the ISR by fetching, which a leader that cannot read would never let them do.
	eligible := filter(within(c.Replicas, c.ELR), d.active)
	if d.sickness(c.Leader) < image.DiskHung || len(eligible) == 0 || c.lossy {
		return
	}
	best = slices.MinFunc(eligible, d.compareSickness)
	if d.sickness(best) < image.DiskHung {
		c.Leader, c.ISR, c.ELR = best, []int32{best}, with(without(c.ELR, best), c.ISR...)
	}
}
