package adopt

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// OldestMetadataVersion and NewestMetadataVersion are the levels of Kafka 3.3 and 4.4.
	OldestMetadataVersion, NewestMetadataVersion = 7, 33

	// shareStateTopic is where Kafka keeps the progress of share groups. Klamm keeps that elsewhere, in another form.
	shareStateTopic = "__share_group_state"
)

// conversion builds the first metadata of a Klamm cluster. It goes through every map in sorted order, so that each broker
// arrives at the same records.
type conversion struct {
	plan    *Plan
	kafka   *kafkadir.Metadata
	image   *image.Image
	records []image.Record
}

func (p *Plan) convertMetadata(kafka *kafkadir.Metadata) error {
	p.MetadataEnd, p.MetadataVersion = kafka.End, kafka.Features[image.MetadataVersion]
	if err := checkSupported(kafka); err != nil {
		return err
	}

	// The features and the brokers are needed to judge the settings. The first controller sets the former, and the latter are
	// added last, since they carry the digest of the rest.
	c := &conversion{plan: p, kafka: kafka, image: image.Empty()}
	var scaffold []image.Record
	for _, feature := range image.SupportedFeatures() {
		scaffold = append(scaffold, &image.FeatureRecord{Name: feature.Name, Level: feature.Max})
	}
	var err error
	c.image, err = c.image.With(append(scaffold, c.brokers([16]byte{})...)...)
	if err != nil {
		return err
	}

	for _, step := range []func() error{c.addTopics, c.addSettings, c.markTopics, c.addUsers, c.addACLs, c.addQuotas, c.startElections} {
		if err := step(); err != nil {
			return err
		}
	}
	if len(kafka.Tokens) > 0 {
		p.drop(Tokens, fmt.Sprintf("delegation tokens (%d)", len(kafka.Tokens)), "Klamm has none, so their holders need another login")
	}

	sum := sha256.Sum256(image.Command{Records: append(c.brokers([16]byte{}), c.records...)}.Encode())
	p.digest = [16]byte(sum[:])
	p.Digest, p.records = fmt.Sprintf("%x", p.digest), append(c.brokers(p.digest), c.records...)
	return nil
}

func checkSupported(kafka *kafkadir.Metadata) error {
	switch level := kafka.Features[image.MetadataVersion]; {
	case kafka.MigratingFromZooKeeper:
		return errors.New("the cluster's migration from ZooKeeper has not been finalized; finish it first")
	case level < OldestMetadataVersion:
		return fmt.Errorf("the cluster's metadata.version is %d, and Klamm reads %d (Kafka 3.3) to %d; raise it with kafka-features.sh",
			level, OldestMetadataVersion, NewestMetadataVersion)
	case level > NewestMetadataVersion:
		return fmt.Errorf("the cluster's metadata.version is %d, and Klamm reads %d to %d (Kafka 4.4); copy it with klamm mirror create",
			level, OldestMetadataVersion, NewestMetadataVersion)
	}
	return nil
}

func (c *conversion) add(records ...image.Record) error {
	next, err := c.image.With(records...)
	if err != nil {
		return fmt.Errorf("the metadata in %s contradicts itself (%w); give --metadata from another controller", c.plan.MetadataDir, err)
	}
	c.image, c.records = next, append(c.records, records...)
	return nil
}

func (c *conversion) brokers(digest [16]byte) (records []image.Record) {
	for _, id := range c.plan.Brokers {
		records = append(records, controller.AwaitedBroker(id, c.kafka.Racks[id], digest))
	}
	return records
}

func (c *conversion) addTopics() error {
	topics := c.kafka.Topics
	byName := func(a, b [16]byte) int { return strings.Compare(topics[a].Name, topics[b].Name) }
	records := []image.Record{&image.ProducerIDsRecord{Next: c.kafka.NextProducerID}}
	for _, id := range slices.SortedFunc(maps.Keys(topics), byName) {
		t := topics[id]
		if t.Name == shareStateTopic {
			continue
		}
		if err := c.checkTopic(t); err != nil {
			return err
		}

		records = append(records, &image.TopicRecord{Name: t.Name, ID: id})
		for _, index := range slices.Sorted(maps.Keys(t.Partitions)) {
			p := t.Partitions[index]
			records = append(records, &image.PartitionRecord{TopicID: id, Index: index, Partition: &image.Partition{
				Replicas: p.Replicas, LastKnownELR: leaderCandidates(p),
				Leader: image.NoLeader, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch, LossyEpoch: -1,
			}})
		}
		c.plan.Topics++
		c.plan.Partitions += len(t.Partitions)
	}
	return c.add(records...)
}

// leaderCandidates returns the replicas among which Kafka would look for a leader, in the order of the assignment.
func leaderCandidates(p *image.Partition) []int32 {
	known := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return len(known) > 0 && !slices.Contains(known, id) })
}

func (c *conversion) checkTopic(t *kafkadir.Topic) error {
	if err := controller.CheckTopicName(t.Name); err != nil {
		return err
	}
	if systopic.Is(t.Name) && t.Name != systopic.Offsets && t.Name != systopic.Transactions {
		return fmt.Errorf("the name of topic %q is that of a system topic in Klamm; copy its records elsewhere, and delete it", t.Name)
	}
	tiered := c.kafka.Configs[kafkadir.Resource{Type: kmsg.ConfigResourceTypeTopic, Name: t.Name}]["remote.storage.enable"]
	if strings.EqualFold(strings.TrimSpace(tiered), "true") {
		return fmt.Errorf("topic %q is tiered, so some of its records are not in these directories; copy it with klamm mirror create, "+
			"or turn off its remote.storage.enable in Kafka, which gives up those records", t.Name)
	}

	if len(t.Partitions) == 0 {
		return fmt.Errorf("topic %q has no partitions; give --metadata from another controller", t.Name)
	}
	for _, index := range slices.Sorted(maps.Keys(t.Partitions)) {
		switch p := t.Partitions[index]; {
		case p.Reassigning():
			return fmt.Errorf("partition %s-%d is being reassigned; start Kafka, and let that finish or cancel it", t.Name, index)
		case len(p.Replicas) == 0:
			return fmt.Errorf("partition %s-%d has no replicas; give --metadata from another controller", t.Name, index)
		}
	}
	return nil
}

// startElections treats the metadata as a recovery does, because it too may lack the last changes that clients and brokers saw.
// Each partition goes to the longest log among its candidates, and leader epochs and producer IDs leap ahead.
func (c *conversion) startElections() error {
	return c.add(slices.DeleteFunc(controller.Recover(c.image, nil), func(r image.Record) bool {
		_, isBroker := r.(*image.BrokerRecord)
		return isBroker
	})...)
}

// addUsers takes the SCRAM keys as they are, so every password stays valid.
func (c *conversion) addUsers() error {
	byName := func(a, b *image.CredentialRecord) int {
		return cmp.Or(strings.Compare(a.User, b.User), cmp.Compare(a.Mechanism, b.Mechanism))
	}
	var records []image.Record
	users := map[string]bool{}
	for _, credential := range slices.SortedFunc(maps.Values(c.kafka.Credentials), byName) {
		if scram.HashOf(int8(credential.Mechanism)) == nil || credential.Iterations <= 0 {
			return fmt.Errorf("user %q has a credential of an unknown kind; delete it in Kafka", credential.User)
		}
		records, users[credential.User] = append(records, credential), true
	}

	c.plan.Users = len(users)
	if len(users) > 0 {
		records = append(records, &image.SeededRecord{})
	}
	return c.add(records...)
}
