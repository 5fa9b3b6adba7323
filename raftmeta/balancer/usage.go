package balancer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/codec"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// usageTimeout is how long a broker has to say what it holds.
	usageTimeout = 2 * time.Second
	// minTrafficWindow is the least time over which traffic is measured. A plan waits that long if there is no earlier sample.
	minTrafficWindow = time.Second
	// trafficMemory is about how long rates are averaged over, so that one burst moves nothing.
	trafficMemory = 5 * time.Minute
)

// Usage is what a broker tells the controller of its disk and its replicas.
type Usage struct {
	// FreeBytes is what its logs may still grow by, or -1 if it cannot tell.
	FreeBytes int64
	Replicas  []ReplicaUsage
}

// ReplicaUsage is the state of one log.
type ReplicaUsage struct {
	image.PartitionRef
	Bytes, EndOffset int64
	// Written and Read count the bytes from producers and to consumers, since a time that is the same in each report.
	Written, Read int64
}

func (u *Usage) fields(c *codec.Codec) {
	codec.Number(c, &u.FreeBytes)
	codec.List(c, &u.Replicas, func(c *codec.Codec, r *ReplicaUsage) {
		c.ID(&r.TopicID)
		codec.Number(c, &r.Partition)
		c.Int64s(&r.Bytes, &r.EndOffset, &r.Written, &r.Read)
	})
}

// Encode returns the form in which a Usage travels. JSON would be five times as large, and a large cluster sends many.
func (u *Usage) Encode() []byte { return codec.Encode(u.fields) }

var errBadUsage = errors.New("a broker's report of its usage is malformed")

// survey has the Usage of each broker that answered.
type survey map[int32]*Usage

// ask has the brokers report on the partitions that are listed for each, or on all where the list is nil.
func (b *Balancer) ask(ctx context.Context, img *image.Image, wanted map[int32][]image.PartitionRef) survey {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()

	brokers := img.Brokers()
	answers := make([]*Usage, len(brokers))
	var requests sync.WaitGroup
	for i, broker := range brokers {
		partitions, isWanted := wanted[broker.ID]
		if !isWanted || !broker.Active() {
			continue
		}
		requests.Go(func() {
			usage := &Usage{}
			data, err := b.cfg.AskUsage(ctx, broker, partitions)
			if err == nil && codec.Decode(data, errBadUsage, usage.fields) == nil {
				answers[i] = usage
			}
		})
	}
	requests.Wait()

	s := survey{}
	for i, usage := range answers {
		if usage != nil {
			s[brokers[i].ID] = usage
		}
	}
	return s
}

func (b *Balancer) askAll(ctx context.Context, img *image.Image) survey {
	all := map[int32][]image.PartitionRef{}
	for _, broker := range img.Brokers() {
		all[broker.ID] = nil
	}
	return b.ask(ctx, img, all)
}

// measure asks every broker for everything, and updates the traffic rates. The caller holds the planning slot.
func (b *Balancer) measure(ctx context.Context, needsRates bool) (*image.Image, survey) {
	img := b.cfg.Images.Current()
	s := b.askAll(ctx, img)
	if !needsRates {
		return img, s
	}
	if b.traffic.partitions == nil {
		// Counters that are all zero need no second look.
		if anyTraffic := b.traffic.sample(img, s); !anyTraffic || !retry.Sleep(ctx, nil, minTrafficWindow) {
			return img, s
		}
		img = b.cfg.Images.Current()
		s = b.askAll(ctx, img)
	}
	if time.Since(b.traffic.sampledAt) >= minTrafficWindow {
		b.traffic.sample(img, s)
	}
	return img, s
}

// trafficMeter turns the leaders' counters into rates. The zero value has no sample yet.
type trafficMeter struct {
	sampledAt  time.Time
	partitions map[image.PartitionRef]partitionTraffic
}

type partitionTraffic struct {
	leaderEpoch         int32
	written, read       int64
	writeRate, readRate float64
	measuredFor         time.Duration
}

// sample takes the counters of a survey, and reports whether any is above zero.
func (m *trafficMeter) sample(img *image.Image, s survey) (anyTraffic bool) {
	elapsed := time.Since(m.sampledAt)
	next := map[image.PartitionRef]partitionTraffic{}
	for id, usage := range s {
		for _, r := range usage.Replicas {
			p := img.TopicByID(r.TopicID).Partition(r.Partition)
			if p == nil || p.Leader != id {
				continue
			}
			// Another leader has other counters, so the old rates stand until it has been seen twice.
			t, seen := m.partitions[r.PartitionRef]
			if seen && t.leaderEpoch == p.LeaderEpoch {
				weight := float64(elapsed) / float64(elapsed+min(t.measuredFor, trafficMemory))
				t.writeRate += weight * (float64(max(r.Written-t.written, 0))/elapsed.Seconds() - t.writeRate)
				t.readRate += weight * (float64(max(r.Read-t.read, 0))/elapsed.Seconds() - t.readRate)
				t.measuredFor += elapsed
			}
			t.leaderEpoch, t.written, t.read = p.LeaderEpoch, r.Written, r.Read
			next[r.PartitionRef] = t
			anyTraffic = anyTraffic || r.Written+r.Read > 0
		}
	}
	m.sampledAt, m.partitions = time.Now(), next
	return anyTraffic
}
